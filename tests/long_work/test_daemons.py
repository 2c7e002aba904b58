import asyncio
import sys
import threading

from standfast.kinds.core_v1 import ConfigMap
from standfast.reconcile.long_work import daemons
from tests.harness.widgets import ready_of
from tests.long_work.kinds import Store, condition, edit, once, sample, settled, store
from tests.reconcile.steps import Gate, config_map, events, gone, until


async def test_it_follows_the_generation_and_ends_before_finalize(client, run, operator):
    calls, ending = [], Gate()

    @operator.finalize(Store)
    async def finalize(obj, ctx):
        calls.append("finalize")

    @operator.daemon(Store)
    async def listen(obj, ctx):
        calls.append(f"begin {obj.spec.version} {len(obj.metadata.finalizers)}")
        try:
            await asyncio.Future()
        finally:
            await (ending.wait() if obj.spec.version == "3" else asyncio.sleep(0.05))
            calls.append(f"end {obj.spec.version}")

    await client.create(store())
    async with run(operator) as replica:
        await until(lambda: calls)
        assert sample(replica, "standfast_daemons_running", name="listen") == 1
        await client.patch(Store, "one", {"metadata": {"labels": {"a": "b"}}})
        await client.patch(Store, "one", {"spec": {"version": "3"}})
        await until(lambda: len(calls) == 3)
        await client.delete(Store, "one")
        assert ready_of(await once(client, ready_of)).message == "Daemon listen has yet to end."
        ending.open.set()
        await gone(client, Store)
    assert calls == ["begin 1 1", "end 1", "begin 3 1", "end 3", "finalize"]


async def test_one_that_raises_is_started_again_and_one_that_returns_is_not(
    client, run, operator, monkeypatch
):
    monkeypatch.setattr(daemons, "_HEALTHY_AFTER", 0.05)
    starts, gate = [], Gate()

    @operator.reconcile(Store)
    async def handle(obj, ctx): ...

    @operator.daemon(Store)
    async def listen(obj, ctx):
        starts.append(condition(obj, "ListenFailing"))
        if len(starts) == 1:
            raise ConnectionError("refused")
        await gate.wait()

    await client.create(store())
    async with run(operator) as replica:
        await gate.reached.wait()
        await once(client, lambda obj: not condition(obj, "ListenFailing"))
        gate.open.set()
        await until(lambda: sample(replica, "standfast_daemon_runs_total", name="listen", result="success"))
        await client.patch(Store, "one", {"metadata": {"labels": {"a": "b"}}})
        await client.create(store("two"))
        await settled(client, "two")
        await until(lambda: len(starts) >= 3)
    assert (len(starts), starts[1].message) == (3, "Daemon listen: ConnectionError: refused")


async def test_what_it_asks_for_happens_while_it_runs(client, run, operator):
    orders, passes = asyncio.Queue(), []

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        passes.append(1)

    @operator.daemon(Store)
    async def listen(obj, ctx):
        while True:
            match await orders.get():
                case "tell":
                    ctx.condition("Connected", True)
                    ctx.event("Connected")
                case "note":
                    obj.status.note = "ours"
                    await ctx.save_status()
                case "child":
                    await ctx.apply(config_map("made"))
                case "requeue":
                    ctx.requeue()
                case "wake":
                    threading.Thread(target=ctx.wake, args=(Store, "one")).start()

    await client.create(store())
    async with run(operator):
        await settled(client)
        for order in ("requeue", "wake", "child"):
            passes.clear()
            orders.put_nowait(order)
            await until(lambda: passes)
        orders.put_nowait("tell")
        await once(client, lambda obj: condition(obj, "Connected"))
        assert [each.reason for each in await events(client)] == ["Connected"]
        for _ in range(2):  # the second time, its own copy does not change
            await client.patch(Store, "one", {"status": {"note": "theirs"}}, subresource="status")
            passes.clear()
            await client.patch(Store, "one", {"metadata": {"labels": {"round": str(_)}}})
            await until(lambda: passes)
            orders.put_nowait("note")
            await once(client, lambda obj: obj.status.note == "ours")
        await edit(client, version="2")
    await client.get(ConfigMap, "made")


async def test_a_kind_with_no_generation_goes_by_its_content(client, run, operator):
    seen = []

    @operator.daemon(ConfigMap)
    async def follow(obj, ctx):
        seen.append(obj.data["url"])
        try:
            await asyncio.Future()
        finally:
            seen.append("end")

    await client.create(config_map("one", url="a"))
    async with run(operator):
        await until(lambda: seen)
        await client.patch(ConfigMap, "one", {"metadata": {"annotations": {"a": "b"}}})
        await client.patch(ConfigMap, "one", {"data": {"url": "b"}})
        await until(lambda: "b" in seen)
        await client.delete(ConfigMap, "one")
        await until(lambda: len(seen) == 4)
    assert seen == ["a", "end", "b", "end"]


async def test_more_plain_daemons_than_a_pool_has_threads_all_run_and_end(client, run, operator):
    running = set()

    @operator.daemon(ConfigMap)
    def follow(obj, ctx):
        running.add(obj.metadata.name)
        try:
            ctx.sleep(600)
        finally:
            running.discard(obj.metadata.name)

    await asyncio.gather(*(client.create(config_map(f"c{index}")) for index in range(260)))
    async with run(operator, grace=30):  # or a busy machine would make the stop fatal
        await until(lambda: len(running) == 260)
    assert not running


async def test_a_task_wakes_an_object(client, run, operator):
    passes, errors = [], []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        passes.append(obj.metadata.namespace)

    @operator.task
    async def listen(ctx):
        await until(lambda: passes)
        for kind in (ConfigMap, Store):
            try:
                ctx.wake(kind, "one")
            except Exception as error:
                errors.append(str(error))
        ctx.wake(Store, "absent", namespace="elsewhere")
        ctx.wake(Store, "one", namespace=passes[0])

    await client.create(store())
    async with run(operator):
        await until(lambda: len(passes) == 2)
    assert ("no handler" in errors[0], "needs namespace=" in errors[1]) == (True, True)


async def test_it_keeps_no_model_that_it_has_done_with(client, run, operator):
    counts = []

    @operator.daemon(Store)
    async def listen(obj, ctx):
        model = config_map("any")
        before = sys.getrefcount(model)
        model.data = {"a": "b"}
        counts.append(sys.getrefcount(model) - before)

    await client.create(store())
    async with run(operator):
        await until(lambda: counts)
    assert counts == [0]


async def test_its_last_event_is_not_lost(client, run, operator):
    @operator.daemon(Store)
    async def listen(obj, ctx):
        await asyncio.sleep(0)
        ctx.event("Failover")
        for _ in range(int(obj.spec.script)):
            await asyncio.sleep(0)

    async def all_posted():
        return len(await events(client)) == 4

    for turns in range(4):
        await client.create(store(f"s{turns}", script=str(turns)))
    async with run(operator):
        await until(all_posted)


async def test_it_has_ended_before_the_lock_is_released(client, run, operator):
    began, still_leading = asyncio.Event(), []

    @operator.daemon(Store)
    async def listen(obj, ctx):
        began.set()
        try:
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.3)  # a clean-up that takes longer than a release
            still_leading.append(not ctx.should_stop)

    await client.create(store())
    async with run(operator):
        await began.wait()
    assert still_leading == [True]
