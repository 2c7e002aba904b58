"""The generated RBAC on a server that checks who may set owner references, as OpenShift does."""

import pytest

from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap, Service
from standfast.testing import ControlPlane
from standfast.testing.fixture.cluster import open_cluster
from tests.harness.widgets import Widget, widget
from tests.reconcile.histories import port, service
from tests.reconcile.steps import config_map, once, owners_of, reference_to


@pytest.fixture(scope="module")
def checking_plane():
    flag = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement"
    with ControlPlane(extra_apiserver_flags=[flag]) as plane:
        yield plane


@pytest.mark.server
async def test_it_adopts_takes_back_and_repairs(checking_plane, tmp_path):
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[ConfigMap, Service])
    async def handle(obj, ctx):
        if obj.spec.text:
            for name in ("ownerless", "of-an-older-version"):
                await ctx.apply(config_map(name, text=obj.spec.text), adopt=True)
            await ctx.apply(service())

    async with open_cluster(checking_plane, tmp_path) as cluster, cluster.run(operator) as running:
        client = cluster.client
        owner = await client.create(widget())
        older = config_map("of-an-older-version", owner)
        older.metadata.owner_references[0].api_version += "beta1"
        await client.create(older)
        await client.create(config_map("ownerless"))
        await running.settled(await client.patch(Widget, "one", {"spec": {"text": "a"}}))
        for child in await client.list(ConfigMap):
            [reference] = child.metadata.owner_references
            assert (reference.uid, reference.api_version) == (
                owner.metadata.uid,
                reference_to(owner).api_version,
            )

        await client.patch(
            Service, "one", {"metadata": {"ownerReferences": None}, "spec": {"ports": [port(81)]}}
        )
        repaired = await once(client, Service, "one", lambda child: owners_of(child) == ["one"])
        assert [each.port for each in repaired.spec.ports] == [80]
