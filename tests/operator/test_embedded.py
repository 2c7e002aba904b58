"""`operator.running()`: a replica inside someone else's asyncio program."""

import asyncio
import contextlib
import logging
import os
import runpy
import signal
import sys
import threading
import uuid

import aiohttp
import pytest

from standfast import Operator, StandfastError
from standfast.client.environment import Environment
from standfast.deploy.crd.definition import crds_for
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.leadership.election import Election
from standfast.leadership.lock import Lost
from standfast.leadership.settings import LockSettings, NoLock
from standfast.leadership.stop import Stop
from standfast.support.errors import UsageError
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually
from tests.harness.crds import temporary_crds
from tests.harness.fleet import ROOT
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import config_map, find

QUICK = {"lease_duration": 1, "renew_deadline": 0.5, "retry_period": 0.1}


@pytest.fixture
def operator():
    return Operator("widgets")


@pytest.fixture
def running(operator, plane, client, namespace):
    def running(**options):
        here = {"namespace": namespace, "lock_namespace": namespace, "listen": None}
        return operator.running(kubeconfig=plane.kubeconfig, **here | options)

    return running


async def holder(client):
    return (await client.get(Lease, "widgets")).spec.holder_identity


def traces():
    """All that a guest could leave behind in its host."""
    loop = asyncio.get_running_loop()
    return {
        "tasks": asyncio.all_tasks(),
        "threads": set(threading.enumerate()),
        "signals": [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCHLD)],
        "logging": [*logging.getLogger().handlers, *logging.getLogger("standfast").handlers],
        "loop": (loop._default_executor, loop.get_task_factory(), loop.get_exception_handler()),
    }


@pytest.mark.parametrize("pass_ends", [True, False], ids=["within the grace", "never"])
@pytest.mark.parametrize("cancellations", [1, 3])
async def test_cancelled_in_mid_pass_it_leaves_nothing_behind(
    client, operator, running, pass_ends, cancellations
):
    midway, release, events = asyncio.Event(), threading.Event(), []

    @operator.lifespan
    async def lifespan():
        yield
        events.append("torn down")

    @operator.task
    async def beside():
        await asyncio.Future()

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        midway.set()
        await ctx.blocking(release.wait, 30)
        await (ctx.apply(config_map()) if pass_ends else asyncio.Future())

    async def host():
        async with running(grace=20 if pass_ends else 0.3, listen="127.0.0.1:0") as replica:
            replicas.append(replica)
            await asyncio.Future()

    await client.create(widget())
    before, replicas = traces(), []
    program = asyncio.create_task(host())
    await midway.wait()
    assert traces() | {"tasks": 0, "threads": 0, "loop": 0} == before | {"tasks": 0, "threads": 0, "loop": 0}
    assert traces()["loop"][0] is before["loop"][0]
    for _ in range(cancellations):
        program.cancel()
        await eventually(lambda: replicas[0].problems() == ["Stopping."])
        await asyncio.sleep(0)
    assert await holder(client)
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await program
    assert traces() == before
    assert (await holder(client), events) == ("", ["torn down"])
    assert bool(await find(client, ConfigMap)) == pass_ends
    with pytest.raises(OSError, match="Connect call failed"):
        await asyncio.open_connection("127.0.0.1", replicas[0].url.rpartition(":")[2])


async def test_a_standby_takes_over_when_the_leaders_block_is_left(client, operator, running):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        obj.status.length = ctx.term

    await client.create(widget())
    async with contextlib.AsyncExitStack() as later:
        async with running(identity="a") as first:
            await first.wait_leading()
            term = (await settled(client)).status.length
            second = await later.enter_async_context(running(identity="b"))
            await eventually(lambda: not second.problems())
            assert (first.is_leading, second.is_leading, second.url) == (True, False, None)
        await second.wait_leading()
        assert (await holder(client)).startswith("b_")
    assert (await client.get(Widget, "one")).status.length >= term
    with pytest.raises(StandfastError, match="has stopped"):
        await first.wait_leading()


async def test_no_secret_reaches_the_hosts_log(client, operator, running, caplog):
    password = uuid.uuid4().hex

    @operator.reconcile(Widget, owns=[Secret])
    async def handle(obj, ctx):
        await ctx.create_once(Secret(string_data={"password": password}))
        ctx.log.warning("Logging in with %s.", password)
        raise ValueError(password)

    await client.create(widget())
    async with running():
        await settled(client, reason="Error")
    assert "Logging in with [redacted]" in caplog.text
    assert "raise ValueError(password)" in caplog.text
    assert password not in caplog.text


async def test_a_lifespan_that_fails_keeps_the_block_from_running(operator, running):
    @operator.lifespan
    async def lifespan():
        raise KeyError("DATABASE_URL")
        yield

    before = traces()
    with pytest.raises(KeyError):
        async with running():
            pytest.fail("the block ran")
    assert traces() == before


async def test_it_can_be_cancelled_while_its_lifespan_starts(operator, running):
    @operator.lifespan
    async def lifespan():
        yield await asyncio.Future()

    before = traces()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2), running():
            pytest.fail("the block ran")
    assert traces() == before


async def test_a_replica_that_fails_cancels_the_block(running, monkeypatch):
    monkeypatch.setenv("POD_NAME", "absent")
    with pytest.raises(UsageError, match="does not exist"):
        async with running(election="for-life"):
            await asyncio.Future()


@pytest.mark.parametrize("way", ["blocking", "to_thread", "untracked to_thread"])
async def test_a_thread_that_will_not_end_is_fatal(client, operator, running, way):
    midway, release, faults = asyncio.Event(), threading.Event(), []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        midway.set()
        await (ctx.blocking if way == "blocking" else asyncio.to_thread)(release.wait, 30)

    await client.create(widget())
    is_tracked = way != "untracked to_thread"
    try:
        with pytest.raises(StandfastError, match="will not end") if is_tracked else contextlib.nullcontext():
            async with running(grace=0.1, on_fatal=faults.append, track_to_thread=way == "to_thread"):
                await midway.wait()
    finally:
        release.set()
    assert (len(faults), bool(await holder(client))) == (is_tracked, is_tracked)


async def test_a_shutdown_of_the_loop_in_mid_drain_releases_only_after_the_work(client, operator, running):
    midway, cleaning, may_end = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @operator.task
    async def slow_to_end():
        midway.set()
        try:
            await asyncio.Future()
        finally:
            cleaning.set()
            while not may_end.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await may_end.wait()

    async def host():
        async with running():
            await midway.wait()

    before = asyncio.all_tasks()
    program = asyncio.create_task(host())
    await cleaning.wait()
    guests = asyncio.all_tasks() - before
    for task in guests:
        task.cancel()
    await asyncio.wait([program], timeout=0.5)  # ample for a release that comes too soon
    try:
        assert await holder(client)
    finally:
        may_end.set()
    await eventually(lambda: asyncio.all_tasks() == before)
    assert await holder(client) == ""


@pytest.mark.parametrize("when", ["starting", "tearing down"])
async def test_a_fault_around_the_lifespan_is_raised(operator, running, monkeypatch, when):
    monkeypatch.setattr("standfast.leadership.stop.STUCK_AFTER", 0.25 if when == "starting" else 60)
    monkeypatch.setattr("standfast.operator.replica._TIME_TO_TEAR_DOWN", 0)
    monkeypatch.setattr("standfast.operator.replica._PATIENCE_AFTER_A_FAULT", 0.1)
    has_failed = threading.Event()

    @operator.lifespan
    async def lifespan():
        if when == "starting":
            has_failed.wait(20)
        yield
        if when == "tearing down":
            await asyncio.Future()

    with pytest.raises(StandfastError, match="blocked" if when == "starting" else "outlasted"):
        async with running(grace=0.1, election="none", on_fatal=lambda _: has_failed.set(), **QUICK):
            if when == "starting":
                await asyncio.Future()


async def test_an_on_fatal_that_raises_ends_the_process(monkeypatch):
    exits = []
    monkeypatch.setattr("standfast.leadership.stop.exit_now", exits.append)
    stop = Stop(25, Environment(None, on_fatal=sys.exit))
    stop.fatal("It is not safe.")
    assert (exits, stop.is_requested) == (["It is not safe."], True)


async def test_a_term_that_is_lost_before_a_blocked_loop_can_enter_it_is_fatal(monkeypatch):
    async def lose(self):
        return Lost("it was taken over", stop_by=0)

    monkeypatch.setattr(NoLock, "hold", lose)
    has_failed = threading.Event()
    environment = Environment(None, on_fatal=lambda _: has_failed.set())
    async with Election(LockSettings("a", election="none"), Stop(25, environment), environment) as election:
        await election.win()
        assert has_failed.wait(10)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"namespace": "Not Valid"}, UsageError, "cannot name a namespace"),
        ({"listen": "8080"}, UsageError, "HOST:PORT"),
        ({"lease_duration": 1}, UsageError, "longer than the renew deadline"),
        ({"namespaces": "shop"}, TypeError, "namespaces"),
    ],
)
async def test_a_wrong_keyword_is_refused_at_once(running, options, error, words):
    with pytest.raises(error, match=words):
        async with running(**options):
            pytest.fail("the block ran")


async def test_the_example_serves_pages_and_objects_and_releases_on_sigterm(client, fleet, namespace):
    example, port = ROOT / "examples" / "web_application.py", unused_port()
    kind = runpy.run_path(str(example))["Greeting"]

    async def page():
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"http://127.0.0.1:{port}/") as answer:
                return await answer.json() == {"leading": True, "served": {f"{namespace}/one": "Hello"}}

    async with temporary_crds(client, crds_for([kind])):
        await client.apply(
            {
                "apiVersion": "example.com/v1",
                "kind": "Greeting",
                "metadata": {"name": "one"},
                "spec": {"text": "Hello"},
            }
        )
        application = fleet.spawn("a", [str(port)], program=[sys.executable, os.fspath(example)])
        await eventually(page, "its page")
        application.send_signal(signal.SIGTERM)
        assert await application.ends() == 0
    assert (await client.get(Lease, "greetings", namespace="default")).spec.holder_identity == ""
