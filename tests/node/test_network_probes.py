"""Network probes, against servers on loopback."""

import asyncio
import contextlib
import shutil
import socket
import ssl
import subprocess
import sys
from types import SimpleNamespace

import pytest
from grpclib.const import Cardinality, Handler, Status
from grpclib.encoding.base import CodecBase
from grpclib.exceptions import GRPCError
from grpclib.server import Server

from standfast.kinds.core_v1 import (
    Container,
    ContainerPort,
    GRPCAction,
    HTTPGetAction,
    HTTPHeader,
    TCPSocketAction,
)
from standfast.node.probes.network import NetworkProber
from standfast.node.probes.outcome import Result

SUCCESS, FAILURE, ERROR = Result.SUCCESS, Result.FAILURE, Result.ERROR
HERE = ["127.0.0.1"]
CONTAINER = Container(name="app")


@pytest.fixture
async def prober():
    async with NetworkProber() as prober:
        yield prober


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def answer(status, *headers, length=0):
    return "\r\n".join([f"HTTP/1.1 {status} X", f"Content-Length: {length}", *headers, "", ""]).encode()


@pytest.fixture
async def serve(prober):
    """Gives the answers in turn, repeating the last, and records requests. `None` hangs up."""

    async def serve(*answers, host="127.0.0.1", tls=None):
        requests = []

        async def handle(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError):
                request = await reader.read(65536)
                if not request.startswith(b"GET"):
                    writer.write(answer(400))
                    return
                requests.append(request.decode().strip().split("\r\n"))
                if (reply := answers[min(len(requests), len(answers)) - 1]) is not None:
                    writer.write(reply)
                    await reader.read()

        def get(headers=(), hosts=(host,), timeout=5, is_hook=False, **fields):
            headers = [HTTPHeader(name=name, value=value) for name, value in headers]
            action = HTTPGetAction(port=port, http_headers=headers, **fields)
            return prober.http_get(action, CONTAINER, hosts, timeout, is_hook=is_hook)

        server = await asyncio.start_server(handle, host, 0, ssl=tls)
        stack.callback(server.close)
        port = server.sockets[0].getsockname()[1]
        return SimpleNamespace(port=port, requests=requests, get=get)

    with contextlib.ExitStack() as stack:
        yield serve


@pytest.mark.parametrize("status", [200, 204, 302, 399, 400, 503])
async def test_statuses(serve, status):
    server = await serve(answer(status))
    outcome = await server.get()
    assert outcome.result is (SUCCESS if status < 400 else FAILURE)
    assert status < 400 or outcome.message == f"HTTP probe failed with statuscode: {status}"
    assert (await server.get(is_hook=True)).result is SUCCESS
    assert "User-Agent: kube-lifecycle/1.34" in server.requests[1]


async def test_default_headers_with_no_proxy_and_no_cookies(serve, monkeypatch, closed_port):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("no_proxy", "")
    server = await serve(answer(200, "Set-Cookie: a=b"))
    await server.get(host="localhost")
    await server.get(host="localhost")
    defaults = {"User-Agent: kube-probe/1.34", "Accept: */*", "Connection: close"}
    assert set(server.requests[1]) == {"GET / HTTP/1.1", f"Host: localhost:{server.port}", *defaults}


async def test_headers_replace_remove_and_repeat(serve):
    server = await serve(answer(200))
    await server.get(
        [("host", "site.test"), ("accept", ""), ("User-Agent", "me"), ("x-a", "1"), ("X-A", "2")]
    )
    expected = {"Host: site.test", "User-Agent: me", "X-A: 1", "X-A: 2", "Connection: close"}
    assert set(server.requests[0][1:]) == expected


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("healthz", "/healthz"),
        ("/a?b=c%2Fd&e#f", "/a?b=c%2Fd&e"),
        ("?full", "/?full"),
        ("/a/../b%2Fc", "/a/../b%2Fc"),
        ("/a b/é", "/a%20b/%C3%A9"),
        ("/100%?x", "/100%25%3Fx"),
        ("/a\n", "/a%0A"),
    ],
)
async def test_paths(serve, path, sent):
    server = await serve(answer(200))
    await server.get(path=path)
    assert server.requests[0][0] == f"GET {sent} HTTP/1.1"


async def test_redirects_are_followed_until_the_tenth(serve):
    redirect = answer(302, "Location: /next")
    server = await serve(*[redirect] * 9, answer(500))
    assert (await server.get([("Host", "site.test")])).message.endswith("statuscode: 500")
    assert server.requests[-1][:2] == ["GET /next HTTP/1.1", "Host: site.test"]
    server = await serve(*[redirect] * 10, answer(200))
    assert await server.get() == (
        FAILURE,
        f'Get "http://127.0.0.1:{server.port}/": stopped after 10 redirects',
    )


@pytest.mark.parametrize(("host", "result"), [("127.0.0.1", FAILURE), ("localhost", SUCCESS)])
async def test_a_redirect_is_followed_only_to_the_same_host_name(serve, host, result):
    other = await serve(answer(500))
    server = await serve(answer(301, f"Location: http://{host}:{other.port}/"))
    assert (await server.get()).result is result
    assert bool(other.requests) == (result is FAILURE)


async def test_ten_kibibytes_of_body_are_awaited(serve):
    head = answer(200, length=10**9)
    assert (await (await serve(head + b"x" * 10240)).get()).result is SUCCESS
    assert (await (await serve(head + b"x" * 10239)).get(timeout=0.3)).result is ERROR


async def test_silence_fails_and_cancellation_passes_through(serve):
    server = await serve(b"")
    outcome = await server.get(timeout=0.05)
    assert outcome.result is FAILURE and "context deadline exceeded" in outcome.message
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(server.get(), 0.05)


async def test_a_dropped_request_is_not_repeated(serve):
    server = await serve(None, answer(200))
    assert (await server.get(is_hook=True)).result is FAILURE
    assert len(server.requests) == 1


@pytest.mark.parametrize("header", [("Token", "hunter2"), ("Token", "hunter2\n"), ("Token: hunter2", "")])
async def test_header_values_stay_out_of_messages(serve, header):
    outcome = await (await serve(b"Token: hunter2\r\n\r\n")).get([header])
    assert outcome.result is FAILURE and "hunter2" not in outcome.message


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
async def test_certificates_are_not_checked(serve, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=other -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    assert (await (await serve(answer(200), tls=tls)).get(scheme="HTTPS")).result is SUCCESS


async def test_only_a_hook_falls_back_to_plaintext_and_without_credentials(serve):
    server = await serve(answer(200))
    assert "server gave HTTP response to HTTPS client" in (await server.get(scheme="HTTPS")).message
    assert (await server.get([("Authorization", "hunter2")], scheme="HTTPS", is_hook=True)).result is SUCCESS
    assert len(server.requests) == 1 and "hunter2" not in str(server.requests)


async def test_ipv6(serve):
    try:
        server = await serve(answer(200), host="::1")
    except (OSError, IndexError):
        pytest.skip("there is no IPv6 loopback")
    assert (await server.get()).result is SUCCESS
    assert f"Host: [::1]:{server.port}" in server.requests[0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
async def test_a_later_host_is_tried_only_after_a_refusal(serve, prober):
    server = await serve(answer(500), answer(200))
    assert (await server.get(hosts=HERE * 2)).result is FAILURE
    hosts = ["127.0.0.2", *HERE]
    assert (await server.get(hosts=hosts)).result is SUCCESS
    assert (await server.get(host="127.0.0.2")).result is FAILURE
    assert (await prober.tcp_socket(TCPSocketAction(port=server.port), CONTAINER, hosts, 5)).result is SUCCESS


async def test_refusals(prober, closed_port):
    address = f"127.0.0.1:{closed_port}"
    refused = f"dial tcp {address}: connect: connection refused"
    assert await prober.tcp_socket(TCPSocketAction(port=closed_port), CONTAINER, HERE, 5) == (
        FAILURE,
        refused,
    )
    outcome = await prober.http_get(HTTPGetAction(port=closed_port), CONTAINER, HERE, 5)
    assert outcome == (FAILURE, f'Get "http://{address}/": {refused}')
    outcome = await prober.grpc(GRPCAction(port=closed_port), HERE, 5)
    assert outcome == (FAILURE, f'error: failed to connect service at "{address}": {refused}')


@pytest.mark.parametrize(
    ("port", "outcome"),
    [
        ("web", (SUCCESS, "")),
        ("db", (ERROR, 'port "db" not found')),
        (65536, (ERROR, "invalid port number: 65536")),
    ],
)
async def test_ports(serve, prober, port, outcome):
    server = await serve(answer(200))
    container = Container(name="app", ports=[ContainerPort(name="web", container_port=server.port)])
    assert await prober.http_get(HTTPGetAction(port=port), container, HERE, 5) == outcome
    assert await prober.tcp_socket(TCPSocketAction(port=port), container, HERE, 5) == outcome


class RawCodec(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    decode = encode


@contextlib.asynccontextmanager
async def health_server(reply):
    """Yields its port and the requests' bytes. With `None` it never answers."""
    requests = []

    async def check(stream):
        requests.append(await stream.recv_message())
        if reply is None:
            await asyncio.Event().wait()
        if isinstance(reply, Status):
            raise GRPCError(reply, "why")
        await stream.send_message(reply)

    methods = {"/grpc.health.v1.Health/Check": Handler(check, Cardinality.UNARY_UNARY, bytes, bytes)}
    listener = socket.create_server(("127.0.0.1", 0))
    async with Server([SimpleNamespace(__mapping__=lambda: methods)], codec=RawCodec()) as server:
        await server.start(sock=listener)
        yield listener.getsockname()[1], requests


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (b"\x08\x01", ""),
        (b"\x12\x02\x08\x02\x08\x01\x18\x02", ""),  # with fields that a later protocol might add
        (b"\x08\x02", 'service unhealthy (responded with "NOT_SERVING")'),
        (b"", 'service unhealthy (responded with "UNKNOWN")'),
        (b"\x08", "not valid protobuf"),
        (Status.NOT_FOUND, "rpc error: code = NotFound desc = why"),
        (Status.UNIMPLEMENTED, "does not implement the grpc health protocol"),
    ],
)
async def test_grpc_answers(prober, reply, failure):
    async with health_server(reply) as (port, requests):
        outcome = await prober.grpc(GRPCAction(port=port, service="s" * 200), HERE, 5)
    assert outcome.result is (FAILURE if failure else SUCCESS) and failure in outcome.message
    assert requests == [b"\x0a\xc8\x01" + b"s" * 200]


async def test_grpc_silence_fails_and_cancellation_passes_through(prober):
    async with health_server(None) as (port, _):
        outcome = await prober.grpc(GRPCAction(port=port), HERE, 0.3)
        assert outcome == (FAILURE, "timeout: health rpc did not complete within 0.3s")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(prober.grpc(GRPCAction(port=port), HERE, 5), 0.05)


async def test_grpc_against_an_http_server_fails_and_leaves_the_caller_uncancelled(serve, prober):
    server = await serve(answer(200))
    assert (await prober.grpc(GRPCAction(port=server.port), HERE, 1)).result is FAILURE
    assert not asyncio.current_task().cancelling()


async def test_grpc_without_the_extra_counts_for_nothing(prober, closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpclib", None)
    outcome = await prober.grpc(GRPCAction(port=closed_port), HERE, 5)
    assert outcome.result is ERROR and "`node` extra" in outcome.message
