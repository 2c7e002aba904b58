"""`logs` against a scripted server. test_on_node.py has the real one."""

import asyncio
import os
import socket
from datetime import UTC, datetime, timedelta

import pytest
import uvloop
from aiohttp import web

from standfast import StandfastError
from standfast.client import Invalid, Unavailable
from standfast.client.pods import logs
from standfast.leadership.fence import Fence
from standfast.testing.replica import eventually
from tests.client.scripted_pods import Scripted, refusing, under
from tests.harness.proxy import forever


def printing(*pieces, then=None):
    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(0.002)  # so that they mostly come apart
        if then:
            await then(request)
        return response

    return answer


async def break_off(request):
    request.transport.close()


async def test_options_are_kubectls(tmp_path):
    async with Scripted(tmp_path, printing(b"a\n\xff")) as far:
        text = await far.client.logs("db-0", container="c", previous=True, tail=0, since=0.5, timestamps=True)
        await far.client.logs("db-0", since=timedelta(hours=1))
        await far.client.logs("db-0", since=datetime(2030, 1, 2, tzinfo=UTC))
        for wrong in ({"tail": -1}, {"since": "5m"}, {"limit": 0}):
            with pytest.raises(StandfastError, match="must be a number"):
                await far.client.logs("db-0", **wrong)
    assert text == "a\n\ufffd"
    assert [dict(each.query) for each in far.requests] == [
        {"container": "c", "previous": "true", "tailLines": "0", "sinceSeconds": "1", "timestamps": "true"},
        {"sinceSeconds": "3600"},
        {"sinceTime": "2030-01-02T00:00:00Z"},
    ]


async def test_it_is_a_read_so_it_is_retried_and_needs_no_lock(tmp_path):
    async with Scripted(tmp_path, refusing(503, "busy"), printing(b"a")) as far:
        assert await under(Fence(deadline=0), far.client.logs("db-0")) == "a"


async def test_a_log_is_whole_or_an_error(tmp_path):
    async with Scripted(tmp_path, printing(b"12345", b"6789"), printing(b"a\n", then=break_off)) as far:
        with pytest.raises(Invalid, match=r"over 8 bytes\. Use tail="):
            await far.client.logs("db-0", limit=8)
        with pytest.raises(Unavailable, match="broke off"):
            await far.client.logs("db-0")
        lines = far.client.logs("db-0", follow=True)
        assert await anext(lines) == "a"
        with pytest.raises(Unavailable, match="broke off"):
            await anext(lines)


async def test_following_gives_lines_of_bounded_length(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_LONGEST_LINE", 4)
    pieces = b"a\n\ncaf\xc3", b"\xa9", b"\nb\r\n123456789\nabcde", b"fghi"
    async with Scripted(tmp_path, printing(*pieces)) as far:
        lines = [line async for line in far.client.logs("db-0", follow=True)]
    assert lines == ["a", "", "café", "b", "1234", "5678", "9", "abcd", "efgh", "i"]


async def test_closing_the_client_ends_following(tmp_path):
    async with Scripted(tmp_path, printing(b"a\n", then=lambda _: forever())) as far:
        lines = far.client.logs("db-0", follow=True)
        await anext(lines)
        await far.client.close()
        with pytest.raises(Unavailable, match="client was closed"):
            await anext(lines)


async def test_a_node_that_lacks_the_pod_is_not_taken_for_its_absence(tmp_path):
    said = "the server could not find the requested resource ( pods/log db-0)"

    async def answer(request):
        return web.json_response({"kind": "Status", "message": said, "details": {"name": "db-0"}}, status=404)

    async with Scripted(tmp_path, answer) as far:
        with pytest.raises(Unavailable, match="its node answers"):
            await far.client.logs("db-0")


def test_a_slow_reader_gets_the_end_of_a_log_whose_server_has_hung_up(tmp_path):
    async def check():
        has_begun, is_held_back, has_ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def answer(request):
            response = web.StreamResponse()
            await response.prepare(request)
            await response.write(b"first\n")
            await has_begun.wait()
            await response.write(b"x" * 300_000)
            await is_held_back.wait()
            await response.write_eof(b"\nlast\n")
            with socket.socket(fileno=os.dup(request.get_extra_info("socket").fileno())) as raw:
                raw.shutdown(socket.SHUT_WR)  # as Go does, without waiting for TLS's goodbye
            has_ended.set()
            return response

        async with Scripted(tmp_path, answer, printing(b"other")) as far:
            lines = far.client.logs("db-0", follow=True)
            assert await anext(lines) == "first"
            has_begun.set()
            (connection,) = far.client._api.transport._pool._open
            await eventually(lambda: connection._is_paused, "the connection to be held back")
            is_held_back.set()
            await has_ended.wait()
            await far.client.logs("db-0")  # by its end, the loop has seen the hang-up
            assert [line[:4] async for line in lines] == ["xxxx", "last"]

    uvloop.run(check())
