import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from standfast import Stalled, Waiting
from standfast.kinds.core_v1 import ConfigMap
from standfast.reconcile.long_work.progress import seconds_until_due
from standfast.support.errors import UsageError
from tests.harness.widgets import Widget, ready_of
from tests.long_work.kinds import Store, condition, edit, once, sample, settled, store
from tests.reconcile.steps import Gate, config_map, events, gone, until

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(("age", "wait"), [(0, 60), (45, 15), (60, 0), (100, -40), (-5, 65), (-9999, 0)])
def test_when_a_timer_is_due(age, wait):
    assert seconds_until_due(60, NOW - timedelta(seconds=age), NOW) == wait


async def set_last_run(client, ago, name="one"):
    record = {"lastRun": (datetime.now(UTC) - timedelta(seconds=ago)).isoformat()}
    await client.patch(Store, name, {"status": {"timers": {"tick": record}}}, subresource="status")


async def test_a_restart_keeps_the_schedule_and_a_run_costs_one_write(client, run, operator, writes):
    ticks, passes = [], []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        passes.append(obj.metadata.name)

    @operator.every(Store, 3600)
    async def tick(obj, ctx):
        ticks.append(obj.metadata.name)

    for name in ("new", "due", "soon"):
        await client.create(store(name))
    async with run(operator):
        for name in ("new", "due", "soon"):
            await settled(client, name)
    await set_last_run(client, 99999, "due")
    await set_last_run(client, 3599, "soon")
    await writes.take()
    passes.clear()
    async with run(operator) as replica:
        await until(lambda: sample(replica, "standfast_timer_runs_total", name="tick", result="success") == 2)
    assert sorted(await writes.take()) == ["patch stores/status due 200", "patch stores/status soon 200"]
    assert (sorted(ticks), sorted(passes)) == (["due", "soon"], ["due", "new", "soon"])
    async with run(operator):
        await edit(client, "due", version="2")
        await edit(client, "due", version="3")
    assert len(ticks) == 2


async def test_the_period_follows_the_object_also_while_its_passes_fail(client, run, operator):
    ticks = []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        raise Stalled("Broken")

    @operator.every(Store, lambda obj: obj.spec.seconds)
    async def tick(obj, ctx):
        ticks.append(obj.spec.seconds)

    await client.create(store(seconds=3600))
    async with run(operator):
        await settled(client, reason="Broken")
        await edit(client, reason="Broken", seconds=0.02)
        await until(lambda: len(ticks) > 2)
        await edit(client, reason="Broken", seconds=0)
        count = len(ticks)
        await edit(client, reason="Broken", seconds=None)
        await edit(client, reason="Broken", seconds=-1)
        failing = await once(client, lambda obj: condition(obj, "TickFailing"))
    assert (set(ticks), len(ticks)) == ({0.02}, count)
    assert "period of timer tick" in condition(failing, "TickFailing").message


async def test_passes_and_timers_never_overlap_and_neither_starves(client, run, operator):
    busy, overlaps, counts, rng = set(), [], dict.fromkeys(["pass", "a", "b"], 0), random.Random(1)

    async def work(obj, what):
        overlaps.extend([what] * (obj.metadata.name in busy))
        busy.add(obj.metadata.name)
        await asyncio.sleep(rng.random() / 100)
        busy.discard(obj.metadata.name)
        counts[what] += obj.metadata.name == "s0"

    @operator.reconcile(Store, workers=2)
    async def handle(obj, ctx):
        ctx.requeue()
        await work(obj, "pass")

    @operator.every(Store, 0.001)
    async def a(obj, ctx):
        await work(obj, "a")

    @operator.every(Store, 0.001)
    async def b(obj, ctx):
        await work(obj, "b")

    for index in range(3):
        await client.create(store(f"s{index}"))
    async with run(operator):
        await until(lambda: min(counts.values()) >= 5)
    assert overlaps == []


async def test_slow_timers_hold_up_no_other_objects_pass(client, run, operator):
    gate = Gate()

    @operator.reconcile(Store, workers=1)
    async def handle(obj, ctx): ...

    @operator.every(Store, lambda obj: obj.spec.seconds)
    async def tick(obj, ctx):
        await gate.wait()

    await client.create(store(seconds=0.01))
    async with run(operator):
        await gate.reached.wait()
        await client.patch(Store, "one", {"spec": {"seconds": None}})
        await client.create(store("two"))
        await settled(client, "two")
        assert (await client.get(Store, "one")).status.observed_generation == 1
        gate.open.set()
        await settled(client)


@pytest.mark.parametrize(
    "error", [RuntimeError("disk full"), SystemExit("disk full"), Waiting("Later", after=0)]
)
async def test_a_run_that_fails_is_shown_and_tried_again(client, run, operator, error):
    gate = Gate()

    @operator.reconcile(Store)
    async def handle(obj, ctx): ...

    @operator.every(Store, 3600)
    async def tick(obj, ctx):
        if obj.status.note != "tried":
            obj.status.note = "tried"
            raise error
        await gate.wait()

    await client.create(store())
    await set_last_run(client, 9999)
    async with run(operator):
        await gate.reached.wait()
        failed = await client.get(Store, "one")
        gate.open.set()
        mended = await once(client, lambda obj: obj.status.timers != failed.status.timers)
    shown = condition(failed, "TickFailing")
    assert shown is None if isinstance(error, Waiting) else shown.message.endswith("disk full")
    assert (ready_of(failed).status, condition(mended, "TickFailing")) == ("True", None)


async def test_what_a_timer_changes_brings_a_pass_and_is_not_pruned(client, run, operator):
    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        obj.status.version = f"{obj.status.note} {len(ctx.children(ConfigMap))}"

    @operator.every(Store, 3600)
    async def tick(obj, ctx):
        if obj.spec.script:
            await ctx.apply(config_map("applied"))
            await ctx.client.create(config_map("created", owner=obj))
        obj.status.note = "ticked"

    await client.create(store())
    await set_last_run(client, 9999)
    async with run(operator):
        await once(client, lambda obj: obj.status.version == "ticked 0")
        await edit(client, script="children")
        await set_last_run(client, 9999)
        await once(client, lambda obj: obj.status.version == "ticked 2")
    async with run(operator):
        await edit(client, version="2")
    assert len(await client.list(ConfigMap)) == 2


async def test_no_timer_runs_for_what_is_unselected_or_being_deleted(client, run, operator):
    calls = []

    @operator.reconcile(Store, labels={"mine": "yes"})
    async def handle(obj, ctx): ...

    @operator.finalize(Store)
    async def finalize(obj, ctx):
        calls.append("finalize")
        if calls.count("finalize") < 3:
            raise Waiting("Later", after=0.05)

    @operator.every(Store, 0.01)
    async def tick(obj, ctx):
        calls.append((obj.metadata.name, *obj.metadata.finalizers))

    await client.create(store("other", finalizers=["standfast.dev/widgets"]))
    await client.create(store(labels={"mine": "yes"}))
    async with run(operator) as replica:
        await until(lambda: len(calls) > 2)
        await client.delete(Store, "one")
        await gone(client, Store)
        (controller,) = replica.tenure.controllers.values()
        await until(lambda: len(controller._timers._reviewed) == 1)  # nothing is kept of it
    assert set(calls[:-3]) == {("one", "standfast.dev/widgets")}
    assert calls[-3:] == ["finalize"] * 3


async def test_a_kind_of_others_keeps_its_schedule_in_memory_and_fails_in_events(
    client, run, operator, writes
):
    ticks = []

    @operator.every(ConfigMap, 0.05, timeout=0.05)
    async def tick(obj, ctx):
        ticks.append(asyncio.get_running_loop().time())
        if len(ticks) == 3:
            await asyncio.Future()

    await client.create(config_map("one"))
    async with run(operator):
        (event,) = await events(client)
    assert (event.type, event.note) == ("Warning", "Timer tick: It took longer than 0.05s.")
    assert ticks[1] - ticks[0] > 0.04
    assert [each.split()[1] for each in await writes.take()] == ["events"]


async def test_the_fixture_fires_a_timer(cluster, operator):
    @operator.every(Store, lambda obj: None)
    def back_up(obj, ctx):
        obj.status.note = obj.spec.script.encode("ascii").decode()

    async with cluster.run(operator) as running:
        made = await cluster.client.create(store(script="saved"))
        fired = await running.fire(back_up, made)
        assert (fired.status.note, list(fired.status.timers)) == ("saved", ["back_up"])
        await cluster.client.patch(Store, "one", {"spec": {"script": "é"}})
        with pytest.raises(AssertionError, match="Timer back_up: UnicodeEncodeError"):
            await running.fire("back_up", made)
        with pytest.raises(UsageError, match="Its timers are: back_up"):
            await running.fire("restore", made)


async def tick(obj, ctx): ...


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda op: op.every(Widget, 60), "from standfast.Progress"),
        (lambda op: op.every(Store, "5m"), "number of seconds"),
        (lambda op: op.every(Store, -1), "number of seconds"),
        (lambda op: op.every(Store, tick), "plain function"),
        (lambda op: op.every(Store, 1)(lambda obj, ctx: None), "Give name="),
        (lambda op: op.daemon(Store)(op.every(Store, 1)(tick)), "already has a timer or daemon called tick"),
        (lambda op: op.daemon(tick), "needs the kind"),
    ],
)
def test_a_wrong_declaration(operator, declare, words):
    with pytest.raises(UsageError, match=words):
        declare(operator)
