"""Handlers that are plain functions."""

import asyncio
import functools
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from standfast import Client, LeadershipLost, Waiting
from standfast.client import NotFound
from standfast.kinds.core_v1 import ConfigMap, Pod
from standfast.support.errors import UsageError
from tests.client.test_on_node import echo_pod, free_port
from tests.harness.fleet import ROOT
from tests.harness.in_process import operating
from tests.harness.widgets import ready_of
from tests.long_work.kinds import Store, condition, edit, once, settled, store
from tests.reconcile.steps import config_map, gone, until


async def test_it_has_the_same_members_and_costs_the_same_writes(client, run, operator, writes):
    threads = set()

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    def handle(obj, ctx):
        threads.add(threading.current_thread())
        if obj.spec.script:
            raise Waiting(obj.spec.script)
        child = ctx.apply(config_map(text=obj.spec.version))
        assert ctx.get(ConfigMap, "one").data == ctx.client.get(ConfigMap, "one").data == child.data
        with pytest.raises(NotFound):
            ctx.client.get(ConfigMap, "absent")
        for change in ctx.client.watch(ConfigMap):
            obj.status.note = change.object.data["text"]
            break
        with ThreadPoolExecutor() as pool:
            assert all(pool.map(lambda _: ctx.client.get(Store, "one"), range(3)))
        ctx.condition("Plain", not ctx.should_stop)

    @operator.finalize(Store)
    def finalize(obj, ctx):
        ctx.client.delete(ConfigMap, "one")

    await client.create(store())
    async with run(operator):
        served = await settled(client)
        assert (served.status.note, condition(served, "Plain").status) == ("1", "True")
        assert len(await writes.take()) == 3  # finalizer, child and status
        await edit(client, script="Later", reason="Later")
        await client.delete(Store, "one")
        await gone(client, ConfigMap)
    assert threading.current_thread() not in threads


async def test_its_steps_run_on_its_own_thread_and_can_use_ctx(client, run, operator):
    threads = []

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    def handle(obj, ctx):
        def make() -> int:
            threads.append(threading.current_thread())
            ctx.apply(config_map("made"))
            return ctx.step("inner", lambda: 7)

        threads.append(threading.current_thread())
        obj.status.note = str(ctx.step("make", make))
        with pytest.raises(TimeoutError):
            ctx.step("slow", ctx.sleep, 60, timeout=0.05)
        obj.status.version = ctx.client.get(ConfigMap, "made").metadata.name  # only the step was stopped

    await client.create(store())
    async with run(operator):
        await settled(client)
        status = (await edit(client, version="2")).status
    assert (status.note, status.version, threads[0]) == ("7", "made", threads[1])


async def test_at_its_timeout_it_is_told_cannot_write_and_has_not_succeeded(client, run, operator):
    seen = []

    @operator.reconcile(Store, owns=[ConfigMap], timeout=0.1)
    def handle(obj, ctx):
        while not ctx.should_stop:
            threading.Event().wait(0.01)
        try:
            ctx.apply(config_map())
        except asyncio.CancelledError:
            seen.append("refused")

    await client.create(store())
    async with run(operator):
        await settled(client, reason="Timeout")
    assert (seen[0], await client.list(ConfigMap)) == ("refused", [])


async def test_its_writes_are_fenced_also_through_a_client_of_its_own(
    client, run, operator, plane, namespace
):
    began, closed, seen = threading.Event(), threading.Event(), []

    async def with_own_client():
        async with Client(plane.kubeconfig, namespace=namespace) as own:
            await own.create(config_map("own"))

    @operator.reconcile(Store)
    def handle(obj, ctx):
        began.set()
        closed.wait()
        for write in (lambda: ctx.client.create(config_map("ours")), lambda: asyncio.run(with_own_client())):
            try:
                write()
                seen.append("sent")
            except LeadershipLost:
                seen.append(ctx.should_stop)

    await client.create(store())
    async with run(operator) as replica:
        await until(began.is_set)
        replica.tenure.term.fence.close()
        closed.set()
        await until(lambda: len(seen) == 2)
    assert (seen, await client.list(ConfigMap)) == ([True, True], [])


async def test_one_that_does_not_look_holds_back_only_its_object(client, run, operator):
    release, calls = threading.Event(), []

    @operator.reconcile(Store, timeout=0.2, workers=1)
    def handle(obj, ctx):
        calls.append(obj.metadata.name)
        if obj.metadata.name == "one":
            release.wait()

    await client.create(store())
    async with run(operator):
        await settled(client, reason="Timeout")
        await client.create(store("two"))
        await settled(client, "two")
        assert calls.count("one") == 1
        release.set()
        await settled(client)


async def test_mistakes_are_named_and_never_hang(client, run, operator):
    kept = []

    @operator.reconcile(Store)
    def handle(obj, ctx):
        async def mixed():
            ctx.apply(config_map())

        kept.append(ctx)
        match obj.spec.script:
            case "Make both plain":
                ctx.step("mixed", mixed)
            case "returns a coroutine":
                return mixed()
            case "SystemExit":
                sys.exit(1)
        return None

    scripts = ["Make both plain", "returns a coroutine", "SystemExit"]
    for index, words in enumerate(scripts):
        await client.create(store(f"m{index}", script=words))
    async with run(operator):
        for index, words in enumerate(scripts):
            assert words in ready_of(await once(client, ready_of, f"m{index}")).message
        with pytest.raises(UsageError, match="had ended"):
            await asyncio.to_thread(kept[0].client.get, Store, "m0")


async def test_a_plain_task_runs_until_the_stop(client, run, operator, namespace):
    ended = []

    @operator.task
    def beat(ctx):
        try:
            ctx.client.list(ConfigMap, namespace=namespace)
            ended.append(False)
            ctx.sleep(600)
        finally:
            ended.append(True)

    async with run(operator):
        await until(lambda: ended)
    assert ended == [False, True]


async def awaited(obj, ctx): ...


def yields(obj, ctx):
    yield


@pytest.mark.parametrize("handler", [functools.wraps(awaited)(lambda *given: awaited(*given)), yields, None])
def test_what_would_not_run_when_it_is_called_is_refused(operator, handler):
    with pytest.raises(UsageError, match="async def"):
        operator.reconcile(Store)(handler)


def test_the_types_of_the_blocking_members_are_up_to_date():
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/generate_blocking.py", "--check"], capture_output=True
    )
    assert done.returncode == 0, done.stderr


async def test_threads_of_its_own_wait_side_by_side_and_do_not_outlast_it(client, run, operator):
    both, watching, ended = threading.Barrier(2, timeout=5), threading.Event(), []

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    def handle(obj, ctx):
        def follow():
            try:
                for _ in ctx.client.watch(Store, labels={"never": "comes"}):
                    pass
            except asyncio.CancelledError:
                ended.append(True)

        def make(name):
            both.wait()
            ctx.apply(config_map(name))

        def make_in_pool():
            list(pool.map(make, "cd"))

        if not watching.is_set():
            watching.set()
            threading.Thread(target=follow, daemon=True).start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: ctx.step(name, make, name), "ab"))
            ctx.step("pool", make_in_pool)

    await client.create(store())
    async with run(operator):
        await settled(client)
        await until(lambda: ended)
        await edit(client, version="2")
    marks = [each.metadata.annotations["standfast.dev/made-by"] for each in await client.list(ConfigMap)]
    assert [each.rpartition("/")[0] for each in marks] == ["step/a", "step/b", "step/pool", "step/pool"]


async def test_a_callback_that_a_plain_task_has_left_can_wake(client, run, operator, namespace):
    callbacks, passes = [], []

    @operator.reconcile(Store)
    async def handle(obj, ctx):
        passes.append(1)

    @operator.task
    def subscribe(ctx):
        callbacks.append(lambda: ctx.wake(Store, "one", namespace=namespace))

    await client.create(store())
    async with run(operator):
        await settled(client)
        await until(lambda: callbacks)
        await asyncio.to_thread(callbacks[0])
        await until(lambda: len(passes) == 2)


async def test_it_reaches_into_pods_and_a_stop_ends_its_wait_for_a_log(on_node, operator):
    port, seen = free_port(), []

    @operator.daemon(Pod)
    def follow(obj, ctx):
        seen.append(ctx.client.exec(obj, ["echo", "hello"]).stdout)
        with ctx.client.port_forward(obj, port) as forward:
            with socket.create_connection((forward.host, forward.port), timeout=10) as connection:
                connection.sendall(b"ping")
                seen.append(connection.recv(4))
            try:
                seen.extend(ctx.client.logs(obj, follow=True))
            finally:
                seen.append(ctx.should_stop)

    await echo_pod(on_node, port)
    async with operating(operator, on_node.plane.kubeconfig, [on_node.namespace], None):
        await until(lambda: "listening" in seen)
    assert seen == ["hello\n", b"ping", "listening", True]


async def test_a_plain_step_of_an_async_handler_gets_a_ctx_that_it_can_use(client, run, operator):
    def make(ctx):
        ctx.apply(config_map())

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        await ctx.step("make", make, ctx)

    await client.create(store())
    async with run(operator):
        await settled(client)
        await edit(client, version="2")
    await client.get(ConfigMap, "one")
