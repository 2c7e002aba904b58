"""Pages that are made at once and only read: probes, metrics and `why`.

Every replica serves them. aiohttp's server would add half to its imports, and a fifth to its memory.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, cast
from urllib.parse import SplitResult, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from standfast.operator.ports.port import Port, answered

log = logging.getLogger("standfast.http")

_MOST_REQUEST_BYTES = 64 * 1024


class Page(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


Pages = Mapping[str, Callable[[SplitResult], Page]]
"""By path. Each is given the URL that was asked for."""


async def serve_pages(listener: socket.socket, pages: Pages, *, most: int, patience: float) -> None:
    """Until cancelled."""
    async with Port(listener, most=most, patience=patience).accepting(lambda: _Reader(pages)):
        await asyncio.Future()


def _refusal(status: HTTPStatus) -> Page:
    return Page(f"{status.value}: {status.phrase}\n".encode(), status=status)


class _Request(NamedTuple):
    method: bytes
    target: bytes
    host: bytes
    keeps_alive: bool


class _Reader(asyncio.Protocol):
    """One connection. Whoever asks again before reading the answer gets no more."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._parser: HttpRequestParser | None = HttpRequestParser(self)
        self._target = self._host = b""
        self._received = 0
        self._requests: list[_Request] = []

    def _page_for(self, request: _Request) -> Page:
        try:
            url = urlsplit(request.target.decode())._replace(netloc=request.host.decode())
        except ValueError:
            return _refusal(HTTPStatus.BAD_REQUEST)
        if url.path not in self._pages:
            return _refusal(HTTPStatus.NOT_FOUND)
        if request.method not in (b"GET", b"HEAD"):
            return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
        try:
            return self._pages[url.path](url)
        except Exception:
            log.exception("Cannot answer %s.", url.path)
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR)

    def _send(self, page: Page, *, is_last: bool, is_head: bool = False) -> None:
        head = (
            f"HTTP/1.1 {page.status.value} {page.status.phrase}\r\nAllow: GET, HEAD\r\n"
            f"Content-Type: {page.content_type}\r\nContent-Length: {len(page.body)}\r\n"
            f"Connection: {'close' if is_last else 'keep-alive'}\r\n\r\n"
        )
        answered(self._transport)
        self._transport.write(head.encode() + (b"" if is_head else page.body))
        if is_last:
            self._parser = None
            self._transport.close()

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            return
        self._received += len(data)
        is_broken = self._received > _MOST_REQUEST_BYTES
        try:
            self._parser.feed_data(b"" if is_broken else data)
        except (HttpParserError, HttpParserUpgrade):
            is_broken = True
        if self._requests:
            (request, *early), self._requests, self._received = self._requests, [], 0
            is_last = bool(is_broken or early or self._transport.get_write_buffer_size())
            page = self._page_for(request)
            self._send(page, is_last=is_last or not request.keeps_alive, is_head=request.method == b"HEAD")
        elif is_broken:
            self._send(_refusal(HTTPStatus.BAD_REQUEST), is_last=True)

    def connection_lost(self, error: Exception | None) -> None:
        self._parser = None  # which refers back to this

    # Called by the parser.

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"host":
            self._host = value

    def on_headers_complete(self) -> None:
        assert self._parser
        self._keeps_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        assert self._parser
        self._requests.append(
            _Request(self._parser.get_method(), self._target, self._host, self._keeps_alive)
        )
        self._target = self._host = b""
