"""Serves a container's log, with the options of `kubectl logs`."""

import asyncio
import contextlib
import io
import math
from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime

from aiohttp import web

from standfast.kinds.core_v1 import ContainerStatus
from standfast.node.kubelet.channels import TIME_TO_READ_THE_REST
from standfast.node.pods.container import ContainerWorker
from standfast.node.pods.output import LogFile, Piece, Place
from standfast.node.pods.pod import PodWorker
from standfast.operator.ports.app import AppPort
from standfast.support import clock
from standfast.support.waiting import cancelled_by

_HANG_UP_CHECK = 0.25


class Excerpt:
    """Takes a run's output in order, and gives what was asked for. A line has its first byte's time."""

    def __init__(self, query: Mapping[str, str], now: float) -> None:
        self.tail = int(query["tailLines"]) if "tailLines" in query else None
        self.lines_to_skip = 0
        self.bytes_left = int(query["limitBytes"]) if "limitBytes" in query else math.inf
        self._since = -math.inf
        if "sinceSeconds" in query:
            self._since = now - int(query["sinceSeconds"])
        if "sinceTime" in query:
            self._since = datetime.fromisoformat(query["sinceTime"]).timestamp()
        self._has_timestamps = query.get("timestamps") == "true"
        self._is_in_line = self._is_shown = False

    def take(self, piece: Piece) -> bytes:
        shown, stamp = bytearray(), b""
        if self._has_timestamps:
            stamp = f"{datetime.fromtimestamp(piece.time, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z ".encode()
        for line in io.BytesIO(piece.output):
            if not self._is_in_line:
                self._is_shown = self.lines_to_skip <= 0 and piece.time >= self._since
                self.lines_to_skip -= 1
            if self._is_shown:
                shown += line if self._is_in_line else stamp + line
            self._is_in_line = not line.endswith(b"\n")
        del shown[int(min(self.bytes_left, len(shown))) :]
        self.bytes_left -= len(shown)
        return bytes(shown)


def chosen_run(status: ContainerStatus, *, previous: bool) -> int:
    """Its restart count. Between two runs, the kubelet gives the last one either way."""
    count, waiting = status.restart_count or 0, status.state and status.state.waiting
    if waiting and status.last_state:
        return count
    if previous and not count:
        raise web.HTTPBadRequest(text=f'previous terminated container "{status.name}" not found')
    if waiting:
        raise web.HTTPBadRequest(text=f'container "{status.name}" is waiting to start: {waiting.reason}')
    return count - previous


async def serve_logs(
    request: web.Request, port: AppPort, worker: PodWorker, container: ContainerWorker
) -> web.StreamResponse:
    query, log = request.query, container.log
    if query.get("stream", "All") != "All":
        raise web.HTTPBadRequest(text="A standfast node keeps stdout and stderr as one stream. Ask for All.")
    try:
        excerpt = Excerpt(query, clock.wall_time().timestamp())
    except (ValueError, OverflowError) as error:
        raise web.HTTPBadRequest(text=f"An option of the log is not valid: {error}.") from None
    run = chosen_run(worker.shown(container), previous=query.get("previous") == "true")

    def is_followed() -> bool:
        return query.get("follow") == "true" and container.is_in_run(run)

    async def send() -> None:
        place, end = log.start, log.end
        if excerpt.tail is not None:
            place, excerpt.lines_to_skip = await _tail(log, run, end, excerpt.tail)
        is_last_round = not is_followed()
        if query.get("follow") == "true":
            end = log.end
        while True:
            async for _, pieces in _batches(log, run, place, end):
                await response.write(b"".join(map(excerpt.take, pieces)))
                if excerpt.bytes_left <= 0:
                    return
            if is_last_round:
                return
            place = end
            await log.changed.until(lambda: log.end != place or not is_followed())  # noqa: B023
            end, is_last_round = log.end, not is_followed()

    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    response.force_close()
    await response.prepare(request)
    with port.answering(request), contextlib.suppress(ConnectionError):
        async with cancelled_by(_hang_up(request)):
            await send()
            await response.write_eof()
            await asyncio.sleep(TIME_TO_READ_THE_REST)
    return response


async def _batches(
    log: LogFile, run: int, place: Place, end: Place
) -> AsyncIterator[tuple[Place, list[Piece]]]:
    while place < end:
        pieces, following = log.read(run, place, end)
        yield place, pieces
        place = following
        await asyncio.sleep(0)  # probes go on meanwhile


async def _tail(log: LogFile, run: int, end: Place, lines: int) -> tuple[Place, int]:
    """Where to begin for the last lines, and how many to skip from there."""
    counts, is_in_line = [], False
    async for place, pieces in _batches(log, run, log.start, end):
        if output := b"".join(piece.output for piece in pieces):
            counts.append((place, output.count(b"\n")))
            is_in_line = not output.endswith(b"\n")
    found = int(is_in_line)
    for place, count in reversed(counts):
        if (found := found + count) > lines:
            return place, found - lines
    return log.start, 0


async def _hang_up(request: web.Request) -> None:
    """aiohttp tells a handler only when it next writes."""
    while request.transport and not request.transport.is_closing():  # noqa: ASYNC110
        await asyncio.sleep(_HANG_UP_CHECK)
