import asyncio

import pytest

from standfast import Waiting
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import ready_of
from tests.long_work.kinds import Store, edit, sample, settled, store
from tests.reconcile.steps import Gate, config_map, events, find, gone, once, until


async def pause(client, text="mending it", kind=Store):
    await client.patch(kind, "one", {"metadata": {"annotations": {"standfast.dev/paused": text}}})


async def test_nothing_runs_or_is_repaired_across_a_restart_until_it_is_lifted(client, run, operator, writes):
    calls, daemons = [], set()

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        calls.append("pass")
        await ctx.apply(config_map(version=obj.spec.version))

    @operator.every(Store, 0.02)
    async def tick(obj, ctx):
        calls.append("timer")

    @operator.daemon(Store)
    async def listen(obj, ctx):
        daemons.add(obj.metadata.name)
        try:
            await asyncio.Future()
        finally:
            daemons.clear()

    await client.create(store())
    async with run(operator) as replica:
        await until(lambda: daemons and "timer" in calls)
        await pause(client)
        ready = ready_of(await settled(client, reason="Paused"))
        assert (ready.status, ready.message, daemons) == ("Unknown", "mending it", set())
        await until(lambda: sample(replica, "standfast_paused_objects") == 1)
        calls.clear()
        await client.patch(ConfigMap, "one", {"data": {"version": "by hand"}})
        await edit(client, version="2", reason="Paused")
    await writes.take()
    async with run(operator) as replica:
        await until(lambda: sample(replica, "standfast_paused_objects") == 1)
        assert (await writes.take(), calls, daemons) == ([], [], set())
        assert (await client.get(ConfigMap, "one")).data == {"version": "by hand"}
        await pause(client, "False")
        await settled(client)
        await until(lambda: daemons and "timer" in calls and sample(replica, "standfast_paused_objects") == 0)
    assert (await client.get(ConfigMap, "one")).data == {"version": "2"}


@pytest.mark.parametrize("then", ["apply", "client", "fence", "next step", "prune"])
async def test_a_pass_that_is_running_can_do_no_more(client, run, operator, then):
    gate, calls = Gate(), []

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        async def first():
            await gate.wait()
            if then == "apply":
                await ctx.apply(config_map("new"))
            elif then == "client":
                await ctx.client.patch(Store, "one", {"spec": {"script": "edited"}})
            elif then == "fence":
                ctx.check_fence()
                calls.append("outside")

        if obj.spec.version == "1":
            await ctx.apply(config_map("old"))
            return
        await ctx.step("first", first, attempts=1)
        if then == "next step":
            await ctx.step("second", calls.append, "second")

    await client.create(store())
    async with run(operator) as replica:
        await settled(client)
        await client.patch(Store, "one", {"spec": {"version": "2"}})
        await gate.reached.wait()
        await pause(client, "")
        await replica.cluster.cache.catch_up()
        gate.open.set()
        paused = await settled(client, reason="Paused")
        assert (calls, paused.spec.script) == ([], "")
        assert [each.metadata.name for each in await client.list(ConfigMap)] == ["old"]
        assert paused.status.steps["first"].state == ("Done" if then in ("next step", "prune") else "Waiting")
        await pause(client, None)
        await settled(client)
    assert not await find(client, ConfigMap, "old")


async def test_it_never_blocks_deletion(client, run, operator):
    @operator.finalize(Store)
    async def finalize(obj, ctx):
        await ctx.step("note", lambda: None)
        await ctx.client.create(config_map("finalized"))

    await client.create(store())
    async with run(operator) as replica:
        await once(client, Store, "one", lambda obj: obj.metadata.finalizers)
        await pause(client)
        await until(lambda: sample(replica, "standfast_paused_objects") == 1)
        await client.delete(Store, "one")
        await gone(client, Store)
        await until(lambda: sample(replica, "standfast_paused_objects") == 0)
    await client.get(ConfigMap, "finalized")


async def test_a_kind_without_a_status_gets_an_event(client, run, operator):
    calls = []

    @operator.reconcile(ConfigMap)
    async def handle(obj, ctx):
        calls.append(obj)

    await client.create(config_map("one"))
    await pause(client, kind=ConfigMap)
    async with run(operator):
        (event,) = await events(client)
    assert (event.reason, event.note, calls) == ("Paused", "mending it", [])


@pytest.mark.parametrize("how", ["caught", "wrapped in a step", "apply_each"])
async def test_a_refused_pass_ends_as_paused_whatever_its_handler_makes_of_that(client, run, operator, how):
    before, after, again = Gate(), Gate(), Gate()

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        wanted = [config_map(name, version=obj.spec.version) for name in ("first", "second")]

        async def work():
            await before.wait()
            try:
                if how == "apply_each":
                    await ctx.apply_each(wanted)
                else:
                    await ctx.apply(wanted[0])
            except Waiting as error:
                if how != "caught":
                    raise RuntimeError("It failed.") from error
            finally:
                await after.wait()

        if after.reached.is_set():
            await again.wait()
        if obj.spec.version == "1" or after.reached.is_set():
            await ctx.apply_each(wanted)
        else:
            await (ctx.step("work", work, attempts=1) if how == "wrapped in a step" else work())

    await client.create(store())
    async with run(operator) as replica:
        await settled(client)
        await client.patch(Store, "one", {"spec": {"version": "2"}})
        for gate, text in ((before, "briefly"), (after, None)):
            await gate.reached.wait()
            await pause(client, text)
            await replica.cluster.cache.catch_up()
            gate.open.set()
        await again.reached.wait()
        found, kept = await client.get(Store, "one"), await client.list(ConfigMap)
        again.open.set()
        await settled(client)
    assert [each.metadata.name for each in kept] == ["first", "second"]
    assert (ready_of(found).status, ready_of(found).reason) == ("Unknown", "Paused")
    assert not any(each.attempts for each in (found.status.steps or {}).values())


async def test_a_daemon_writes_nothing_on_its_way_out(client, run, operator):
    seen = []

    @operator.daemon(Store)
    async def listen(obj, ctx):
        try:
            seen.append("began")
            await asyncio.Future()
        finally:
            try:
                await ctx.client.create(config_map("farewell"))
                seen.append("wrote")
            except Waiting as refusal:
                seen.append(refusal.reason)

    await client.create(store())
    async with run(operator):
        await until(lambda: seen)
        await pause(client)
        await until(lambda: seen[1:])
        # With no handler that would turn `Ready` true again, it gets an Event.
        assert [each.reason for each in await events(client)] == ["Paused"]
    assert seen == ["began", "Paused"]


async def test_the_event_also_comes_when_a_running_pass_is_paused(client, run, operator):
    gate = Gate()

    @operator.reconcile(ConfigMap)
    async def handle(obj, ctx):
        await gate.wait()
        ctx.check_fence()

    await client.create(config_map("one"))
    async with run(operator) as replica:
        await gate.reached.wait()
        await pause(client, kind=ConfigMap)
        await replica.cluster.cache.catch_up()
        gate.open.set()
        assert [each.reason for each in await events(client)] == ["Paused"]


@pytest.mark.parametrize("guard", ["finalizer", "step"])
async def test_a_pause_that_only_the_server_knows_of_stops_it_too(client, run, operator, proxy, lag, guard):
    gate, calls = Gate(), []

    @operator.reconcile(Store, workers=1)
    async def handle(obj, ctx):
        if obj.metadata.name == "ahead":
            await gate.wait()
        elif guard == "step":
            await ctx.step("work", calls.append, "step")
        else:
            calls.append("handler")

    if guard == "finalizer":

        @operator.finalize(Store)
        async def finalize(obj, ctx): ...

    await client.create(store())
    await client.create(store("ahead"))  # the newest goes first
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        lag.hold("stores")
        await pause(client)
        gate.open.set()
        await settled(client, reason="Paused")
        lag.release()
    assert calls == []
