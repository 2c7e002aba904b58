"""What a replica under test can reach, and what its proxy keeps track of."""

import asyncio
import contextlib
import types

import aiohttp
from aiohttp import web

from standfast.testing import FaultProxy
from standfast.testing.drills.replica import Replica
from standfast.testing.replica import eventually


async def test_a_program_that_ignores_kubeconfig_still_gets_the_proxy(tmp_path, monkeypatch):
    (tmp_path / "user" / ".kube").mkdir(parents=True)
    for name, text in (("user/.kube/config", "production"), ("user/tool", " kept"), ("proxied", "proxy")):
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    inputs = types.SimpleNamespace(namespace="default")
    proxy = types.SimpleNamespace(kubeconfig=tmp_path / "proxied")
    replica = Replica("replica-1", inputs, proxy, tmp_path, ["sh", "-c", "cat ~/.kube/config ~/tool"], "")
    await eventually(lambda: replica.process.poll() is not None)
    assert replica.log_tail == "proxy kept"


async def test_a_write_is_followed_to_its_end_though_its_sender_hangs_up(tmp_path):
    arrived, hung_up = asyncio.Event(), asyncio.Event()

    class SlowServer(FaultProxy):
        async def _forward(self, request, exchange):
            arrived.set()
            await hung_up.wait()
            exchange.status = 201
            return web.Response()

    async with SlowServer(types.SimpleNamespace(ca_file=None), tmp_path) as proxy:
        url = f"https://127.0.0.1:{proxy._runner.addresses[0][1]}/api/v1/namespaces/default/configmaps"
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {proxy._token}"}) as session:
            sending = asyncio.ensure_future(session.post(url, ssl=False))
            await arrived.wait()
            sending.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await sending
        await eventually(lambda: not proxy._open)
        hung_up.set()
    assert [each.status for each in proxy.exchanges] == [201]
