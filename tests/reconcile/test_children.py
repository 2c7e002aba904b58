"""Whose objects `apply`, `create_once` and `prune` touch."""

import asyncio
import contextlib
import secrets

import pytest

from standfast import Waiting
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.kinds.rbac_v1 import ClusterRole
from tests.harness.in_process import settled
from tests.harness.widgets import ClusterWidget, Widget, WidgetSpec, ready_of, widget
from tests.reconcile.steps import config_map, edit, find, gone, once, owners_of, reference_to


def apply_text(operator, owns=(ConfigMap,), **options):
    @operator.reconcile(Widget, owns=owns)
    async def handle(obj, ctx):
        if obj.spec.text:
            await ctx.apply(config_map(text=obj.spec.text), **options)


@pytest.mark.parametrize("owns", [[ConfigMap], []])
@pytest.mark.parametrize(
    ("has_owner", "adopt", "words"),
    [(True, False, "belongs to Widget other"), (True, True, "belongs to"), (False, False, "adopt=True")],
)
async def test_apply_refuses_an_object_it_does_not_control(
    client, run, operator, owns, has_owner, adopt, words
):
    apply_text(operator, owns, adopt=adopt)
    other = await client.create(widget("other"))
    theirs = await client.create(config_map("one", other if has_owner else None, text="theirs"))
    await client.create(widget(text="ours"))
    async with run(operator):
        assert words in ready_of(await settled(client, reason="NotOwned")).message
    assert await client.get(ConfigMap, "one") == theirs


async def test_adopt_takes_an_ownerless_object(client, run, operator):
    apply_text(operator, adopt=True)
    await client.create(config_map("one", kept="1"))
    await client.create(widget(text="ours"))
    async with run(operator):
        await settled(client)
    child = await client.get(ConfigMap, "one")
    assert (child.data, owners_of(child)) == ({"kept": "1", "text": "ours"}, ["one"])


async def test_the_child_of_a_namesake_is_refused_until_it_has_gone(client, run, operator):
    apply_text(operator)
    async with run(operator):
        await client.create(widget(text="first"))
        await settled(client)
        await client.delete(Widget, "one")
        await client.create(widget(text="second"))
        assert "an earlier Widget" in ready_of(await settled(client, reason="NotOwned")).message
        await client.delete(ConfigMap, "one")
        await settled(client)


async def test_a_refusal_ends_as_soon_as_the_obstacle_goes(client, run, operator):
    apply_text(operator)
    await client.create(config_map("one"))
    await client.create(widget(text="ours"))
    async with run(operator):
        await settled(client, reason="NotOwned")
        await client.delete(ConfigMap, "one")
        await settled(client)


@pytest.mark.parametrize("unseen", ["created", "replaced", "given away"])
async def test_a_lagging_cache_does_not_let_apply_take_a_foreign_object(
    client, run, operator, proxy, lag, unseen
):
    apply_text(operator)
    await client.create(widget(text="" if unseen == "created" else "first"))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        lag.hold("configmaps")
        if unseen == "given away":
            heir = [reference_to(await client.create(config_map("heir")))]
            theirs = await client.patch(ConfigMap, "one", {"metadata": {"ownerReferences": heir}})
        else:
            await client.delete(ConfigMap, "one")
            theirs = await client.create(config_map("one", text="theirs"))
        await edit(client, reason="NotOwned", text="second")
    assert await client.get(ConfigMap, "one") == theirs


@pytest.mark.parametrize("is_ours", [True, False])
async def test_apply_creates_an_object_that_only_a_lagging_cache_still_shows(
    client, run, operator, proxy, lag, is_ours
):
    apply_text(operator)
    owner = await client.create(widget())
    await client.create(config_map("one", owner if is_ours else None))
    async with run(operator, proxy.kubeconfig):
        lag.hold("configmaps")
        await client.delete(ConfigMap, "one")
        await edit(client, text="ours")
    assert (await client.get(ConfigMap, "one")).data == {"text": "ours"}


@pytest.mark.parametrize("method", ["apply", "create_once"])
async def test_a_child_outside_the_owners_namespace_is_refused(client, run, operator, namespace, method):
    outside = {
        "elsewhere": ConfigMap(metadata=ObjectMeta(name=namespace, namespace="default")),
        "cluster": ClusterRole(metadata=ObjectMeta(name=namespace)),
    }

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await getattr(ctx, method)(outside[obj.metadata.name], owned=not obj.spec.text)

    async with run(operator):
        for name, child in outside.items():
            await client.create(widget(name))
            assert "owned=False" in ready_of(await settled(client, name, "OwnerInOtherNamespace")).message
            assert not await client.delete(child)
            await edit(client, name, text="unowned")
            assert await client.delete(child)


async def test_an_unowned_child_has_no_owner_and_is_still_repaired(client, run, operator):
    apply_text(operator, owned=False)
    await client.create(config_map("one", kept="1"))
    await client.create(widget(text="ours"))
    async with run(operator):
        await settled(client)
        await client.patch(ConfigMap, "one", {"data": {"text": "edited"}})
        child = await once(client, ConfigMap, "one", lambda child: child.data["text"] == "ours")
    assert (owners_of(child), child.data["kept"]) == ([], "1")


async def test_a_cluster_scoped_object_owns_children_in_a_namespace(client, run, operator, namespace):
    @operator.reconcile(ClusterWidget, owns=[ConfigMap], labels={"test": namespace})
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(metadata=ObjectMeta(namespace=obj.spec.text)))
        obj.status.length = len(ctx.children(ConfigMap))

    metadata = ObjectMeta(name=namespace, labels={"test": namespace})
    async with run(operator):
        owner = await client.create(ClusterWidget(metadata=metadata, spec=WidgetSpec()))
        await settled(client, namespace, "NamespaceMissing", ClusterWidget)
        await client.patch(ClusterWidget, namespace, {"spec": {"text": namespace}})
        assert (await settled(client, namespace, kind=ClusterWidget)).status.length == 1
        await client.delete(ConfigMap, namespace)
        await once(client, ConfigMap, namespace, lambda child: owners_of(child) == [namespace])
    await client.delete(owner)


async def test_apply_does_not_quietly_ignore_generate_name(client, run, operator):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(metadata=ObjectMeta(generate_name="part-")))

    await client.create(widget())
    async with run(operator):
        assert "ctx.client.create" in ready_of(await settled(client, reason="Error")).message


async def test_create_once_keeps_the_first_value(client, run, operator, proxy, lag, writes):
    seen = set()

    @operator.reconcile(Widget, owns=[Secret])
    async def handle(obj, ctx):
        secret = await ctx.create_once(Secret(string_data={"password": secrets.token_hex()}))
        seen.add(secret.data["password"])

    await client.create(widget())
    for text in "ab":
        async with run(operator):
            await edit(client, text=text)
    assert len(seen) == 1
    assert [each for each in await writes.take() if "secrets" in each] == ["create secrets one 201"]

    async with run(operator, proxy.kubeconfig):
        lag.hold("secrets")
        await client.create(Secret(metadata=ObjectMeta(name="two"), data={"password": b"chosen"}))
        await client.create(widget("two"))
        await settled(client, "two")
        assert b"chosen" in seen
        await client.delete(Secret, "two")
        lag.release()
        await once(client, Secret, "two", lambda secret: owners_of(secret) == ["two"])


def keep_refs(operator, timeout=300):
    @operator.reconcile(Widget, owns=[ConfigMap, Secret], prune=True, timeout=timeout)
    async def handle(obj, ctx):
        match obj.spec.script:
            case "fail":
                raise RuntimeError("broken")
            case "wait":
                raise Waiting("Waiting")
            case "ignore the timeout":
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Future()
                return
        await ctx.create_once(Secret())
        for name in obj.spec.refs or ():
            await ctx.apply(config_map(name))


async def test_prune_deletes_only_what_this_operator_made_for_this_owner(client, run, operator):
    keep_refs(operator)
    owner = await client.create(widget(refs=["kept", "dropped"]))
    await client.create(widget("two", refs=["of-two"]))
    await client.create(config_map("made-by-hand", owner))
    async with run(operator):
        await settled(client)
        await settled(client, "two")
        await edit(client, refs=["kept"])
    assert [each.metadata.name for each in await client.list(ConfigMap)] == ["kept", "made-by-hand", "of-two"]
    assert await find(client, Secret)


@pytest.mark.parametrize(
    ("script", "reason"), [("fail", "Error"), ("wait", "Waiting"), ("ignore the timeout", "Timeout")]
)
async def test_prune_waits_for_a_successful_pass(client, run, operator, script, reason):
    keep_refs(operator, timeout=0.5)
    await client.create(widget(refs=["child"]))
    async with run(operator):
        await settled(client)
        await edit(client, reason=reason, script=script, refs=[])
        assert await find(client, ConfigMap, "child")
        await edit(client, script="")
        await gone(client, ConfigMap, "child")


async def test_prune_spares_a_child_that_was_just_given_away(client, run, operator, proxy, lag):
    keep_refs(operator)
    await client.create(widget(refs=["child"]))
    heir = await client.create(ConfigMap(metadata=ObjectMeta(name="heir")))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        lag.hold("configmaps")
        await client.patch(ConfigMap, "child", {"metadata": {"ownerReferences": [reference_to(heir)]}})
        await edit(client, refs=[])
    assert await find(client, ConfigMap, "child")
