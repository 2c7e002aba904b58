"""`port_forward` against a scripted server. test_on_node.py has the real one."""

import asyncio
import contextlib
import os
import socket

import pytest
import uvloop

from standfast import StandfastError
from standfast.client import Unavailable
from standfast.client.http.request import ambient_gate
from standfast.client.pods import channel, relay
from standfast.leadership.fence import Fence, LeadershipLost
from standfast.testing.replica import eventually
from tests.client.scripted_pods import Scripted, echo, hang_up, talking, wait_for_the_end

PREFIXES = (b"\x00P\x00", b"\x01P\x00")
ECHO = talking(*PREFIXES, echo)
REFUSED = talking(*PREFIXES, b"\x01connection refused")


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@contextlib.asynccontextmanager
async def connected(forward):
    reader, writer = await asyncio.open_connection(forward.host, forward.port)
    with contextlib.closing(writer):
        async with asyncio.timeout(20):
            yield reader, writer


async def ask(forward, data=b"ping"):
    async with connected(forward) as (reader, writer):
        writer.write(data)
        return await reader.readexactly(len(data))


def is_listening(forward):
    with socket.socket() as probe:
        return probe.connect_ex(forward) == 0


def test_connections_run_side_by_side(run, tmp_path):
    async def check():
        async with Scripted(tmp_path, ECHO) as far:
            async with far.client.port_forward("db-0", 80) as forward, connected(forward) as (reader, writer):
                sent = [os.urandom(1_000_000) for _ in range(4)]
                assert await asyncio.gather(*(ask(forward, each) for each in sent)) == sent
                writer.write(b"last")
                writer.write_eof()
                assert await reader.readexactly(4) == b"last"
            assert (forward.host, is_listening(forward)) == ("127.0.0.1", False)
            await eventually(lambda: not far.open, "the connections to be closed")
        assert [each.query["ports"] for each in far.requests] == ["80"] * 5

    run(check())


def test_a_slow_reader_holds_the_pod_back_and_misses_nothing(run, tmp_path):
    piece, sent = os.urandom(50_000), []

    async def flood(socket, request):
        for _ in range(800):
            await socket.send_bytes(b"\x00" + piece)
            sent.append(piece)
        await socket.send_frame(b"\x03\xe8", 8)  # as Go does, which waits for no reply
        request.transport.close()

    async def check():
        async with (
            Scripted(tmp_path, talking(*PREFIXES, flood)) as far,
            far.client.port_forward("db-0", 80) as forward,
            connected(forward) as (reader, _),
        ):
            for number in range(800):
                assert await reader.readexactly(len(piece)) == piece
                assert len(sent) < number + 600
                await asyncio.sleep(0.001)
            assert await reader.read() == b""

    run(check())


async def test_what_was_written_last_arrives(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_LINGER", 0.01)
    got = []

    async def keep(socket, request):
        got.extend([message.data[1:] async for message in socket])

    async with Scripted(tmp_path, talking(*PREFIXES, keep)) as far:
        async with far.client.port_forward("db-0", 80) as forward:
            with socket.create_connection(forward) as local:
                local.sendall(b"shut down")
        assert got == [b"shut down"]


async def test_an_answer_that_nobody_reads_does_not_hold_up_the_end(tmp_path):
    async def flood(socket, request):
        sending = asyncio.create_task(socket.send_bytes(b"\x00" + bytes(4_000_000)))
        await wait_for_the_end(socket, request)
        await sending

    async with Scripted(tmp_path, talking(*PREFIXES, b"\x00" + bytes(4_000_000), flood)) as far:
        with socket.socket() as local:
            local.setblocking(False)
            async with far.client.port_forward("db-0", 80) as forward:
                await asyncio.get_running_loop().sock_connect(local, forward)
                await asyncio.get_running_loop().sock_recv(local, 1)


async def test_a_far_failure_resets_the_connection_and_is_raised(tmp_path, caplog):
    async with Scripted(tmp_path, REFUSED) as far:
        with pytest.raises(Unavailable, match="port 80 of Pod shop/db-0: connection refused") as caught:
            async with far.client.port_forward("db-0", 80) as forward:
                await ask(forward)
        assert isinstance(caught.value.__cause__, ConnectionResetError)
        assert "connection refused" in caplog.text

        with pytest.raises(Unavailable, match="connection refused"):
            async with far.client.port_forward("db-0", 80) as forward:
                with pytest.raises(ConnectionResetError):
                    await ask(forward)


async def test_a_failure_is_forgotten_once_a_retry_works(tmp_path):
    async with Scripted(tmp_path, REFUSED, ECHO) as far, far.client.port_forward("db-0", 80) as forward:
        with pytest.raises(ConnectionResetError):
            await ask(forward)
        assert await ask(forward) == b"ping"


async def test_a_lost_connection_never_passes_for_the_end_of_the_data(tmp_path):
    async with Scripted(tmp_path, talking(*PREFIXES, b"\x00half", hang_up)) as far:
        with pytest.raises(Unavailable, match="connection was lost"):
            async with far.client.port_forward("db-0", 80) as forward, connected(forward) as (reader, _):
                await reader.read()


@pytest.fixture
def fence():
    return Fence()


@contextlib.asynccontextmanager
async def fenced_forward(client, fence):
    token = ambient_gate.set(fence)
    try:
        async with client.port_forward("db-0", 80) as forward:
            yield forward
    finally:
        ambient_gate.reset(token)


async def test_the_fence_cuts_open_connections_and_refuses_new_ones(tmp_path, fence):
    async with Scripted(tmp_path, ECHO) as far:
        with pytest.raises(LeadershipLost):
            async with fenced_forward(far.client, fence) as forward, connected(forward) as (reader, writer):
                writer.write(b"a")
                assert await reader.read(1) == b"a"
                assert not fence.is_settled
                fence.close()
                with pytest.raises(ConnectionResetError):
                    await reader.read()
                with pytest.raises(ConnectionResetError):
                    await ask(forward)
        assert len(far.requests) == 1
        assert fence.is_settled
        with pytest.raises(LeadershipLost):
            async with fenced_forward(far.client, fence):
                pytest.fail("It was opened.")


async def test_no_byte_leaves_after_the_fence_has_closed(tmp_path, fence, monkeypatch):
    monkeypatch.setattr(channel, "_FENCE_PERIOD", 60)
    async with Scripted(tmp_path, ECHO) as far:
        with pytest.raises(LeadershipLost):
            async with fenced_forward(far.client, fence) as forward, connected(forward) as (reader, writer):
                writer.write(b"a")
                await reader.read(1)
                fence.close()
                writer.write(b"b")
                assert await reader.read(1) != b"b"


async def test_closing_the_client_ends_it(tmp_path):
    async with (
        Scripted(tmp_path, ECHO) as far,
        far.client.port_forward("db-0", 80) as forward,
        connected(forward) as (reader, writer),
    ):
        writer.write(b"a")
        await reader.read(1)
        await far.client.close()
        assert not is_listening(forward)
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_a_wrong_port_is_explained(tmp_path):
    async with Scripted(tmp_path, ECHO) as far, far.client.port_forward("db-0", 80) as taken:
        for port, local_port, said in [
            ("http", 0, "from 1 to"),
            (80, -1, "from 0 to"),
            (80, taken.port, "in use"),
        ]:
            with pytest.raises(StandfastError, match=said):
                async with far.client.port_forward("db-0", port, local_port=local_port):
                    pytest.fail("It was opened.")
