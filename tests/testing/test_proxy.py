"""With no fault to inject, the proxy passes requests and answers on as they are."""

import asyncio
import base64
import json
import ssl
import time
from types import SimpleNamespace

import aiohttp
import pytest
import yaml
from aiohttp import web
from yarl import URL

from standfast.client.config.tls import KeyPair, Pem, present
from standfast.support.certificates import Authority
from standfast.testing import FaultProxy

UNASKED = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")


async def through(proxy, method, path, headers=(), body=None):
    config = yaml.safe_load(proxy.kubeconfig.read_text())
    url = URL(config["clusters"][0]["cluster"]["server"] + path, encoded=True)
    headers = [("Authorization", f"Bearer {config['users'][0]['user']['token']}"), *headers]
    async with aiohttp.ClientSession(skip_auto_headers=UNASKED, auto_decompress=False) as session:
        answer = await session.request(
            method, url, headers=headers, data=body, ssl=False, allow_redirects=False
        )
        return answer, await answer.read()


async def test_a_create_needs_no_content_type(proxy, client, namespace):
    body = json.dumps({"metadata": {"name": "a"}, "unknown": 1, "other": 2}).encode()
    answer, _ = await through(proxy, "POST", f"/api/v1/namespaces/{namespace}/configmaps", body=body)
    assert (answer.status, len(answer.headers.getall("Warning"))) == (201, 2)
    assert proxy.exchanges[-1].name == "a"


async def test_a_large_answer_stays_compressed_unless_a_hook_may_read_it(proxy, client, namespace):
    async def look(request, forward):
        response = await forward()
        assert json.loads(response.body)["data"]
        return response

    path, packed = f"/api/v1/namespaces/{namespace}/configmaps", [("Accept-Encoding", "gzip")]
    body = json.dumps({"metadata": {"name": "a"}, "data": {"a": "a" * 200_000}}).encode()
    answer, _ = await through(proxy, "POST", path, packed, body)
    assert (answer.headers["Content-Encoding"], proxy.exchanges[-1].name) == ("gzip", "a")
    proxy.on_request = look
    answer, content = await through(proxy, "GET", f"{path}/a", packed)
    assert json.loads(content)["data"] and "Content-Encoding" not in answer.headers


async def test_headers_url_and_body_arrive_unchanged(tmp_path):
    seen = []

    async def redirect(request):
        seen.append((request.raw_path, [*request.headers.items()], await request.read()))
        return web.Response(
            status=307, headers=[("Location", "/b"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
        )

    authority, tls = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    chain, key = (each.decode() for each in authority.issue_for_loopback_server())
    present(tls, KeyPair(Pem("certificate"), Pem("key")), chain, key)
    (tmp_path / "ca").write_bytes(authority.certificate)
    runner = web.ServerRunner(web.Server(redirect))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    plane = SimpleNamespace(
        server=f"https://127.0.0.1:{runner.addresses[0][1]}", ca_file=tmp_path / "ca", token="t"
    )
    path, given = "/a%2fb/%7e?x=a%3Db+c&x=%2C", [("Impersonate-Group", "a"), ("Impersonate-Group", "b")]
    async with FaultProxy(plane, tmp_path) as proxy:
        answer, _ = await through(proxy, "POST", path, given, b"text")
    await runner.cleanup()
    [(arrived, headers, body)] = seen
    ours = ("Host", "Authorization", "Content-Length")
    assert (arrived, [each for each in headers if each[0] not in ours], body) == (path, given, b"text")
    assert (answer.status, answer.headers.getall("Set-Cookie")) == (307, ["a=1", "b=2"])


@pytest.mark.parametrize("stalled_turn", range(10))
async def test_it_ends_quietly_on_a_machine_that_stalls(plane, tmp_path, caplog, stalled_turn):
    def stall(turns):
        asyncio.get_running_loop().call_soon(stall, turns - 1) if turns else time.sleep(0.06)

    async with FaultProxy(plane, tmp_path) as proxy:
        config = yaml.safe_load(proxy.kubeconfig.read_text())
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(
            cadata=base64.b64decode(cluster["certificate-authority-data"]).decode()
        )
        _, writer = await asyncio.open_connection("127.0.0.1", URL(cluster["server"]).port, ssl=tls)
        await through(proxy, "GET", "/version")
        # The last words of a replica that is killed.
        proxy.cut_off()
        writer.write(f"GET /version HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
        asyncio.get_running_loop().call_later(0.02, writer.transport.abort)
        for _ in range(2):  # so it is read, and its handler has yet to start
            await asyncio.sleep(0)
        asyncio.get_running_loop().call_later(0.02, stall, stalled_turn)
    assert [each.getMessage() for each in caplog.records] == []
