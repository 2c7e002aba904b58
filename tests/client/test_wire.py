"""Answers that a real API server does not give, but that a gateway or a broken link can."""

import asyncio
import contextlib
import dataclasses
import gc
import gzip
import json
import socket
import ssl
import threading
import time
import tracemalloc

import pytest
import uvloop
from yarl import URL

from standfast.client import ApiError, Forbidden, Unavailable
from standfast.client.config.loading import load_config
from standfast.client.http import pool
from standfast.client.http import route as host
from standfast.client.http.connection import AnswerTooLarge
from standfast.client.http.request import Request
from standfast.client.http.transport import Transport
from standfast.support.errors import UsageError
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually
from tests.config.certificates import Issued
from tests.harness.proxy import kubeconfig_for

ROOT = Issued("root")
BODY = json.dumps({"numbers": list(range(200_000))}).encode()  # more than is read ahead
HANG_UP = None


def whole(body, *headers, status="200 OK"):
    return (
        "\r\n".join([f"HTTP/1.1 {status}", f"Content-Length: {len(body)}", *headers, "\r\n"]).encode() + body
    )


def chunked(body, *headers):
    pieces = [body[at : at + 70_000] for at in range(0, len(body), 70_000)]
    head = "\r\n".join(["HTTP/1.1 200 OK", "Transfer-Encoding: chunked", *headers, "\r\n"]).encode()
    return head + b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])


class Server:
    """Meets each request with the next script: bytes to send, functions to await, and `HANG_UP`."""

    def __init__(self, scripts):
        self.scripts = list(scripts)
        self.asked = []  # on which connection
        self.writers = []
        self.ended = 0

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while not writer.is_closing():
                await reader.readuntil(b"\r\n\r\n")
                self.asked.append(self.writers.index(writer))
                for step in self.scripts.pop(0):
                    if step is HANG_UP:
                        writer.close()
                    elif isinstance(step, bytes):
                        writer.write(step)
                    else:
                        await step(writer)
        self.ended += 1

    def get(self, path="/thing", timeout=20):
        return self.transport.send(Request("GET", path, "get it", timeout, attempts=1))


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def against(run, tmp_path):
    """`@against(script, ...)` runs a function of the server at once, on a loop of that kind."""
    (tmp_path / "ca.crt").write_bytes(ROOT.certificate)
    tls = Issued("server", ROOT, hosts=["127.0.0.1"]).server_context(tmp_path)

    async def serve(scripts, check):
        server = Server(scripts)
        async with await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls) as listener:
            url = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            config = load_config(kubeconfig_for(tmp_path / "config", url, ca_file=tmp_path / "ca.crt"))
            server.transport = Transport(config)
            try:
                await check(server)
            finally:
                await server.transport.close()
            await eventually(lambda: server.ended == len(server.writers), "every connection to be closed")

    return lambda *scripts: lambda check: run(serve(scripts, check))


WHOLE_ANSWERS = {
    "with a length": ([whole(BODY)], True),
    "in chunks": ([chunked(BODY)], True),
    "compressed": ([chunked(gzip.compress(BODY), "content-encoding: GZIP")], True),
    "after an interim one": ([b"HTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n" + whole(BODY)], True),
    "as the last on its connection": ([whole(BODY, "Connection: close")], False),
    "before a hang-up": ([whole(BODY, "Connection: close"), HANG_UP], False),
    "that only a hang-up ends": ([b"HTTP/1.0 200 OK\r\n\r\n" + BODY, HANG_UP], False),
    "with one too many after it": ([whole(BODY) + whole(b'{"stray": 1}')], False),
}


@pytest.mark.parametrize("form", WHOLE_ANSWERS)
def test_an_answer_arrives_whole_and_the_next_is_its_own(against, form):
    script, is_reused = WHOLE_ANSWERS[form]

    @against(script, [whole(b"{}")])
    async def check(server):
        assert await server.get() == BODY
        assert await server.get() == b"{}"
        assert server.asked == [0, 0 if is_reused else 1]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_answer_past_its_limit_is_given_up_before_it_is_in_memory(against, is_compressed):
    huge = b"{%b}" % (b" " * 20_000_000)
    answer = whole(gzip.compress(huge), "Content-Encoding: gzip") if is_compressed else whole(huge)[:300_000]

    @against([whole(b"{}")], [answer], [whole(b"{}")])
    async def check(server):
        await server.get()  # which loads the credentials
        tracemalloc.start()
        try:
            with pytest.raises(AnswerTooLarge):
                await server.transport.send(Request("GET", "/thing", "get it", 20, most_bytes=100_000))
            assert tracemalloc.get_traced_memory()[1] < 5_000_000
        finally:
            tracemalloc.stop()
        assert await server.get() == b"{}"


BROKEN_ANSWERS = {
    "cut short": ([whole(BODY)[:-1], HANG_UP], "it hung up"),
    "cut between chunks": ([chunked(BODY).removesuffix(b"0\r\n\r\n"), HANG_UP], "it hung up"),
    "of another protocol": ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
    "compressed, and cut short": ([whole(gzip.compress(BODY)[:-20], "Content-Encoding: gzip")], "too early"),
    "compressed wrongly": ([whole(BODY, "Content-Encoding: gzip")], "damaged"),
}


@pytest.mark.parametrize("form", BROKEN_ANSWERS)
def test_a_broken_answer_is_an_error_and_spares_the_next(against, form):
    script, cause = BROKEN_ANSWERS[form]

    @against(script, [whole(b"{}")])
    async def check(server):
        with pytest.raises(Unavailable, match=cause):
            await server.get()
        assert await server.get() == b"{}"


def test_the_late_answer_to_a_cancelled_request_reaches_no_other(against):
    async def until_the_next_is_asked(_):
        await eventually(lambda: cancelled)

    cancelled = []

    @against([until_the_next_is_asked, whole(b'{"late": 1}')], [whole(b"{}")])
    async def check(server):
        first = asyncio.create_task(server.get())
        await eventually(lambda: server.asked)
        first.cancel()
        await asyncio.wait([first])
        cancelled.append(first)
        assert await server.get() == b"{}"


def test_a_connection_that_is_closed_as_it_is_used_costs_no_attempt(against):
    @against([whole(b"{}")], [HANG_UP], [whole(b"{}")], [HANG_UP], [HANG_UP])
    async def check(server):
        assert [await server.get(), await server.get()] == [b"{}", b"{}"]
        with pytest.raises(Unavailable, match="it hung up"):
            await server.get()
        assert server.asked == [0, 0, 1, 1, 2]


def test_an_idle_connection_is_closed(against, monkeypatch):
    monkeypatch.setattr(pool, "_LONGEST_IDLE", 0.05)

    @against([whole(b"{}")])
    async def check(server):
        await server.get()
        await eventually(lambda: server.ended, "the connection to be closed", timeout=10)


def test_a_slow_reader_holds_the_server_back_and_loses_nothing(against):
    line, sent, is_held = b"x" * 99_999 + b"\n", [], []

    async def send_until_held_back(writer):
        while not is_held and len(sent) < 1000:
            writer.write(b"%x\r\n%b\r\n" % (len(line), line))
            sent.append(line)
            try:
                await asyncio.wait_for(writer.drain(), 0.2)
            except TimeoutError:
                is_held.append(True)
        writer.write(b"0\r\n\r\n")

    @against([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", send_until_held_back])
    async def check(server):
        server.scripts.append([whole(b"ok")])  # for the heartbeat
        with contextlib.closing(await server.transport.stream(Request("GET", "/", "watch it", 20))) as stream:
            await eventually(lambda: is_held or len(sent) == 1000)
            assert is_held
            assert [each + b"\n" async for each in stream.lines()] == sent


def test_a_line_break_never_reaches_the_wire(against):
    @against()
    async def check(server):
        with pytest.raises(UsageError, match="line break"):
            await server.get("/thing HTTP/1.1\r\nImpersonate-User: other\r\nX:")
        assert not server.writers


@contextlib.contextmanager
def served_from_a_thread(folder, serve):
    """For a server that must go on while the loop is blocked. Yields a transport to it."""
    (folder / "ca.crt").write_bytes(ROOT.certificate)
    tls = Issued("server", ROOT, hosts=["127.0.0.1"]).server_context(folder)

    def accept():
        with tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(65536)
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=accept)).start()
        try:
            yield Transport(load_config(kubeconfig_for(folder / "config", url, ca_file=folder / "ca.crt")))
        finally:
            thread.join(20)


def test_a_blocked_loop_is_not_taken_for_a_silent_server(run, tmp_path):
    is_blocked, has_ended = threading.Event(), threading.Event()

    def serve(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\n")
        is_blocked.wait(20)
        connection.sendall(b"{}\n")
        has_ended.wait(20)

    def block():  # in answer to a socket, after which uvloop runs its timers first
        asyncio.get_running_loop().remove_reader(readable)
        is_blocked.set()
        time.sleep(3.2)  # the fault itself

    async def check(transport):
        try:
            with contextlib.closing(await transport.stream(Request("GET", "/", "watch it", 3))) as stream:
                asyncio.get_running_loop().add_reader(readable, block)
                assert await stream.peek(3) == b"{}\n"
        finally:
            await transport.close()
            has_ended.set()

    readable, other_end = socket.socketpair()
    other_end.close()
    with readable, served_from_a_thread(tmp_path, serve) as transport:
        run(check(transport))


@pytest.mark.parametrize("size", [300_000, 520_000, 800_000])
def test_a_long_answer_survives_a_hang_up_with_no_goodbye(run, tmp_path, size):
    body = BODY[:size]

    async def check(transport):
        sending = asyncio.create_task(transport.send(Request("GET", "/", "get it", 20, attempts=1)))
        while not sending.done():
            time.sleep(0.01)  # a busy loop, which finds the end together with much of the answer
            await asyncio.sleep(0)
        await transport.close()
        return sending.result()

    with served_from_a_thread(tmp_path, lambda connection: connection.sendall(whole(body))) as transport:
        assert run(check(transport)) == body


def test_a_connection_that_refused_a_large_request_early_is_not_used_again(against):
    @against([whole(b"too large", status="413 Too Large")], [whole(b"{}")])
    async def check(server):
        with pytest.raises(ApiError):
            await server.transport.send(Request("POST", "/", "create it", 20, body=b"x" * 65_500))
        assert await server.get() == b"{}"
        assert server.asked == [0, 1]


@pytest.mark.parametrize("has_arrived", [True, False], ids=["after it was sent", "while it connects"])
def test_closing_ends_a_request_for_good_and_spares_later_ones(against, has_arrived, monkeypatch):
    connect, connecting = host.Host.connect, []
    monkeypatch.setattr(host.Host, "connect", lambda to: connecting.append(to) or connect(to))

    @against(*[[]] * has_arrived, [whole(b"{}")])
    async def check(server):
        sending = asyncio.create_task(server.transport.send(Request("GET", "/", "get it", 20)))
        async with asyncio.timeout(20):
            while not (server.asked if has_arrived else connecting):
                await asyncio.sleep(0)  # a handshake takes several turns
        await server.transport.close()
        with pytest.raises(Unavailable, match="the client was closed meanwhile"):
            await sending
        assert len(server.asked) == has_arrived
        assert await server.get() == b"{}"


@pytest.mark.parametrize("trouble", ["fails", "hangs", "is out of date"])
def test_connections_share_a_look_up_but_not_its_trouble(run, monkeypatch, trouble):
    async def look_up(name, port, **_):
        if name == "cluster.test":  # uvloop also passes numbers through here
            asked.append(name)
            if len(asked) == 1:
                if trouble == "fails":
                    raise socket.gaierror("not now")
                if trouble == "hangs":
                    times.append(2.0)
                    await asyncio.Future()
                port = unused_port()
        return socket.getaddrinfo("127.0.0.1", port, type=socket.SOCK_STREAM)

    async def check(to):
        asyncio.get_running_loop().getaddrinfo = look_up
        with pytest.raises(OSError):
            await asyncio.wait_for(to.connect(), 0.1 if trouble == "hangs" else 20)
        for opened in await asyncio.wait_for(asyncio.gather(*(to.connect() for _ in range(20))), 20):
            opened.close()
        assert len(asked) == 2

    asked, times = [], [0.0]
    monkeypatch.setattr(host.clock, "now", lambda: times[-1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        run(check(host.Host(URL(f"https://cluster.test:{listener.getsockname()[1]}"))))


def test_a_refusal_with_no_body_to_decompress_keeps_its_status(against):
    @against([whole(b"", "Content-Encoding: gzip", status="403 Forbidden")])
    async def check(server):
        with pytest.raises(Forbidden):
            await server.get()


@pytest.mark.parametrize("hang_up", ["close", "abort"])
def test_a_proxy_that_agrees_and_hangs_up_is_an_error(run, tmp_path, hang_up):
    (tmp_path / "ca.crt").write_bytes(ROOT.certificate)
    tls = Issued("proxy", ROOT, hosts=["127.0.0.1"]).server_context(tmp_path)

    async def agree(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        getattr(writer.transport, hang_up)()

    async def check():
        async with await asyncio.start_server(agree, "127.0.0.1", 0, ssl=tls) as proxy:
            url = f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            path = kubeconfig_for(tmp_path / "config", "https://cluster.test", ca_file=tmp_path / "ca.crt")
            transport = Transport(dataclasses.replace(load_config(path), proxy_url=url))
            with pytest.raises(Unavailable, match="unreachable"):
                await transport.send(Request("GET", "/", "get it", 5, attempts=1))
            await transport.close()

    run(check())


def test_an_error_that_is_kept_does_not_keep_its_connections_buffers(against):
    def tls_objects():
        gc.collect()
        return sum(isinstance(each, ssl.SSLObject) and not each.server_side for each in gc.get_objects())

    @against([whole(b"{}")[:-1], HANG_UP])
    async def check(server):
        before = tls_objects()
        with pytest.raises(Unavailable) as kept:
            await server.get()
        await eventually(lambda: tls_objects() <= before, "the buffers to be freed", timeout=5)
        assert kept.value.__traceback__
