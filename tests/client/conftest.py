import pytest

from standfast import Client


@pytest.fixture
async def proxied(proxy, client, namespace):
    """A client whose requests pass through `proxy`."""
    async with Client(proxy.kubeconfig, namespace=namespace) as proxied:
        yield proxied
