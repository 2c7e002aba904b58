import asyncio
import contextlib
import json
import time

import pytest
from aiohttp import web

from standfast import Client
from standfast.client import Forbidden
from standfast.client import follow as watch
from standfast.client.address import Collection
from standfast.client.http import stream as heartbeat
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.client.tools import Blackout, config_map, impersonating, is_list, is_watch, script
from tests.harness.proxy import kubeconfig_for, refusal


@contextlib.asynccontextmanager
async def watching(client, **options):
    """Gives `take(count)`, which returns the next changes as in "ADDED one"."""
    changes = asyncio.Queue()

    async def collect():
        async for change in client.watch(ConfigMap, **options):
            changes.put_nowait(f"{change.type} {change.object.metadata.name}")

    async def take(count):
        async with asyncio.timeout(10):
            return [await changes.get() for _ in range(count)]

    async with asyncio.TaskGroup() as tasks:
        collecting = tasks.create_task(collect())
        yield take
        collecting.cancel()


async def test_a_watch_gives_what_exists_and_then_each_change(client):
    await client.create(config_map("old", {"a": "b"}))
    async with watching(client, labels="a=b") as take:
        assert await take(1) == ["ADDED old"]
        await client.create(config_map("unselected"))
        await client.create(config_map("large", {"a": "b"}, text="x" * 900_000))
        await client.patch(ConfigMap, "old", {"data": {"a": "b"}})
        await client.delete(ConfigMap, "old")
        await client.patch(ConfigMap, "large", {"metadata": {"labels": None}})
        assert await take(4) == ["ADDED large", "MODIFIED old", "DELETED old", "DELETED large"]


async def test_a_cut_watch_resumes_with_no_gap_repeat_or_list(client, proxy, proxied):
    async def cut_once(request, event):
        if event["object"]["metadata"].get("name") == "b":
            proxy.on_event = None
            request.transport.abort()
        return event

    proxy.on_event = cut_once
    async with watching(proxied) as take:
        await client.create(config_map("a"))
        assert await take(1) == ["ADDED a"]
        await eventually(lambda: any(map(is_watch, proxy.requests)))
        await client.create(config_map("b"))
        await client.delete(ConfigMap, "b")
        await client.create(config_map("c"))
        assert await take(3) == ["ADDED b", "DELETED b", "ADDED c"]
    assert proxy.on_event is None
    assert sum(map(is_list, proxy.requests)) == 1


@pytest.mark.parametrize("in_stream", [False, True])
async def test_lost_history_is_made_up_for_by_a_list(client, proxy, proxied, in_stream):
    for name in ("deleted", "edited", "recreated", "same"):
        await client.create(config_map(name))

    async def change_and_expire(request, forward):
        await client.delete(ConfigMap, "deleted")
        await client.delete(ConfigMap, "recreated")
        await client.create(config_map("recreated"))
        await client.patch(ConfigMap, "edited", {"data": {"a": "b"}})
        expired = refusal(410, "Expired")
        event = {"type": "ERROR", "object": json.loads(expired.text)}
        return web.Response(text=json.dumps(event) + "\n") if in_stream else expired

    script(proxy, change_and_expire, when=is_watch)
    async with watching(proxied) as take:
        await take(4)
        assert sorted(await take(2)) == ["DELETED deleted", "DELETED recreated"]
        assert await take(2) == ["MODIFIED edited", "ADDED recreated"]
        await client.create(config_map("last"))
        assert await take(1) == ["ADDED last"]
    assert sum(map(is_list, proxy.requests)) == 2


async def test_watches_that_end_at_once_lead_to_slow_lists(client, proxy, proxied, caplog, monkeypatch):
    monkeypatch.setattr(watch, "jittered", lambda pause, rng: pause / 2)
    times = []

    async def end_at_once(request, forward):
        if not is_watch(request):
            return await forward()
        times.append(time.monotonic())
        return web.Response()

    proxy.on_request = end_at_once
    async with watching(proxied) as take:
        await eventually(lambda: len(times) >= 3)
        await client.create(config_map())
        assert await take(1) == ["ADDED one"]
        await eventually(lambda: len(times) >= 4)
    assert times[3] - times[0] > 0.55  # pauses of 0.2 and 0.4 s
    assert "ends each watch at once" in caplog.text


async def test_a_watch_that_went_silent_is_replaced(client, proxy, proxied, monkeypatch):
    monkeypatch.setattr(heartbeat, "_PERIOD", 0.2)
    monkeypatch.setattr(heartbeat, "_LEAST_PATIENCE", 0.5)
    blackout = Blackout(proxy)
    await client.create(config_map("deleted"))
    await asyncio.gather(*(proxied.list(ConfigMap) for _ in range(30)))  # idle connections, to die as well
    async with watching(proxied) as take:
        await client.create(config_map("edited"))
        await take(2)
        await eventually(lambda: any(each.path == "/livez" and each.status for each in proxy.exchanges))
        blackout.begin()
        await client.patch(ConfigMap, "edited", {"data": {"a": "b"}})
        await client.delete(ConfigMap, "deleted")
        assert await take(2) == ["MODIFIED edited", "DELETED deleted"]


def test_silence_is_noticed_in_time_and_costs_at_most_one_watch_a_minute():
    assert heartbeat._PERIOD + heartbeat._LEAST_PATIENCE + watch._PROBATION <= 15
    assert 60 <= watch._SILENCE <= 70 < watch._AGE


async def test_a_quiet_watch_is_renewed_without_a_list(proxy, proxied, monkeypatch):
    monkeypatch.setattr(watch, "_SILENCE", 0.2)
    async with watching(proxied):
        await eventually(lambda: sum(map(is_watch, proxy.requests)) >= 2, timeout=5)
    assert sum(map(is_list, proxy.requests)) == 1


async def test_a_watch_carries_on_with_a_replaced_token(client, namespace, plane, tmp_path):
    version = (await client.create(config_map())).metadata.resource_version
    await client.delete(ConfigMap, "one")
    token = tmp_path / "token"
    token.write_text("revoked-token")
    config = kubeconfig_for(tmp_path / "config", plane.server, {"tokenFile": str(token)}, plane.ca_file)
    async with Client(config) as rotating:
        transport = rotating._api.transport
        await transport.config.authenticator.current()
        token.write_text(plane.token)
        # Below Client.watch, whose first list would renew the token.
        stream = await rotating._api.watch(Collection(kind_of(ConfigMap), namespace), version, 60)
        with contextlib.closing(stream):
            assert json.loads(await anext(stream.lines()))["type"] == "DELETED"
    assert transport.answers == {("GET", "401"): 1, ("GET", "200"): 1}


async def test_a_watch_outlasts_an_outage_and_reports_it_once(client, proxy, proxied, caplog):
    await client.create(config_map())

    async def delete_and_fail(request, forward):
        await client.delete(ConfigMap, "one")
        return refusal(503)

    script(proxy, delete_and_fail, refusal(503), when=is_watch)
    async with watching(proxied) as take:
        assert await take(2) == ["ADDED one", "DELETED one"]
    assert caplog.text.count("Retrying.") == 1


async def test_a_watch_raises_what_no_retry_can_mend(plane, tmp_path):
    async with Client(impersonating(plane, tmp_path, "nobody")) as client, asyncio.timeout(10):
        with pytest.raises(Forbidden):
            await anext(client.watch(ConfigMap))
