"""Each test here that needs a cluster runs twice: without the garbage collector, and with it."""

import pytest

from standfast import Client
from standfast.deploy.crds import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ServiceAccount
from tests.harness.widgets import ClusterWidget, Widget
from tests.locks.steps import make_pod


@pytest.fixture(params=["bare", "collected"])
def collects(request):
    return request.param == "collected"


@pytest.fixture
def plane(request, plane, collects):
    return request.getfixturevalue("managed_plane") if collects else plane


@pytest.fixture
async def client(plane, namespace):
    async with Client(plane.kubeconfig, namespace=namespace, field_manager="by-hand") as client:
        await install_crds(client, crds_for([Widget, ClusterWidget]))
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        await client.apply(ServiceAccount(metadata=ObjectMeta(name="default")))
        await make_pod(client, "me")
        yield client
