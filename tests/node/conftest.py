import pytest

from tests.node.pods import FolderNode


@pytest.fixture
def node(fleet):
    return FolderNode(fleet)
