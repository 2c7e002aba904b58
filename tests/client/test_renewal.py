"""How one watch request gives way to the next."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from standfast.client import follow as watch
from standfast.client.http import stream as heartbeat
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.testing.replica import eventually
from tests.client.test_watch import watching
from tests.client.tools import config_map, is_list, is_watch, say_nothing, script
from tests.harness.proxy import refusal


def watches(proxy):
    return sum(map(is_watch, proxy.requests))


def error_event(code, **details):
    status = json.loads(refusal(code).text) | {"details": details}
    return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")


async def test_an_idle_kind_costs_heartbeats_and_no_watch(proxy, proxied, monkeypatch):
    monkeypatch.setattr(heartbeat, "_PERIOD", 0.01)
    async with watching(proxied):
        await eventually(lambda: sum(each.path == "/livez" for each in proxy.requests) > 20)
        beats = {each.transport for each in proxy.requests if each.path == "/livez"}
    (only,) = filter(is_watch, proxy.requests)
    assert int(only.query["timeoutSeconds"]) >= 600
    assert len(beats) == 1


FAILURES = {
    "queued": lambda: say_nothing,
    "refused": lambda: refusal(429),
    "broken": lambda: refusal(503),
    "ended at once": web.Response,
    "ended with an error": lambda: error_event(500),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_watch_stays_while_its_successor_does_not_work(client, proxy, proxied, monkeypatch, failure):
    monkeypatch.setattr(watch, "_AGE", 0.1)
    monkeypatch.setattr(watch, "jittered", lambda pause, rng: pause / 20)
    script(proxy, lambda _, forward: forward(), *(FAILURES[failure]() for _ in range(99)), when=is_watch)
    async with watching(proxied) as take:
        await eventually(lambda: watches(proxy) > (1 if failure == "queued" else 2))
        await client.create(config_map())
        assert await take(1) == ["ADDED one"]
    assert sum(map(is_list, proxy.requests)) == 1


async def test_changes_come_once_and_in_order_while_watches_overlap(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(watch, "_AGE", 0.01)
    made = []

    async def change_meanwhile(request, forward):
        if is_watch(request) and len(made) < 20:
            made.append(f"map-{len(made)}")
            await client.delete(await client.create(config_map(made[-1])))
        return await forward()

    proxy.on_request = change_meanwhile
    async with watching(proxied) as take:
        changes = await take(20) + await take(20)
    assert changes == [f"{change} {name}" for name in made for change in ("ADDED", "DELETED")]


async def test_one_dead_watch_is_replaced_though_the_heartbeat_lives(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(watch, "_SILENCE", 0.5)
    async with watching(proxied) as take:
        await eventually(lambda: watches(proxy))
        proxy.silence_watches()
        await client.create(config_map())
        assert await take(1) == ["ADDED one"]


@pytest.mark.parametrize("refused", ["watch", "stream", "list", "successor"])
async def test_retry_after_is_waited_out(proxy, proxied, monkeypatch, refused):
    times = []
    busy = (
        error_event(429, retryAfterSeconds=2)
        if refused == "stream"
        else refusal(429, headers={"Retry-After": "2"})
    )
    object.__setattr__(proxied._api, "attempts", 1)  # as when the pause would outlast the list's deadline
    monkeypatch.setattr(watch, "_AGE", 0.05 if refused == "successor" else 600)

    async def refuse(request, forward):
        times.append(clock.now())
        if refused == "successor":  # and the one that it was to replace breaks meanwhile
            asyncio.get_running_loop().call_later(0.5, next(filter(is_watch, proxy.requests)).transport.abort)
        return busy

    async def note(request, forward):
        times.append(clock.now())
        return await forward()

    before = [lambda _, forward: forward()] if refused == "successor" else []
    script(proxy, *before, refuse, note, when=is_list if refused == "list" else is_watch)
    async with watching(proxied):
        await eventually(lambda: len(times) == 2)
    assert times[1] - times[0] >= 1.99


async def test_a_watch_can_be_closed_after_it_has_failed_unread(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(watch, "_AGE", 0.05)
    is_unread = asyncio.Event()

    async def expire(request, forward):
        await is_unread.wait()
        return refusal(410)

    script(proxy, lambda _, forward: forward(), expire, when=is_watch)
    async with contextlib.aclosing(proxied.watch(ConfigMap)) as changes:
        first = asyncio.create_task(anext(changes))
        await eventually(lambda: watches(proxy))
        await client.create(config_map())
        await first
        is_unread.set()
        await eventually(lambda: proxied._api.transport.answers["GET", "410"])
