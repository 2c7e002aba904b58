"""The server of probes and metrics, as clients of all sorts meet it."""

import asyncio
import contextlib

import aiohttp
import pytest

from standfast.operator.ports.pages import Page, serve_pages
from standfast.operator.probes import listen, url_of
from standfast.support.waiting import running

ASK = b"GET /echo HTTP/1.1\r\nHost: a\r\n\r\n"


@pytest.fixture
async def listener():
    pages = {"/echo": lambda url: Page(f"{url.hostname} {url.query}".encode()), "/broken": lambda _: 1 / 0}
    with listen("127.0.0.1", 0) as listener:
        async with running(serve_pages(listener, pages, most=8, patience=1)):
            yield listener


async def all_that_comes(listener, *pieces):
    reader, writer = await asyncio.open_connection(*listener.getsockname())
    with contextlib.closing(writer):
        for piece in pieces:
            writer.write(piece)
            await asyncio.sleep(0)
        return await asyncio.wait_for(reader.read(), 5)  # well before the port would drop it


async def test_one_connection_serves_many_requests_whatever_they_meet(listener, caplog):
    async with aiohttp.ClientSession(url_of(listener)) as session:
        found, connections = [], set()
        for method, path in [
            ("GET", "/echo?a=b"),
            ("HEAD", "/echo"),
            ("GET", "/other"),
            ("GET", "/broken"),
        ] * 2:
            async with session.request(method, path, headers={"Padding": "x" * 20_000}) as answer:
                found.append((answer.status, await answer.text()))
            connections |= {each for idle in session.connector._conns.values() for each, _ in idle}
        async with session.post("/echo", data=b"{}") as answer:
            assert (answer.status, answer.headers["Allow"]) == (405, "GET, HEAD")
    errors = [(404, "404: Not Found\n"), (500, "500: Internal Server Error\n")]
    assert found == [(200, "127.0.0.1 a=b"), (200, ""), *errors] * 2
    assert len(connections) == 1
    assert "Cannot answer /broken" in caplog.text


@pytest.mark.parametrize(
    ("pieces", "status"),
    [
        ([b"GET /echo HTTP/1.0\r\n\r\n"], 200),
        ([bytes([each]) for each in ASK[:-2] + b"Connection: close\r\n\r\n"], 200),
        ([ASK[:-2] + b"Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n"], 200),
        ([ASK * 1000], 200),
        ([b"\x16\x03\x01\x02\x00\x01"], 400),
        ([b"GET /echo HTTP/1.0\r\nHost: \xff\r\n\r\n"], 400),
        ([b"GET /echo HTTP/1.0\r\nHost: [\r\n\r\n"], 200),
        ([ASK[:-2] + b"Endless: ", b"x" * 40_000, b"x" * 40_000], 400),
    ],
    ids=["old", "bytewise", "upgrade", "unread", "tls", "no text", "no host", "endless"],
)
async def test_an_odd_client_gets_one_answer_and_is_let_go(listener, pieces, status):
    answer = await all_that_comes(listener, *pieces)
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert answer.count(b"HTTP/1.1") == 1
