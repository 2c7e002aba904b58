import asyncio
import contextlib
import threading
from datetime import UTC, datetime

import pytest

from standfast import Model, Progress, Resource, Stalled, Waiting
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.reconcile.long_work import progress
from tests.harness import in_process
from tests.harness.proxy import refusal
from tests.harness.widgets import GROUP, Widget, ready_of, widget
from tests.long_work.kinds import Store, StoreStatus, condition, edit, once, sample, settled, store
from tests.reconcile.steps import Gate, config_map, gone, until


class Backup(Model):
    name: str
    taken: datetime


async def test_a_step_runs_once_for_each_key_and_keeps_its_typed_result(client, run, operator, writes):
    calls, results = [], []

    async def back_up(version: str) -> Backup:
        calls.append(version)
        return Backup(name=f"before-{version}", taken=datetime(2026, 1, 2, tzinfo=UTC))

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        results.append(await ctx.step("back up", back_up, obj.spec.version, key=obj.spec.version))

    await client.create(store())
    async with run(operator) as replica:
        first = await settled(client)
        assert await writes.take() == ["patch stores/status one 200"] * 3  # start, end and Ready
        assert sample(replica, "standfast_step_runs_total", name="back up", result="success") == 1
    assert (first.status.steps["back up"].state, condition(first, "StepRunning")) == ("Done", None)
    async with run(operator):
        await until(lambda: len(results) == 2)
        assert await writes.take() == []
        await edit(client, version="2")
        await edit(client, version="1")
    assert calls == ["1", "2", "1"]
    assert results[0] == results[1] == Backup(name="before-1", taken=datetime(2026, 1, 2, tzinfo=UTC))


async def test_the_start_is_stored_first_and_the_end_with_the_status_so_far(client, run, operator):
    inside, after = Gate(), Gate()

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        async def switch():
            await inside.wait()
            obj.status.note = "switched"

        await ctx.step("switch", switch)
        await after.wait()
        obj.status = StoreStatus(version="1")  # which must not take the progress with it

    await client.create(store())
    async with run(operator):
        await inside.reached.wait()
        running = await client.get(Store, "one")
        assert (running.status.steps["switch"].state, running.status.observed_generation) == ("Running", None)
        assert condition(running, "StepRunning").message == "Step switch is running."
        inside.open.set()
        await after.reached.wait()
        done = (await client.get(Store, "one")).status
        assert (done.steps["switch"].state, done.note, done.conditions) == ("Done", "switched", [])
        after.open.set()
        end = (await settled(client)).status
    assert (end.steps["switch"].state, end.note, end.version) == ("Done", "", "1")


async def test_save_status_writes_now_and_merges_with_another_writer(client, run, operator):
    gate = Gate()

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        obj.status.note = "busy"
        obj.status.version = "ours"
        ctx.condition("Copying", True)
        await ctx.save_status()
        await gate.wait()
        obj.status.note = ""
        raise Waiting("Enough") if obj.status.observed_generation is None else asyncio.CancelledError

    await client.create(store())
    async with run(operator):
        await gate.reached.wait()
        saved = await client.get(Store, "one")
        assert (saved.status.note, condition(saved, "Copying").observed_generation) == ("busy", 1)
        await client.patch(Store, "one", {"status": {"version": "theirs"}}, subresource="status")
        seen = client.watch(Store)
        await anext(seen)
        gate.open.set()
        status = (await anext(seen)).object.status
        await seen.aclose()
    assert (status.note, status.version) == ("", "theirs")


@pytest.mark.parametrize("change", ["spec", "done", "deleted", "made again", "spec while polled"])
async def test_no_step_runs_on_a_stale_object(client, run, operator, proxy, lag, change):
    gate, calls = Gate(), []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await gate.wait()
        try:
            await ctx.step("wipe", calls.append, obj.spec.version)
        except Waiting as outcome:
            calls.append(outcome.reason)
            raise

    await client.create(store(finalizers=["example.com/theirs"] * (change == "deleted")))
    if change == "spec while polled":
        waits = {"status": {"steps": {"wipe": {"state": "Waiting"}}}}
        await client.patch(Store, "one", waits, subresource="status")
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        lag.hold("stores")
        if change.startswith("spec"):
            await client.patch(Store, "one", {"spec": {"version": "2"}})
        elif change == "done":
            done = {"status": {"steps": {"wipe": {"state": "Done", "result": "null"}}}}
            await client.patch(Store, "one", done, subresource="status")
        else:
            await client.delete(Store, "one")
        if change == "made again":
            await client.create(store(version="2"))
        gate.open.set()
        await until(lambda: calls)
        lag.release()
    assert calls[0] == "ObjectChanged"
    assert "1" not in calls


async def test_a_lost_answer_to_the_start_costs_no_attempt(client, run, operator, proxy):
    calls, lost = [], []

    async def lose_one(request, forward):
        answer = await forward()
        if request.method == "PATCH" and not lost:
            lost.append(request)
            return refusal(503)
        return answer

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await ctx.step("once", calls.append, 1, attempts=1)

    proxy.on_request = lose_one
    await client.create(store())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
    assert (len(lost), calls) == (1, [1])


async def test_an_end_that_cannot_be_stored_at_once_is_stored_after_the_pass(client, run, operator, proxy):
    calls, refusals = [], []

    async def refuse_one(request, forward):
        if request.method == "PATCH" and calls and not refusals:
            refusals.append(request)
            return refusal(403)
        return await forward()

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await ctx.step("once", calls.append, 1)

    proxy.on_request = refuse_one
    await client.create(store())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
    assert (len(refusals), calls) == (1, [1])


async def test_out_of_attempts_it_is_stalled_until_the_key_changes(client, run, operator):
    calls = []

    async def migrate(version):
        calls.append(asyncio.get_running_loop().time())
        if version == "1":
            raise RuntimeError("no such table")

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await ctx.step("migrate", migrate, obj.spec.version, key=obj.spec.version, attempts=2)

    await client.create(store())
    async with run(operator):
        stalled = await settled(client, reason="OutOfAttempts")
        assert "migrate has had its 2 attempt(s). RuntimeError: no such table" in ready_of(stalled).message
    async with run(operator):
        await edit(client, script="other", reason="OutOfAttempts")
        assert len(calls) == 2
        assert calls[1] - calls[0] > 0.4
        await edit(client, version="2")
    assert len(calls) == 3


async def test_a_step_that_waits_is_polled_with_no_write_and_no_attempt(client, run, operator, writes):
    looks = []

    async def look(obj):
        looks.append(1)
        if not obj.spec.script:
            raise Waiting("Syncing", after=0.01)

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await ctx.step("sync", look, obj, attempts=1)

    await client.create(store())
    async with run(operator):
        await settled(client, reason="Syncing")
        await writes.take()
        count = len(looks)
        await until(lambda: len(looks) > count + 3)
        assert await writes.take() == []
        assert (await edit(client, script="go")).status.steps["sync"].attempts == 1


async def test_a_step_has_its_own_time_and_the_rest_of_the_pass_still_has_a_limit(client, run, operator):
    @operator.reconcile(Store, timeout=0.3)
    async def handle(obj, ctx):
        if obj.spec.script == "stuck step":
            await ctx.step("hang", asyncio.Event().wait, timeout=0.05)
        await ctx.step("slow", asyncio.sleep, 0.6, timeout=30, key=obj.spec.script)
        if obj.spec.script == "stuck pass":
            await asyncio.Future()

    await client.create(store())
    async with run(operator):
        assert (await settled(client)).status.steps["slow"].attempts == 1
        stuck = await edit(client, script="stuck step", reason="Timeout")
        assert ready_of(stuck).message == "Step hang: It took longer than 0.05s."
        stuck = await edit(client, script="stuck pass", reason="Timeout")
        assert ready_of(stuck).message == "The pass took longer than 0.3s."


async def test_a_plain_step_that_is_overdue_is_told_and_is_not_done(client, run, operator):
    release, calls = threading.Event(), []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        def copy():
            calls.append("begin")
            while not ctx.should_stop and len(calls) == 1:
                release.wait(0.01)
            release.wait()
            calls.append("end")

        await ctx.step("copy", copy, timeout=20 if calls else 0.05)

    await client.create(store())
    async with run(operator):
        assert (await settled(client, reason="Timeout")).status.steps["copy"].state == "Failed"
        await client.patch(Store, "one", {"spec": {"script": "edited"}})
        await client.create(widget())  # a round trip, in which a second pass would have begun
        release.set()
        await settled(client)
    assert calls == ["begin", "end", "begin", "end"]


async def test_no_step_begins_during_a_stop(client, run, operator):
    gate, calls = Gate(), []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await ctx.step("first", gate.wait)
        await ctx.step("second", calls.append, 1)

    await client.create(store())
    async with run(operator) as replica:
        await gate.reached.wait()
        replica.stop.request()
        gate.open.set()
    steps = (await client.get(Store, "one")).status.steps
    assert (calls, {name: each.state for name, each in steps.items()}) == ([], {"first": "Done"})


async def test_steps_run_side_by_side_and_in_finalize(client, run, operator):
    both, calls = asyncio.Barrier(2), []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await asyncio.gather(ctx.step("left", both.wait), ctx.step("right", both.wait))

    @operator.finalize(Store)
    async def finalize(obj, ctx):
        await ctx.step("last backup", calls.append, "backup")
        calls.append("drop")
        if len(calls) < 3:
            raise RuntimeError("busy")

    await client.create(store())
    async with run(operator):
        assert {each.state for each in (await settled(client)).status.steps.values()} == {"Done"}
        await client.delete(Store, "one")
        await gone(client, Store)
    assert calls == ["backup", "drop", "drop"]


async def test_prune_spares_what_a_skipped_step_made_until_its_key_changes(client, run, operator):
    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        async def inner():
            await ctx.apply(config_map("inner"))

        async def make():
            await ctx.apply(config_map(f"applied-{obj.spec.version}"))
            await ctx.client.create(config_map(f"created-{obj.spec.version}", owner=obj))
            await ctx.step("inner", inner)

        if obj.spec.script != "none":
            await ctx.step("make", make, key=obj.spec.version)

    async def names(**spec):
        await edit(client, **spec)
        return sorted(each.metadata.name for each in await client.list(ConfigMap))

    await client.create(store())
    async with run(operator):
        await settled(client)
    async with run(operator):
        assert await names(script="again") == ["applied-1", "created-1", "inner"]
        assert await names(version="2") == ["applied-2", "created-2", "inner"]
        assert await names(script="once more") == ["applied-2", "created-2", "inner"]
        assert await names(script="none") == []


async def test_a_step_whose_apply_each_failed_is_not_done(client, run, operator):
    @operator.reconcile(Store, owns=[ConfigMap])
    async def handle(obj, ctx):
        async def copy() -> None:
            await ctx.apply_each([config_map("fine"), config_map("NOT VALID")])

        await ctx.step("copy", copy, attempts=1)

    await client.create(store())
    async with run(operator):
        assert "NOT VALID" in ready_of(await settled(client, reason="OutOfAttempts")).message
    await client.get(ConfigMap, "fine")


class Outdated(Resource, group=GROUP, version="v1"):
    status: Progress


@pytest.mark.parametrize("lacks", ["steps", "result"])
async def test_a_crd_that_drops_progress_stalls_before_any_step_or_timer(client, run, operator, lacks):
    class Old(Outdated, group=GROUP, version="v1", kind=f"Lacks{lacks.title()}Crd"):
        pass

    calls = []

    @operator.reconcile(Old)
    async def handle(obj, ctx):
        await ctx.step("drain", calls.append, "step")

    @operator.every(Old, 0.05)
    async def back_up(obj, ctx):
        calls.append("timer")

    (crd,) = crds_for([Old])
    status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
    del status["timers"]
    del (status if lacks == "steps" else status["steps"]["additionalProperties"]["properties"])[lacks]
    await install_crds(client, [crd])
    await client.create(Old(metadata=ObjectMeta(name="one")))
    async with run(operator):
        stalled = await in_process.settled(client, reason="ProgressNotStored", kind=Old)
        assert "standfast manifests" in ready_of(stalled).message

        async def timer_failing():
            return condition(await client.get(Old, "one"), "BackUpFailing")

        assert (await until(timer_failing)).reason == "ProgressNotStored"
    assert calls == []


async def test_a_kind_without_progress_is_told_the_fix(client, run, operator):
    calls = []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await ctx.step("drain", calls.append, 1)

    await client.create(widget())
    async with run(operator):
        message = ready_of(await in_process.settled(client, reason="Error")).message
    assert ("class WidgetStatus(Progress)" in message, calls) == (True, [])


def large() -> str:
    return "x" * 2000


def unstorable() -> "NoSuchType": ...  # noqa: F821


async def same_name_twice(ctx):
    for pod in "ab":
        await ctx.step("restart", lambda: None, key=pod)


MISTAKES = {
    "name of its own": same_name_twice,
    "over 1024 bytes": lambda ctx: ctx.step("large", large),
    "no JSON form": lambda ctx: ctx.step("odd", lambda: object()),
    "NoSuchType": lambda ctx: ctx.step("odd", unstorable),
    "the function and its arguments": lambda ctx: ctx.step("called", asyncio.sleep(0)),
    "must be text": lambda ctx: ctx.step("key", large, key=3),
    "one line": lambda ctx: ctx.step("a\nb", large),
    "whole number": lambda ctx: ctx.step("none", large, attempts=0),
    "Step raises: KeyError: 'x'": lambda ctx: ctx.step("raises", {}.pop, "x"),
}


async def test_mistakes_are_named(client, run, operator):
    @operator.reconcile(Store)
    async def handle(obj, ctx):
        await MISTAKES[obj.spec.script](ctx)

    for index, words in enumerate(MISTAKES):
        await client.create(store(f"m{index}", script=words))
    async with run(operator):
        for index, words in enumerate(MISTAKES):
            assert words in ready_of(await once(client, ready_of, f"m{index}")).message
        assert (await client.get(Store, "m1")).status.steps["large"].state == "Done"


async def test_progress_is_bounded(client, run, operator):
    calls = []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        with contextlib.suppress(RuntimeError):
            await ctx.step("0", fail, key="k" * 5000)
        await ctx.step("one more", calls.append, 1)

    async def fail():
        raise RuntimeError("e" * 5000)

    await client.create(store())
    full = {str(index): {"state": "Done"} for index in range(progress.MOST_STEPS)}
    await client.patch(Store, "one", {"status": {"steps": full}}, subresource="status")
    async with run(operator):
        steps = (await settled(client, reason="TooManySteps")).status.steps
    assert (calls, len(steps), len(steps["0"].key), len(steps["0"].result)) == ([], 256, 39, 1024)


async def test_a_step_that_gather_leaves_behind_is_waited_for_and_has_no_successor(client, run, operator):
    gate, calls = Gate(), []

    async def fail():
        await gate.reached.wait()
        calls.append("fail")
        raise Waiting("Later", after=0 if len(calls) == 2 else None)

    async def copy(ctx):
        calls.append("copy")
        await gate.wait()
        await ctx.step("inner", calls.append, "inner")

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        async def chain():
            await ctx.step("copy", copy, ctx)
            if "copy" not in obj.status.steps:
                await ctx.step("late", calls.append, "late")

        if obj.metadata.name == "one":
            await asyncio.gather(ctx.step("fail", fail), chain())

    await client.create(store())
    async with run(operator):
        await once(client, lambda obj: "Waiting" in [each.state for each in obj.status.steps.values()])
        await client.create(store("two"))
        await settled(client, "two")
        seen = list(calls)
        gate.open.set()
        await until(lambda: calls.count("fail") > 1)
    assert (seen, calls.count("copy"), "late" in calls) == (["copy", "fail"], 1, False)


async def test_a_step_that_gather_leaves_behind_ends_before_its_daemon_does(client, run, operator):
    began, calls = asyncio.Event(), []

    async def copy():
        began.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.2)
            calls.append("ended")

    async def fail():
        await began.wait()
        calls.append("failed")
        raise RuntimeError

    @operator.daemon(Store)
    async def listen(obj, ctx):
        await asyncio.gather(ctx.step("copy", copy), fail())

    await client.create(store())
    async with run(operator):
        await until(lambda: calls)
    assert calls == ["failed", "ended"]


async def test_replacing_the_status_keeps_what_the_runtime_wrote(client, run, operator):
    gate = Gate()

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        obj.status = StoreStatus(version=obj.spec.version)
        if obj.spec.version == "2":
            await ctx.step("upgrade", gate.wait)

    @operator.daemon(Store)
    async def listen(obj, ctx):
        if obj.spec.version == "1":
            raise Stalled("Refused")
        await asyncio.Future()

    await client.create(store())
    async with run(operator):
        await settled(client)
        await once(client, lambda obj: condition(obj, "ListenFailing"))
        await client.patch(Store, "one", {"spec": {"version": "2"}})
        await gate.reached.wait()
        during = await client.get(Store, "one")
        gate.open.set()
        after = await settled(client)
    assert (during.status.version, during.status.observed_generation) == ("2", 1)
    assert all([condition(during, "Ready"), condition(after, "ListenFailing")])


class MaybeStatus(Resource, group=GROUP, version="v1"):
    status: StoreStatus | None = None


async def test_a_status_that_may_be_none_stores_steps(client, run, operator):
    calls = []

    @operator.reconcile(MaybeStatus)
    async def handle(obj, ctx):
        await ctx.step("once", calls.append, "step")
        obj.status = None
        calls.append("pass")
        ctx.requeue(0.01)

    await install_crds(client, crds_for([MaybeStatus]))
    await client.create(MaybeStatus(metadata=ObjectMeta(name="one")))
    async with run(operator):
        await until(lambda: calls.count("pass") > 2)
    assert calls.count("step") == 1
