"""How a pass ends, and when the next one comes."""

import asyncio
import base64
import contextlib
import itertools
import threading
import time
import uuid

import pytest

from standfast import Resource, Stalled, Waiting
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Namespace, Secret
from tests.harness.in_process import settled
from tests.harness.widgets import ClusterWidget, Widget, WidgetSpec, ready_of, widget
from tests.reconcile.steps import barrier, edit, events, until


@pytest.mark.parametrize("outcome", [Waiting, Stalled])
async def test_waiting_and_stalled_are_not_retried(client, run, operator, outcome):
    passes = []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        passes.append(obj.metadata.name)
        if obj.spec.text == "fail":
            raise RuntimeError
        if not obj.spec.text:
            raise outcome("no text", "Give it some.")

    async with run(operator):
        await client.create(widget())
        ready = ready_of(await settled(client, reason="NoText"))
        await client.create(widget("retried", text="fail"))
        await until(lambda: passes.count("retried") >= 3)
        assert (ready.status, ready.message, passes.count("one")) == ("False", "Give it some.", 1)
        assert ready_of(await edit(client, text="some")).status == "True"


@pytest.mark.parametrize("way", ["requeue", "after", "resync"])
async def test_another_pass_comes_with_no_change(client, run, operator, way):
    times = []

    @operator.reconcile(Widget, resync=0.2 if way == "resync" else 60)
    async def handle(obj, ctx):
        times.append(time.monotonic())
        ctx.requeue(after=0.1 if way == "requeue" else 3600)
        raise Waiting("Later", after=0.1) if way == "after" else Stalled("Stuck")

    await client.create(widget())
    async with run(operator):
        await until(lambda: len(times) >= 3)
    assert times[2] - times[0] > 0.15


async def test_an_exception_is_retried_with_backoff(client, run, operator, writes):
    times = []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        times.append(time.monotonic())
        if len(times) < 5:
            raise KeyError("port")

    await client.create(widget())
    async with run(operator):
        await settled(client)
    pauses = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(pause > least for pause, least in zip(pauses, [0.04, 0.09, 0.19, 0.39], strict=True))
    assert len(await writes.take()) == 2  # the same failure is written once


async def raising(error):
    raise error


async def in_a_task_group(error):
    async with asyncio.TaskGroup() as group:
        group.create_task(raising(error))


@pytest.mark.parametrize(
    ("fail", "error", "reason", "message"),
    [
        (raising, KeyError("port"), "Error", "KeyError: 'port'"),
        (raising, SystemExit(3), "Error", "SystemExit: 3"),
        (raising, TimeoutError(), "Error", "TimeoutError"),
        (raising, asyncio.CancelledError(), "Error", "CancelledError"),
        (raising, Stalled(ValueError("no port")), "NoPort", ""),
        (raising, Stalled("Long", "é" * 40_000), "Long", "é" * 16_382 + "..."),
        (in_a_task_group, KeyError("port"), "Error", "KeyError: 'port'"),
        (in_a_task_group, Waiting("Later"), "Later", ""),
    ],
    ids=lambda value: ascii(getattr(value, "__name__", value))[:20],
)
async def test_any_failure_shows_in_ready(client, run, operator, fail, error, reason, message):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await fail(error)

    await client.create(widget())
    async with run(operator):
        assert ready_of(await settled(client, reason=reason, timeout=5)).message == message


async def test_a_task_whose_task_group_fails_is_started_again(run, operator):
    starts = []

    @operator.task
    async def job():
        starts.append(1)
        await in_a_task_group(KeyError())

    async with run(operator):
        await until(lambda: len(starts) > 1)


async def test_a_task_is_not_started_again_beside_its_own_thread(run, operator):
    release, starts, other_starts = threading.Event(), [], []

    @operator.task
    async def abandons_a_thread():
        starts.append(1)
        if len(starts) == 1:
            await asyncio.wait_for(asyncio.to_thread(release.wait, 20), 0.05)

    @operator.task
    async def fails_beside_it():
        other_starts.append(1)
        raise KeyError

    async with run(operator):
        try:
            await until(lambda: len(other_starts) >= 3)  # so the first pause is long over
            assert len(starts) == 1
        finally:
            release.set()
        await until(lambda: len(starts) == 2)


async def test_a_pass_that_runs_out_of_time_keeps_its_status_and_is_retried(client, run, operator):
    passes = []

    @operator.reconcile(Widget, timeout=0.05)
    async def handle(obj, ctx):
        passes.append(obj)
        obj.status.length = 7
        await asyncio.Future()

    await client.create(widget())
    async with run(operator):
        assert (await settled(client, reason="Timeout")).status.length == 7
        await until(lambda: len(passes) > 1)


@pytest.mark.parametrize("through_context", [True, False])
async def test_a_live_thread_holds_back_its_own_object_only(client, run, operator, through_context):
    release, passes = threading.Event(), []

    @operator.reconcile(Widget, timeout=0.1, workers=1)
    async def handle(obj, ctx):
        passes.append(obj.metadata.name)
        if obj.spec.text == "block":
            await (ctx.blocking if through_context else asyncio.to_thread)(release.wait, 20)

    await client.create(widget(text="block"))
    async with run(operator):
        try:
            await settled(client, reason="Timeout")
            await client.patch(Widget, "one", {"spec": {"text": ""}})
            await barrier(client)
            assert passes.count("one") == 1
        finally:
            release.set()
        await settled(client)


async def test_workers_limits_the_passes_at_once(client, run, operator):
    release, running = asyncio.Event(), []

    @operator.reconcile(Widget, workers=3)
    async def handle(obj, ctx):
        running.append(obj)
        await release.wait()

    for name in "abcde":
        await client.create(widget(name))
    async with run(operator):
        await until(lambda: len(running) >= 3)
        await client.list(Widget)
        assert len(running) == 3
        release.set()
        await until(lambda: len(running) == 5)


@pytest.mark.parametrize("way", ["get", "create_once"])
async def test_a_secrets_data_reaches_no_condition_or_event(client, run, operator, way):
    @operator.reconcile(Widget, reads=[Secret])
    async def handle(obj, ctx):
        if way == "get":
            password = ctx.get(Secret, "one").data["password"].decode()
        else:
            secret = await ctx.create_once({"apiVersion": "v1", "kind": "Secret"})
            password = base64.b64decode(secret["data"]["password"]).decode()
        ctx.event(password, f"Trying {password}.")
        ctx.condition("Connected", False, message=password)
        raise ValueError(f"cannot log in with {password!r}")

    password = f"Password{uuid.uuid4().hex}"
    await client.create(Secret(metadata=ObjectMeta(name="one")))
    await client.patch(Unread, "one", {"data": {"password": password.encode()}})
    await client.create(widget())
    async with run(operator):
        obj = await settled(client, reason="Error")
        posted = await events(client)
    assert "cannot log in" in ready_of(obj).message
    assert password not in f"{obj} {posted}"


class Unread(Resource, group="", version="v1", kind="Secret"):
    """A Secret whose data this process does not take note of."""


async def test_handlers_that_swallow_their_timeout_hold_back_only_themselves(client, run, operator, caplog):
    release, passes = asyncio.Event(), []

    @operator.reconcile(Widget, timeout=0.05, workers=2)
    async def handle(obj, ctx):
        passes.append(obj.metadata.name)
        while obj.spec.text and not release.is_set():
            with contextlib.suppress(BaseException):
                await release.wait()

    async with run(operator):
        try:
            for name in "ab":
                await client.create(widget(name, text="stubborn"))
            for name in "ab":
                await settled(client, name, "Timeout", timeout=10)
            await barrier(client)
            assert (passes.count("a"), passes.count("b")) == (1, 1)
            assert {each.subject["name"] for each in caplog.records if "runs on" in each.message} == {
                "a",
                "b",
            }
        finally:
            release.set()
        await settled(client, "a")


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt()], ids=repr)
@pytest.mark.parametrize("way", ["gather", "group"])
async def test_an_exit_in_a_task_of_the_handler_fails_only_its_pass(client, run, operator, way, error):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await (asyncio.gather(raising(error)) if way == "gather" else in_a_task_group(error))

    await client.create(widget())
    async with run(operator):
        assert type(error).__name__ in ready_of(await settled(client, reason="Error")).message


async def test_a_secret_that_is_a_common_word_changes_no_decision(client, namespace, run, operator):
    tenant = f"{namespace}-tenant"

    @operator.reconcile(ClusterWidget, reads=[Secret], labels={"test": namespace})
    async def handle(obj, ctx):
        ctx.get(Secret, "login", namespace=namespace)
        settings = ConfigMap(metadata=ObjectMeta(name="settings", namespace=tenant))
        await ctx.apply_all([Namespace(metadata=ObjectMeta(name=tenant)), settings])
        raise Waiting("DatabaseMissing", f"No server answers {tenant}.")

    login = Secret(metadata=ObjectMeta(name="login"), string_data={"user": tenant, "role": "Database"})
    await client.create(login)
    metadata = ObjectMeta(name=namespace, labels={"test": namespace})
    owner = await client.create(ClusterWidget(metadata=metadata, spec=WidgetSpec()))
    async with run(operator):
        ready = ready_of(await settled(client, namespace, "DatabaseMissing", ClusterWidget, timeout=10))
    await client.delete(owner)
    assert ready.message == "No server answers [redacted]."
    assert await client.get(ConfigMap, "settings", namespace=tenant)
