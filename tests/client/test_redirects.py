"""A gateway that sends requests on to the real API server, and `disable-compression`."""

import asyncio
import contextlib
import json

import pytest
import yaml
from aiohttp import web

from standfast import Client
from standfast.client import Forbidden, Unavailable
from standfast.kinds.core_v1 import ConfigMap
from tests.client.test_gate import Gate, Shut
from tests.client.tools import config_map, names, script
from tests.config.certificates import Issued
from tests.harness.proxy import kubeconfig_for


def redirect(status, location):
    return web.Response(status=status, headers={"Location": location})


@pytest.fixture
async def gateway(plane, client, namespace, tmp_path):
    """`await gateway(answer)` gives a client of a server on another port, with the plane's token."""
    root = Issued("root")
    authorities = tmp_path / "both.crt"
    authorities.write_bytes(root.certificate + plane.ca_file.read_bytes())
    tls = Issued("gateway", root, hosts=["127.0.0.1", "localhost"]).server_context(tmp_path)

    async def start(answer):
        async def handle(request):
            return answer(request)

        runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.05)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        server = f"https://127.0.0.1:{runner.addresses[0][1]}"
        config = kubeconfig_for(tmp_path / "gateway", server, {"token": plane.token}, authorities)
        return await stack.enter_async_context(Client(config, namespace=namespace))

    async with contextlib.AsyncExitStack() as stack:
        yield start


@pytest.mark.parametrize("status", [307, 308])
async def test_writes_reads_and_watches_follow_to_another_port(gateway, plane, client, status):
    ours = await gateway(lambda request: redirect(status, plane.server + request.raw_path))
    await ours.create(config_map(text="sent twice"))
    async with contextlib.aclosing(ours.watch(ConfigMap)) as changes, asyncio.timeout(20):
        assert (await anext(changes)).object.data == {"text": "sent twice"}
        await ours.delete(ConfigMap, "one")
        assert (await anext(changes)).type == "DELETED"


@pytest.mark.parametrize("status", [301, 302, 303])
async def test_a_redirect_that_drops_the_body_serves_reads_and_never_passes_for_a_write(
    gateway, plane, client, status
):
    await client.create(config_map())
    ours = await gateway(lambda request: redirect(status, plane.server + request.raw_path))
    assert names(await ours.list(ConfigMap)) == ["one"]
    with pytest.raises(Unavailable, match=f"redirects to {plane.server} with HTTP {status}"):
        await ours.apply(config_map(text="new"))


async def test_each_hop_of_a_write_passes_the_gate(client, proxy, proxied):
    gate = Gate()
    script(proxy, redirect(307, "configmaps"))
    await gate.run(proxied.create(config_map("first")))
    assert gate.calls == ["begin", 0.0, "begin", 0.0]

    async def shut_and_redirect(request, forward):
        gate.is_open = False
        return redirect(307, request.raw_path)

    script(proxy, shut_and_redirect)
    with pytest.raises(Shut):
        await gate.run(proxied.create(config_map("second")))
    assert names(await client.list(ConfigMap)) == ["first"]


async def test_another_host_gets_no_token_and_the_error_says_so(gateway):
    tokens = {}

    def answer(request):
        tokens[request.url.host] = "Authorization" in request.headers
        if request.url.host == "localhost":
            return web.Response(status=401)
        return redirect(307, str(request.url.with_host("localhost")))

    with pytest.raises(Forbidden, match=r"redirects to https://localhost:\d+, which wants credentials"):
        await (await gateway(answer)).list(ConfigMap)
    assert tokens == {"127.0.0.1": True, "localhost": False}


@pytest.mark.parametrize(
    ("leads_to", "said", "requests"),
    [
        (lambda url: url, "10 times in a row", 10),
        (lambda url: url.with_scheme("http"), "which is not HTTPS", 1),
        (lambda url: "https://[", "no address", 1),
    ],
)
async def test_a_redirect_that_leads_nowhere_is_explained(gateway, leads_to, said, requests):
    seen = []
    ours = await gateway(lambda request: seen.append(request) or redirect(307, str(leads_to(request.url))))
    with pytest.raises(Unavailable, match=said):
        await ours.list(ConfigMap)
    assert len(seen) == requests


@pytest.mark.parametrize(("is_disabled", "accepted"), [(False, "gzip"), (True, None)])
async def test_disable_compression(proxy, is_disabled, accepted, tmp_path):
    config = yaml.safe_load(proxy.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["disable-compression"] = is_disabled
    (tmp_path / "config").write_text(json.dumps(config))
    async with Client(tmp_path / "config") as client:
        await client.list(ConfigMap)
    assert proxy.requests[0].headers.get("Accept-Encoding") == accepted
