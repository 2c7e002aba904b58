import asyncio
import socket
import time

import pytest

from standfast import Client
from standfast.client import Unavailable
from standfast.client.http import transport
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.client.tools import Blackout, config_map, hang_up_after, hang_up_before, say_nothing, script
from tests.harness.proxy import kubeconfig_for, refusal


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(transport, "jittered", lambda pause, rng: pause / 100)


def generated():
    return ConfigMap(metadata=ObjectMeta(generate_name="child-"))


async def fail_after(request, forward):
    await forward()
    return refusal(500)


async def test_a_throttled_request_waits_as_long_as_it_is_told(client, proxy, proxied):
    script(proxy, refusal(429, headers={"Retry-After": "1"}))
    began = time.monotonic()
    await proxied.create(generated())
    assert time.monotonic() - began >= 1
    assert len(await client.list(ConfigMap)) == 1


async def test_a_wait_past_the_deadline_is_left_to_the_caller(proxy, proxied):
    script(proxy, refusal(429, headers={"Retry-After": "60"}))
    with pytest.raises(Unavailable) as caught:
        await proxied.create(config_map())
    assert (caught.value.status, caught.value.retry_after) == (429, 60)


async def test_what_is_safe_to_repeat_outlasts_a_few_failures(client, proxy, proxied):
    stored = await client.create(config_map())
    for call in (
        lambda: proxied.get(ConfigMap, "one"),
        lambda: proxied.list(ConfigMap),
        lambda: proxied.apply(config_map(text="applied")),
        lambda: proxied.patch(ConfigMap, "one", {"data": {"text": "patched"}}),
        lambda: proxied.delete(stored),
    ):
        script(proxy, refusal(500), hang_up_before, refusal(504), hang_up_after)
        await call()
    assert await client.list(ConfigMap) == []


async def test_retries_end_with_the_last_failure(proxy, proxied):
    script(proxy, *(refusal(503, message=f"failure {number}") for number in range(1, 10)))
    with pytest.raises(Unavailable, match="failure 5"):
        await proxied.get(ConfigMap, "one")


@pytest.mark.parametrize("fault", [hang_up_after, fail_after])
async def test_a_create_that_may_have_landed_is_never_sent_twice(client, proxy, proxied, fault):
    await proxied.list(ConfigMap)  # a reused connection, on which HTTP libraries like to resend
    script(proxy, fault)
    with pytest.raises(Unavailable):
        await proxied.create(generated())
    assert len(await client.list(ConfigMap)) == 1


async def test_a_json_patch_is_never_sent_twice(client, proxy, proxied):
    await client.create(ConfigMap(metadata=ObjectMeta(name="one", finalizers=["a.dev/a", "b.dev/b"])))
    script(proxy, hang_up_after)
    with pytest.raises(Unavailable):
        await proxied.patch(ConfigMap, "one", [{"op": "remove", "path": "/metadata/finalizers/0"}])
    assert (await client.get(ConfigMap, "one")).metadata.finalizers == ["b.dev/b"]


async def test_a_delete_by_name_is_never_sent_twice(client, proxy, proxied):
    await proxied.create(config_map())

    async def lose_answer_and_recreate(request, forward):
        await forward()
        await client.create(config_map(text="new"))
        await hang_up_before(request, forward)

    script(proxy, lose_answer_and_recreate)
    with pytest.raises(Unavailable):
        await proxied.delete(ConfigMap, "one")
    assert (await client.get(ConfigMap, "one")).data == {"text": "new"}


async def test_a_create_that_never_left_is_tried_again(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        config = kubeconfig_for(tmp_path / "config", f"http://127.0.0.1:{unused.getsockname()[1]}")
        async with Client(config) as client:
            with pytest.raises(Unavailable, match="is unreachable") as caught:
                await client.create(generated())
    assert caught.value.status == 0
    assert client._api.transport.answers["POST", "<error>"] == 5


async def test_no_call_waits_on_a_silent_server_past_its_deadline(proxy):
    proxy.on_request = say_nothing
    async with Client(proxy.kubeconfig, timeout=0.2) as client, asyncio.timeout(5):
        calls = [client.get(ConfigMap, "one"), client.list(ConfigMap), client.discover()]
        calls += [client.create(generated()), client.delete(ConfigMap, "one")]
        for failure in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(failure, Unavailable)
            assert "did not answer in time" in str(failure)


async def test_a_read_moves_on_from_connections_that_went_silent(proxy, proxied, monkeypatch):
    blackout = Blackout(proxy)
    await asyncio.gather(*(proxied.list(ConfigMap) for _ in range(8)))
    monkeypatch.setattr(transport, "_FIRST_READ_SILENCE", 0.2)
    blackout.begin()
    async with asyncio.timeout(5):
        assert await proxied.list(ConfigMap) == []


async def test_a_write_that_met_silence_spares_the_next_one(proxy, client, namespace):
    blackout = Blackout(proxy)
    async with Client(proxy.kubeconfig, namespace=namespace, timeout=1) as hasty:
        await asyncio.gather(*(hasty.list(ConfigMap) for _ in range(4)))
        blackout.begin()
        with pytest.raises(Unavailable):
            await hasty.create(config_map())
        await hasty.create(config_map())
