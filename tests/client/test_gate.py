import asyncio

import pytest

from standfast import Client
from standfast.client import ApiError, Unavailable
from standfast.client.http.pool import ConnectionGroup
from standfast.client.http.request import ambient_gate
from standfast.kinds.core_v1 import ConfigMap
from standfast.leadership.fence import Fence, LeadershipLost
from standfast.testing.replica import eventually
from tests.client.tools import config_map, hang_up_after, hang_up_before, say_nothing, script
from tests.harness.proxy import refusal


class Shut(Exception):
    pass


class Gate:
    """Records "begin" for each write, and then its doubt."""

    def __init__(self):
        self.is_open = True
        self.calls = []

    def check(self):
        if not self.is_open:
            raise Shut

    def begin_write(self):
        self.check()
        self.calls.append("begin")

    def end_write(self, doubt):
        self.calls.append(doubt)

    def run(self, write):
        async def gated():
            ambient_gate.set(self)
            return await write

        return asyncio.create_task(gated())


@pytest.fixture
def gate():
    return Gate()


def writes_of(proxy):
    return [request.method for request in proxy.requests if request.method != "GET"]


async def test_a_shut_gate_stops_every_write_and_no_read(client, proxy, proxied, gate):
    stored = await client.create(config_map())
    gate.is_open = False
    for write in (
        proxied.create(config_map("two")),
        proxied.apply(stored),
        proxied.replace(stored),
        proxied.patch(ConfigMap, "one", {}),
        proxied.delete(stored),
    ):
        with pytest.raises(Shut):
            await gate.run(write)
    assert await gate.run(proxied.get(ConfigMap, "one")) == stored
    assert writes_of(proxy) == gate.calls == []


async def test_the_gate_is_asked_after_the_connection_is_there(client, proxy, proxied, gate, monkeypatch):
    await client.create(config_map())
    connect = ConnectionGroup.take

    async def connect_slowly(*arguments, **options):
        connection = await connect(*arguments, **options)
        gate.is_open = False
        return connection

    monkeypatch.setattr(ConnectionGroup, "take", connect_slowly)
    for write in (proxied.create(config_map("two")), proxied.delete(ConfigMap, "one")):
        gate.is_open = True
        with pytest.raises(Shut):
            await gate.run(write)
    assert len(await proxied.list(ConfigMap)) == 1
    assert writes_of(proxy) == gate.calls == []


@pytest.mark.parametrize(("hangs_up", "doubt"), [(False, 0), (True, 30)])
async def test_the_gate_is_asked_again_before_each_retry(client, proxy, proxied, gate, hangs_up, doubt):
    stored = await client.create(config_map())

    async def shut_and_fail(request, forward):
        gate.is_open = False
        return await hang_up_before(request, forward) if hangs_up else refusal(429)

    script(proxy, shut_and_fail, when=lambda request: request.method == "PUT")
    with pytest.raises(Shut):
        await gate.run(proxied.replace(stored))
    assert writes_of(proxy) == ["PUT"]
    assert gate.calls == ["begin", doubt]


@pytest.mark.parametrize(
    ("code", "message", "doubt"),
    [
        (409, "exists", 0),
        (500, "Internal error occurred: failed calling webhook: context deadline exceeded", 0),
        (500, "etcdserver: request timed out", 30),
        (500, "rpc error: code = Unavailable desc = error reading from server: EOF", 30),
        (502, "bad gateway", 30),
        (504, "Timeout: request did not complete within the allotted timeout", 30),
    ],
)
async def test_a_refusal_leaves_doubt_only_if_the_write_can_still_land(
    proxy, proxied, gate, code, message, doubt
):
    script(proxy, refusal(code, message=message))
    with pytest.raises(ApiError):
        await gate.run(proxied.create(config_map()))
    assert gate.calls == ["begin", doubt]


async def test_each_attempt_is_begun_and_ended(client, proxy, proxied, gate):
    stored = await client.create(config_map())
    script(proxy, hang_up_before, refusal(429), hang_up_after)
    await gate.run(proxied.delete(stored))
    assert gate.calls == ["begin", 30, "begin", 0, "begin", 30, "begin", 0]
    assert len(writes_of(proxy)) == 4


async def test_doubt_lasts_as_long_as_the_server_was_told_to_try(proxy, gate):
    proxy.on_request = say_nothing
    async with Client(proxy.kubeconfig, timeout=0.5) as client:
        with pytest.raises(Unavailable):
            await gate.run(client.create(config_map()))
    assert gate.calls == ["begin", 0.5]
    assert proxy.requests[0].query["timeout"] == "500ms"


@pytest.mark.parametrize(("outcome", "doubt"), [("lands", 0), ("is throttled", 0), ("is cut", 30)])
async def test_a_cancelled_write_in_flight_is_awaited_and_not_retried(
    client, proxy, proxied, gate, outcome, doubt
):
    stored = await client.create(config_map())

    async def cancel_meanwhile(request, forward):
        write.cancel()
        await client.get(ConfigMap, "one")  # a round trip, for the cancellation to take effect in
        assert not write.done()
        if outcome == "is cut":
            await hang_up_before(request, forward)
        return await forward() if outcome == "lands" else refusal(429)

    script(proxy, cancel_meanwhile)
    write = gate.run(proxied.delete(stored))
    await asyncio.wait([write])
    assert write.cancelled()
    assert gate.calls == ["begin", doubt]
    assert len(await client.list(ConfigMap)) == (0 if outcome == "lands" else 1)


async def test_a_cancelled_write_is_not_awaited_once_the_gate_has_shut(proxy, proxied, gate):
    proxy.on_request = say_nothing
    write = gate.run(proxied.create(config_map()))
    await eventually(lambda: proxy.requests)
    gate.is_open = False
    write.cancel()
    await asyncio.wait([write], timeout=5)
    assert write.cancelled()
    assert gate.calls == ["begin", 30]


async def test_a_write_cancelled_between_attempts_ends_at_once(proxy, proxied, gate):
    script(proxy, refusal(429, headers={"Retry-After": "20"}))
    write = gate.run(proxied.create(config_map()))
    await eventually(lambda: len(gate.calls) == 2)
    write.cancel()
    await asyncio.wait([write], timeout=5)
    assert write.cancelled()
    assert gate.calls == ["begin", 0]


@pytest.mark.parametrize("is_gated", [True, False])
@pytest.mark.parametrize("has_connection", [True, False])
@pytest.mark.parametrize("turns_before_the_close", [0, 1])
async def test_a_write_begun_as_the_client_closes_is_refused(
    proxy, proxied, gate, is_gated, has_connection, turns_before_the_close
):
    if has_connection:
        await proxied.list(ConfigMap)
    if turns_before_the_close and has_connection and not is_gated:
        await proxied.close()  # or it would have left before the close
    writing = (gate.run if is_gated else asyncio.create_task)(proxied.create(config_map()))
    for _ in range(turns_before_the_close):
        await asyncio.sleep(0)
    await proxied.close()
    with pytest.raises(Unavailable, match="closed"):
        await writing
    assert await proxied.list(ConfigMap) == []
    assert not gate.calls


@pytest.mark.parametrize("turns_before_the_close", [0, 1])
async def test_a_write_begun_as_the_fence_closes_is_refused(proxied, turns_before_the_close):
    await proxied.list(ConfigMap)
    fence = Fence()
    writing = Gate.run(fence, proxied.create(config_map()))
    for _ in range(turns_before_the_close):
        await asyncio.sleep(0)
    fence.close()
    with pytest.raises(LeadershipLost):
        await writing
    assert fence.is_settled
    assert await proxied.list(ConfigMap) == []


async def test_a_close_wakes_a_write_that_is_backing_off(proxy, proxied, gate):
    script(proxy, refusal(429, headers={"Retry-After": "25"}))
    writing = gate.run(proxied.create(config_map()))
    await eventually(lambda: gate.calls == ["begin", 0.0])
    await proxied.close()
    with pytest.raises(Unavailable, match="closed"):
        await asyncio.wait_for(writing, 10)
    assert len(proxy.requests) == 1
