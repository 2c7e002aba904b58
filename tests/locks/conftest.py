"""Each test here that needs a cluster runs twice: without the garbage collector, and with it."""

import asyncio

import pytest

from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, ServiceAccount
from standfast.testing.replica import eventually
from tests.harness.widgets import ClusterWidget, Widget
from tests.locks.steps import make_lock, make_pod


@pytest.fixture(params=["bare", "collected"])
def collects(request):
    return request.param == "collected"


@pytest.fixture(scope="session")
def collecting_plane(managed_plane):
    """Its collector has been seen at work."""

    async def leave_an_orphan():
        async def is_collected():
            return not await client.list(ConfigMap, fields="metadata.name=orphan")

        async with Client(managed_plane.kubeconfig, namespace="default") as client:
            owner = await make_pod(client, "short-lived")
            await make_lock(client, owner, name="orphan")
            await client.delete(owner)
            await eventually(is_collected, "the garbage collector", timeout=90)

    asyncio.run(leave_an_orphan())
    return managed_plane


@pytest.fixture
def plane(request, plane, collects):
    return request.getfixturevalue("collecting_plane") if collects else plane


@pytest.fixture
async def client(plane, namespace):
    async with Client(plane.kubeconfig, namespace=namespace, field_manager="by-hand") as client:
        await install_crds(client, crds_for([Widget, ClusterWidget]))
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        await client.apply(ServiceAccount(metadata=ObjectMeta(name="default")))
        await make_pod(client, "me")
        yield client
