"""One child that fails holds back neither the others nor `prune`."""

import asyncio
import contextlib

import pytest

from standfast import LeadershipLost, Stalled, StandfastError, Waiting
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.reconcile.children.failures import combined
from tests.harness.in_process import settled
from tests.harness.proxy import forever, refusal
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.steps import config_map, edit, find, gone, owners_of
from tests.reconcile.workloads import manifest


async def names(client, kind=ConfigMap):
    return [each.metadata.name for each in await client.list(kind)]


def keep_refs(operator, **options):
    @operator.reconcile(Widget, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        applied = await ctx.apply_each(
            (config_map(each, text=obj.spec.text) for each in obj.spec.refs), **options
        )
        obj.status.served_by = " ".join(each.metadata.name for each in applied if each.metadata.uid)
        if obj.spec.script:
            raise Waiting("Busy", obj.spec.script)


def refuse(proxy, method, name, status):
    async def on_request(request, forward):
        is_meant = request.method == method and request.path.endswith(f"/configmaps/{name}")
        return refusal(status) if is_meant else await forward()

    proxy.on_request = on_request


async def test_the_rest_is_applied_and_pruned_and_the_failure_is_tried_again(client, run, operator, proxy):
    keep_refs(operator)
    await client.create(widget(refs=["a", "b"]))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        refuse(proxy, "PATCH", "a", 403)
        failed = await edit(client, reason="Error", refs=["a", "c"], text="new")
        assert "/a:" in ready_of(failed).message
        assert (failed.status.served_by, await names(client)) == ("c", ["a", "c"])
        proxy.on_request = None
        assert (await settled(client)).status.served_by == "a c"


@pytest.mark.parametrize(
    "broken", [{"data": {"key": "not base64"}}, {"apiVersion": "v0"}, {"kind": None}, {"kind": "Secrte"}]
)
async def test_a_child_whose_manifest_cannot_be_sent_is_spared(client, run, operator, broken):
    @operator.reconcile(Widget, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        good = [manifest("v1", "Secret", name) for name in "ab"]
        await ctx.apply_each([good[0] | broken] if obj.spec.text else good)

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await edit(client, reason="Error", text="broken")
    assert await names(client, Secret) == ["a"]


async def test_what_cannot_be_told_spares_every_child(client, run, operator):
    good = [manifest("v1", "Secret", name) for name in "ab"]
    mistakes = {
        "by name": dict(zip("ab", good, strict=True)),
        "nested": [good],
        "a List": [{"apiVersion": "v1", "kind": "List", "items": good}],
    }

    @operator.reconcile(Widget, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        await ctx.apply_each(mistakes.get(obj.spec.text, good))

    await client.create(widget())
    async with run(operator):
        await settled(client)
        for mistake in mistakes:
            await edit(client, reason="Error", text=mistake)
            assert await names(client, Secret) == ["a", "b"]


async def test_a_failure_that_the_handler_catches_spares_the_child_too(client, run, operator):
    @operator.reconcile(Widget, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        with contextlib.suppress(StandfastError):
            await ctx.apply(manifest(obj.spec.text or "v1", "Secret", "a"))

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await edit(client, text="v0")
    assert await names(client, Secret) == ["a"]


@pytest.mark.parametrize("status", [403, 500])
async def test_a_refused_delete_does_not_hold_back_the_others(client, run, operator, proxy, status):
    keep_refs(operator)
    await client.create(widget(refs=list("abcdef")))
    async with run(operator, proxy.kubeconfig):
        await settled(client)

        async def refuse_the_first(request, forward):
            if request.method == "DELETE" and refused.setdefault("path", request.path) == request.path:
                return refusal(status)
            return await forward()

        refused, proxy.on_request = {}, refuse_the_first
        await edit(client, reason="Error", refs=[])
        [name] = await names(client)
        proxy.on_request = None
        await gone(client, ConfigMap, name)


async def test_after_an_outage_prune_looks_at_the_owner_again(client, run, operator, proxy):
    async def outage(request, forward):
        if request.method != "DELETE":
            return await forward()
        proxy.on_request = None
        await client.patch(Widget, "one", {"spec": {"refs": ["a", "b"]}})
        is_over.set()
        return refusal(503)

    keep_refs(operator)
    await client.create(widget(refs=["a", "b"]))
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        before, is_over, proxy.on_request = await client.list(ConfigMap), asyncio.Event(), outage
        await client.patch(Widget, "one", {"spec": {"refs": []}})
        await is_over.wait()
        await settled(client)
    assert await client.list(ConfigMap) == before


async def test_stalls_stall_the_pass_also_when_the_handler_then_waits(client, run, operator):
    keep_refs(operator)
    for name in "ab":
        await client.create(config_map(name))
    await client.create(widget(refs=["a", "b", "c"]))
    async with run(operator):
        assert ready_of(await settled(client, reason="NotOwned")).message.count("has no owner") == 2
        assert "Wait here." in ready_of(await edit(client, reason="NotOwned", script="Wait here.")).message


@pytest.mark.parametrize(("options", "owners"), [({"adopt": True}, ["one"]), ({"owned": False}, [])])
async def test_it_takes_the_options_of_apply(client, run, operator, options, owners):
    keep_refs(operator, **options)
    await client.create(config_map("a"))
    await client.create(widget(refs=["a"], text="ours"))
    async with run(operator):
        await settled(client)
    child = await client.get(ConfigMap, "a")
    assert (child.data, owners_of(child)) == ({"text": "ours"}, owners)


@pytest.mark.parametrize("end", ["loss", "timeout"])
async def test_the_end_of_the_pass_is_not_swallowed(client, run, operator, proxy, end):
    raised = asyncio.Queue()

    def children(ctx):
        if end == "loss":
            ctx._tenure.term.fence.close()
        yield from (config_map(name) for name in "ab")

    @operator.reconcile(Widget, timeout=0.3 if end == "timeout" else 30)
    async def handle(obj, ctx):
        try:
            await ctx.apply_each(children(ctx))
        except BaseException as error:
            raised.put_nowait(type(error))
            raise
        raised.put_nowait(None)

    async def hang(request, forward):
        return await (forever if request.path.endswith("/configmaps/a") else forward)()

    proxy.on_request = hang if end == "timeout" else None
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        assert await raised.get() is (LeadershipLost if end == "loss" else asyncio.CancelledError)
    assert not await find(client, ConfigMap, "b")


def test_a_thousand_failures_make_a_short_message_with_the_errors_first():
    error = combined([*[Stalled("NotOwned", "x" * 5000)] * 999, StandfastError("The server is down.")])
    assert type(error) is StandfastError
    assert str(error).startswith("The server is down.")
    assert str(error).endswith("And 995 more.")
    assert len(str(error)) < 5000


def test_a_stall_does_not_put_off_what_waits_for_a_time():
    assert combined([Stalled("A"), Waiting("B", after=9), Waiting("C", after=1)]).after == 1
