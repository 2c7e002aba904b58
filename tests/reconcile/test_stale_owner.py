"""Nothing is pruned, adopted or finalized on the cache's word alone."""

import uuid

import pytest

from standfast import Resource, Status
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.widgets import GROUP, Widget, widget
from tests.reconcile.steps import (
    Gate,
    config_map,
    edit,
    find,
    gone,
    once,
    owners_of,
    reference_to,
    until,
)


class Part(Resource, group=GROUP, version="v1"):
    status: Status


async def orphan(client):
    """What the garbage collector does for `kubectl delete --cascade=orphan`, but for the last step."""
    await client.delete(Widget, "one", propagation="Orphan")
    await client.patch(ConfigMap, "one", {"metadata": {"ownerReferences": None}})


CHANGES = {
    "spec": lambda client: client.patch(Widget, "one", {"spec": {"refs": ["data"]}}),
    "annotation": lambda client: client.patch(Widget, "one", {"metadata": {"annotations": {"keep": "data"}}}),
    "being deleted": lambda client: client.delete(Widget, "one", propagation="Orphan"),
    "gone": lambda client: client.delete(Widget, "one"),
}


@pytest.mark.parametrize(("change", "writes_itself"), [*((each, False) for each in CHANGES), ("spec", True)])
async def test_prune_holds_back_if_the_server_has_another_owner(
    client, run, operator, proxy, lag, change, writes_itself
):
    gate, ended = Gate(), []

    @operator.reconcile(Widget, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        for name in obj.spec.refs or ():
            await ctx.create_once(config_map(name))
        if not obj.spec.refs:
            await gate.wait()
            if writes_itself:  # the answer shows the newer spec
                await ctx.client.patch(Widget, "one", {"status": {"length": 1}}, subresource="status")
            ended.append(obj)

    await client.create(widget(refs=["data"]))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        await client.patch(Widget, "one", {"spec": {"refs": []}})
        await gate.reached.wait()
        lag.hold("widgets")
        await CHANGES[change](client)
        gate.open.set()
        await until(lambda: ended)
    assert await find(client, ConfigMap, "data")


async def test_a_prune_that_failed_is_not_sent_again_without_a_new_look(client, run, operator, proxy):
    @operator.reconcile(Widget, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        for name in obj.spec.refs or ():
            await ctx.create_once(config_map(name))

    async def outage(request, forward):
        """During which the order is taken back, as by a restore of etcd."""
        if request.method != "DELETE":
            return await forward()
        proxy.on_request = None
        await client.patch(Widget, "one", {"spec": {"refs": ["data"]}})
        taken_back.append(True)
        return refusal(503)

    taken_back = []
    await client.create(widget(refs=["data"]))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        child = await client.get(ConfigMap, "data")
        proxy.on_request = outage
        await client.patch(Widget, "one", {"spec": {"refs": []}})
        await until(lambda: taken_back)
        await settled(client)
    assert await client.get(ConfigMap, "data") == child


async def test_a_stamp_on_the_owner_does_not_hold_prune_back_for_ever(client, run, operator):
    @operator.reconcile(Widget, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        await ctx.client.patch(Widget, "one", {"metadata": {"annotations": {"seen": uuid.uuid4().hex}}})
        await ctx.apply(config_map(obj.spec.text))

    await client.create(widget(text="a"))
    async with run(operator):
        await settled(client)
        await edit(client, text="b")
        await gone(client, ConfigMap, "a")


@pytest.mark.parametrize("adopt", [True, False])
@pytest.mark.parametrize("is_gone", [True, False])
async def test_an_orphan_is_not_adopted_for_a_deleted_owner(client, run, operator, adopt, is_gone):
    gate = Gate()

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        if obj.spec.text:
            await gate.wait()
        await ctx.apply(config_map(text=obj.spec.text), adopt=adopt)

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await client.patch(Widget, "one", {"spec": {"text": "slowly"}})
        await gate.reached.wait()
        await orphan(client)
        if is_gone:
            await client.patch(Widget, "one", {"metadata": {"finalizers": None}})
        gate.open.set()
    assert owners_of(await client.get(ConfigMap, "one")) == []


async def test_a_finalizer_that_applies_an_orphan_leaves_it_ownerless(client, run, operator):
    gate = Gate()

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(config_map(state="running"))

    @operator.finalize(Widget)
    async def clean_up(obj, ctx):
        await gate.wait()
        await ctx.apply(config_map(state="stopped"), adopt=True)

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await orphan(client)
        gate.open.set()
        await once(client, Widget, "one", lambda obj: obj.metadata.finalizers == ["orphan"])
    child = await client.get(ConfigMap, "one")
    assert (child.data, owners_of(child)) == ({"state": "stopped"}, [])


async def test_a_namesake_does_not_take_back_an_orphan(client, run, operator):
    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(config_map())

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await orphan(client)
        await client.patch(Widget, "one", {"metadata": {"finalizers": None}})
        await client.create(widget())
        await settled(client, reason="NotOwned")


async def test_finalize_does_not_run_for_an_object_whose_name_another_has(client, run, operator, proxy, lag):
    cleaned = []

    @operator.finalize(Widget)
    async def clean_up(obj, ctx):
        cleaned.append(obj)

    async def replace_it(request, forward):
        if request.method == "GET" and request.path.endswith("/widgets/one"):
            proxy.on_request = None
            lag.hold("widgets")
            await client.patch(Widget, "one", {"metadata": {"finalizers": None}})
            await client.create(widget())
            replaced.append(True)
        return await forward()

    replaced = []
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await once(client, Widget, "one", lambda obj: obj.metadata.finalizers)
        proxy.on_request = replace_it
        await client.delete(Widget, "one")
        await until(lambda: replaced or cleaned)
    assert not cleaned


@pytest.mark.parametrize("has_finalizer", [False, True])
async def test_prune_spares_anothers_child_that_this_operator_reconciles(
    client, run, operator, has_finalizer
):
    async def nothing(obj, ctx):
        pass

    operator.reconcile(Part)(nothing)
    operator.reconcile(Widget, owns=[Part], prune=True)(nothing)
    if has_finalizer:
        operator.finalize(Part)(nothing)
    await install_crds(client, crds_for([Part]))
    owner = await client.create(widget())
    await client.apply(Part(metadata=ObjectMeta(name="theirs", owner_references=[reference_to(owner)])))
    async with run(operator):
        await settled(client, "theirs", kind=Part)
        await edit(client, text="again")
    assert not (await client.get(Part, "theirs")).metadata.deletion_timestamp
