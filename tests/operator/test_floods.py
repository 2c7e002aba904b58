"""Clients that never finish their requests, on each kind of port that is served."""

import asyncio
import contextlib
import resource
import runpy
import signal
import socket
import ssl
import sys

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from standfast.operator.ports import port
from standfast.operator.ports.app import AppPort
from standfast.operator.probes import listen
from standfast.support.certificates import Authority
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually

LIMITED = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "sh", sys.executable, "-m", "standfast"]
HALF_A_HEAD = b"GET /livez HTTP/1.1\r\nHost: a\r\n"
HALF_A_BODY = b"POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\n{"
HALF_A_HANDSHAKE = b"\x16\x03\x01\x02\x00\x01"
HOOKED = """
from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap

operator = Operator("widgets")

@operator.validate(ConfigMap)
async def check(config_map):
    pass
"""


@pytest.fixture
def flood():
    """`flood(port, text)` opens 1,100 connections, and sends that much on each."""
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(before[0], 4096), before[1]))
    with contextlib.ExitStack() as connections:

        def flood(port, text, count=1100, tls=None):
            for _ in range(count):
                connection = socket.create_connection(("127.0.0.1", port), timeout=30)
                connections.enter_context(tls.wrap_socket(connection) if tls else connection).sendall(text)

        yield flood
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


async def stops_quietly(replica):
    replica.send_signal(signal.SIGTERM)
    assert await replica.ends() == 0
    assert 1 <= len(replica.logged("has its limit of")) <= 3
    assert "Traceback" not in replica.output and len(replica.output) < 5000


@pytest.mark.parametrize("command", ["run", "exec", "node"])
async def test_probes_are_answered_in_a_flood(fleet, flood, command):
    if command == "run":
        replica = fleet.start("a", program=LIMITED)
    elif command == "exec":
        flags = ["--name=widgets", *fleet.lock_flags, "--listen=127.0.0.1:0"]
        replica = fleet.spawn("a", ["exec", *flags, "--", "sleep", "100"], program=LIMITED)
    else:
        (pods := fleet.folder / "pods").mkdir()
        flags = ["--pods", pods, "--state", fleet.folder / "state", "--no-logind"]
        replica = fleet.spawn("a", ["node", *flags], program=LIMITED)
    await replica.becomes_ready()
    number = URL((await replica.logs("Probes and metrics are on"))["listen"]).port
    flood(number, b"\0garbage\r\n\r\n", 20)
    flood(number, HALF_A_HEAD)
    for path in ("/livez", "/readyz", "/metrics"):
        assert (await replica.fetch(path))[0] == 200
    await stops_quietly(replica)


async def test_a_webhook_is_answered_in_a_flood(fleet, flood):
    chain, key = Authority().issue_for_loopback_server()
    for name, content in {"tls.crt": chain, "tls.key": key, "hooked.py": HOOKED.encode()}.items():
        (fleet.folder / name).write_bytes(content)
    number, tls = unused_port(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    flags = [f"--webhook-listen=127.0.0.1:{number}", f"--webhook-certs={fleet.folder}"]
    replica = fleet.start("a", *flags, target=fleet.folder / "hooked.py", program=LIMITED)
    await replica.becomes_ready()
    path = runpy.run_path(str(fleet.folder / "hooked.py"))["operator"]._declared.hooks[0].path
    flood(number, HALF_A_BODY % path.encode(), 30, tls)
    flood(number, HALF_A_HANDSHAKE)
    request = {"uid": "1", "operation": "CREATE", "userInfo": {}, "object": {"metadata": {"name": "a"}}}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    async with aiohttp.ClientSession() as session:
        answer = await session.post(f"https://127.0.0.1:{number}{path}", json=review, ssl=tls)
        assert (await answer.json())["response"]["allowed"]
    assert await fleet.holder() == "a"
    await stops_quietly(replica)


@pytest.fixture
async def served():
    """A port for two connections, whose one handler answers when it is told to."""
    listener, app, may_answer, begun = listen("127.0.0.1", 0), web.Application(), asyncio.Event(), []
    server = AppPort(listener, most=2, patience=0)

    async def slow(request):
        await request.read()
        with server.answering(request):
            begun.append(request)
            await may_answer.wait()
        return web.Response(text="done")

    app.router.add_route("*", "/", slow)
    async with server.serving(app, shutdown_timeout=0.1), contextlib.AsyncExitStack() as connections:

        async def send(text, source="127.0.0.1"):
            reader, writer = await asyncio.open_connection(*listener.getsockname(), local_addr=(source, 0))
            connections.callback(writer.close)
            writer.write(text)
            return reader, writer

        yield send, may_answer, begun


WHOLE = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"


async def dropped(reader):
    with contextlib.suppress(ConnectionError):
        await asyncio.wait_for(reader.read(), 30)


@pytest.mark.parametrize("text", [b"", HALF_A_HEAD, HALF_A_BODY % b"/"])
async def test_an_unfinished_request_is_timed_out_but_no_slow_answer(served, monkeypatch, text):
    send, may_answer, begun = served
    patient, writer = await send(WHOLE)
    await eventually(lambda: begun)
    monkeypatch.setattr(port, "REQUEST_SECONDS", 0.1)
    await dropped((await send(text))[0])
    may_answer.set()
    await patient.readuntil(b"done")
    writer.write(HALF_A_HEAD)  # a later request on the same connection has no more time
    await dropped(patient)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
async def test_the_address_with_the_most_connections_gives_way(served):
    send, may_answer, _ = served
    reader, writer = await send(WHOLE[:-2], "127.0.0.2")
    first, *_ = [await send(HALF_A_HEAD) for _ in range(4)]
    await dropped(first[0])
    may_answer.set()
    writer.write(b"\r\n")
    await reader.readuntil(b"done")
