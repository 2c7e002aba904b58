import asyncio

import pytest

from standfast import Client, Operator
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from tests.long_work.kinds import Store
from tests.reconcile.conftest import lag  # noqa: F401


@pytest.fixture(scope="session")
def store_crd(plane):
    async def install():
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([Store]))

    asyncio.run(install())


@pytest.fixture
def client(client, store_crd):
    return client


@pytest.fixture
def operator():
    return Operator("widgets")
