import asyncio
import contextlib

import pytest

from standfast import Client
from standfast.controllers.etcd import EtcdMembership
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from tests.etcd.steps import Site


@pytest.fixture(scope="session")
def membership_crd(plane):
    async def install():
        async with Client(plane.kubeconfig) as client:
            await install_crds(client, crds_for([EtcdMembership]))

    asyncio.run(install())


@pytest.fixture
def client(client, membership_crd):
    return client


@pytest.fixture
def sites(plane, client, tmp_path):
    """Makes etcd clusters, each with an EtcdMembership of that name."""
    with contextlib.ExitStack() as stack:

        def make(name="main", tls=False):
            return stack.enter_context(contextlib.closing(Site(plane, client, tmp_path, name, tls)))

        yield make


@pytest.fixture
async def site(sites):
    """A running member "a"."""
    site = sites()
    await site.etcd.bootstrap("a")
    return site
