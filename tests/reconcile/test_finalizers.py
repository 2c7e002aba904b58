import asyncio
import contextlib

import pytest

from standfast import Waiting
from standfast.client.errors import Forbidden
from standfast.kinds.core_v1 import Namespace
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.steps import Gate, barrier, config_map, events, gone, once, until

OURS = "standfast.dev/widgets"


def record(operator, **options):
    calls = []

    @operator.reconcile(Widget, **options)
    async def handle(obj, ctx):
        calls.append(("reconcile", obj.metadata.name))

    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        calls.append(("finalize", obj.metadata.name))

    return calls


def hold_first_patch(proxy):
    gate = Gate()

    async def delay(request, forward):
        if request.method == "PATCH":
            await gate.wait()
        return await forward()

    proxy.on_request = delay
    return gate


async def set_finalizers(client, *names, name="one"):
    await client.patch(Widget, name, {"metadata": {"finalizers": names}})


async def test_no_pass_runs_until_the_finalizer_is_stored(client, run, operator, proxy):
    calls = record(operator)

    async def refuse(request, forward):
        is_finalizer = request.method == "PATCH" and not request.path.endswith("/status")
        return refusal(403) if is_finalizer else await forward()

    proxy.on_request = refuse
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client, reason="Error")
        assert calls == []
        proxy.on_request = None
        assert (await settled(client)).metadata.finalizers == [OURS]
        await barrier(client)
    assert calls.count(("reconcile", "one")) == 1


async def test_after_deletion_only_finalize_runs_and_only_until_it_is_done(client, run, operator):
    calls = record(operator)
    await client.create(widget())
    await set_finalizers(client, "example.com/theirs")
    async with run(operator):
        await settled(client)
        await client.delete(Widget, "one")
        await once(client, Widget, "one", lambda obj: obj.metadata.finalizers == ["example.com/theirs"])
        await client.patch(Widget, "one", {"spec": {"text": "edited"}})
        await barrier(client)
    assert [role for role, name in calls if name == "one"] == ["reconcile", "finalize"]


@pytest.mark.parametrize(
    ("error", "reason"), [(RuntimeError(), "Error"), (Waiting("Draining", after=0.05), "Draining")]
)
async def test_finalize_repeats_until_it_returns(client, run, operator, error, reason):
    errors = [error]

    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        if errors:
            raise error

    await client.create(widget())
    async with run(operator):
        assert ready_of(await once(client, Widget, "one", lambda obj: obj.metadata.finalizers)) is None
        await client.delete(Widget, "one")
        await settled(client, reason=reason)
        errors.clear()
        await gone(client, Widget)


async def test_an_operator_that_only_finalizes_leaves_ready_alone(client, run, operator, proxy):
    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        pass

    async def refuse(request, forward):
        return refusal(403) if request.path.endswith("/widgets/one") else await forward()

    proxy.on_request = refuse
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await events(client)
    assert ready_of(await client.get(Widget, "one")) is None


@pytest.mark.parametrize("restart", [False, True])
async def test_finalize_runs_when_the_labels_no_longer_match(client, run, operator, restart):
    ours = {"managed": "yes"}
    calls = record(operator, labels=ours)

    await client.create(widget(labels=ours))
    await client.create(widget("never-ours"))
    async with contextlib.AsyncExitStack() as life:
        await life.enter_async_context(run(operator))
        await settled(client)
        await client.patch(Widget, "one", {"metadata": {"labels": None}})
        await barrier(client, labels=ours)
        if restart:
            await life.aclose()
        await client.delete(Widget, "one")
        if restart:
            await life.enter_async_context(run(operator))
        await gone(client, Widget)
    assert [role for role, name in calls if name == "one"] == ["reconcile", "finalize"]
    assert (await client.get(Widget, "never-ours")).metadata.finalizers == []


async def test_an_object_deleted_before_its_finalizer_is_stored_gets_no_pass(client, run, operator, proxy):
    calls, gate = record(operator), hold_first_patch(proxy)
    await client.create(widget())
    await set_finalizers(client, "example.com/theirs")
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        await client.delete(Widget, "one")
        gate.open.set()
    assert calls == []
    assert (await client.get(Widget, "one")).metadata.finalizers == ["example.com/theirs"]


async def test_a_finalizer_is_removed_when_its_handler_is_no_more(client, run, operator):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        raise AssertionError

    await client.create(widget())
    await set_finalizers(client, OURS)
    await client.delete(Widget, "one")
    async with run(operator):
        await gone(client, Widget)


async def test_finalizers_of_others_are_neither_dropped_nor_restored(client, run, operator, proxy):
    faults = {f"w{number}": fault for number, fault in enumerate(["race", 409, 500, "500 after landing"] * 3)}
    unmet = dict(faults)

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        ctx.requeue(after=0.05)

    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        pass

    async def meddle(request, forward):
        name = request.path.rpartition("/")[2]
        if request.method != "PATCH" or name not in unmet:
            return await forward()
        await set_finalizers(client, OURS, "example.com/kept", name=name)
        match unmet.pop(name):
            case "race":
                return await forward()
            case "500 after landing":
                await forward()
                return refusal(500)
            case code:
                return refusal(code)

    for name in faults:
        await client.create(widget(name))
        await set_finalizers(client, "example.com/dropped", OURS, "example.com/kept", name=name)
    proxy.on_request = meddle
    async with run(operator, proxy.kubeconfig):
        await asyncio.gather(*(client.delete(Widget, name) for name in faults))
        for name in faults:
            await once(client, Widget, name, lambda obj: obj.metadata.finalizers == ["example.com/kept"])
    assert not unmet


async def test_a_finalizer_added_meanwhile_is_kept(client, run, operator, proxy):
    record(operator)
    gate = hold_first_patch(proxy)
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        await set_finalizers(client, "example.com/theirs")
        gate.open.set()
        assert (await settled(client)).metadata.finalizers == ["example.com/theirs", OURS]


async def test_clean_up_finishes_in_a_namespace_that_is_being_deleted(client, run, operator, namespace):
    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        ctx.event("CleanedUp")

    await client.create(widget())
    async with run(operator):
        await once(client, Widget, "one", lambda obj: obj.metadata.finalizers)
        await client.delete(Namespace, namespace)

        async def refuses_new_objects():
            try:
                await client.create(config_map("probe"), dry_run=True)
            except Forbidden:
                return True

        await until(refuses_new_objects)
        await client.delete(Widget, "one")
        await gone(client, Widget)
