"""One HTTP/1.1 connection, for one request at a time. httptools parses the answers."""

import asyncio
import contextlib
import socket
import zlib
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

AnswerHeaders = dict[bytes, list[bytes]]  # by their names in lower case

_MOST_UNREAD_BYTES = 256 * 1024
_LARGE_REQUEST = 64 * 1024  # such a one may be refused before it is read, or even sent, to its end
_ONE_TURN = 0.005  # long enough for either event loop to look at its sockets
_KEPT_HEADERS = set(b"content-encoding content-length location retry-after transfer-encoding warning".split())
_KEPT_HEADERS |= {b"sec-websocket-accept", b"sec-websocket-protocol"}
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class BadAnswer(OSError):
    """What came is not HTTP, or is damaged."""


class AnswerTooLarge(Exception):
    """It has passed the limit that its reader gave, and the connection is given up."""


class Connection(asyncio.Protocol):
    """A wait that is given `silence` raises `TimeoutError` when nothing has come for that many seconds."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.transport: asyncio.Transport
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.status = 0
        self.is_single_use = self.may_upgrade = False
        self.headers: AnswerHeaders = {}
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_complete = self._keeps_alive = True
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._is_streamed = self._is_paused = self._is_request_large = False
        self._inflater: zlib._Decompress | None = None
        self._successor: asyncio.Protocol | None = None

    @property
    def is_reusable(self) -> bool:
        is_done = self._is_complete and not self._unread and not self.is_single_use
        return is_done and self._keeps_alive and not (self._failure or self.transport.is_closing())

    def send(self, request: bytes, *, is_streamed: bool = False) -> None:
        """Hands it to the socket before returning. Only a stream's slow reader holds the server back."""
        self.status, self.headers, self._inflater = 0, {}, None
        self._is_complete, self._is_streamed = False, is_streamed
        self._is_request_large = len(request) > _LARGE_REQUEST
        self.write(request)

    def write(self, data: bytes) -> None:
        if self._failure is None and not self.transport.is_closing():
            self.transport.write(data)

    def hand_over(self, successor: asyncio.Protocol) -> None:
        """After an upgrade: it gets all that has come since the answer's head, and all that follows."""
        self._successor = successor
        if early := self._take_unread():
            successor.data_received(early)
        if self.closed.done():
            successor.connection_lost(None)

    def pause(self) -> None:
        if self._failure is None and not self._is_paused:
            self._is_paused = True
            # uvloop drops what its TLS holds when the socket ends, so the socket must rest as well.
            if set_limits := getattr(self.transport, "set_read_buffer_limits", None):
                set_limits(high=1, low=0)
            self.transport.pause_reading()

    def resume(self) -> None:
        if self._is_paused and self._failure is None:
            self.transport.resume_reading()
        self._is_paused = False

    def keep_alive(self) -> None:
        """Has the system notice within a minute if a quiet connection has died."""
        if self._failure is None and (opened := self.transport.get_extra_info("socket")):
            with contextlib.suppress(OSError, AttributeError):  # not every system has these
                opened.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for name, value in _KEEPALIVE.items():
                    opened.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    async def read_head(self, silence: float | None = None) -> None:
        """Returns once `status` and `headers` are there."""
        while not self.status:
            await self._more(silence)

    async def read_piece(self, silence: float | None = None) -> bytes:
        """What has come of the body since the last call. It is empty only at the end."""
        while self._unread or not self._is_complete:
            if not self._unread:
                await self._more(silence)
            elif piece := self._take_unread():
                return piece
        return b""

    async def read_body(self, silence: float | None = None, most_bytes: int | None = None) -> bytes:
        pieces, room = [], most_bytes or 0
        while True:
            pieces.append(piece := self._take_unread(room))
            if most_bytes and (room := room - len(piece)) <= 0:
                self.abort()
                raise AnswerTooLarge
            if self._is_complete:
                return b"".join(pieces)
            await self._more(silence)

    def abort(self, failure: OSError | None = None) -> None:
        """What is still unsent stays so."""
        if self._failure is None:
            self._failure = failure or ConnectionAbortedError("the client was closed")
            self.transport.abort()
            self._wake()

    def _take_unread(self, most: int = 0) -> bytes:
        """Inflating stops at `most` bytes, if that is given."""
        piece = b"".join(self._unread)
        if self._is_paused:
            self.resume()
        self._unread, self._unread_bytes = [], 0
        if self._inflater is None:
            return piece
        try:
            piece = self._inflater.decompress(piece, most)
            has_stopped = bool(most) and len(piece) == most
            if self._is_complete and not (self._inflater.eof or has_stopped):
                raise zlib.error("it ends too early")
            return piece
        except zlib.error as error:
            self.abort(failure := BadAnswer(f"its compressed answer is damaged: {error}"))
            raise failure from None

    async def _more(self, silence: float | None) -> None:
        if self._failure:
            raise self._failure
        self._waiter = waiter = self._loop.create_future()
        if silence is None:
            await waiter
            return
        # After a blocked loop the timer is due before what came meanwhile is read, so that gets a turn first.
        timer = self._loop.call_later(silence, self._loop.call_later, _ONE_TURN, _time_out, waiter)
        try:
            await waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None or self._failure:
            return
        if self.status == 101:
            (self._unread.append if self._successor is None else self._successor.data_received)(data)
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if isinstance(error, HttpParserUpgrade) and self.status == 101:
                self._unread.append(data[error.args[0] :])
            else:
                self.abort(BadAnswer("its answer is not HTTP/1.1"))
        self._wake()

    def pause_writing(self) -> None:
        if self._successor is not None:
            self._successor.pause_writing()

    def resume_writing(self) -> None:
        if self._successor is not None:
            self._successor.resume_writing()

    def eof_received(self) -> None:
        self._keeps_alive = False

    def connection_lost(self, error: Exception | None) -> None:
        tells_its_length = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if self.status and not (tells_its_length or error or self._failure):
            self._is_complete = True  # such an answer ends by hanging up
        if self._failure is None:
            self._failure = error if isinstance(error, OSError) else ConnectionResetError("it hung up")
        self._parser = None  # which refers back to this
        self.transport = asyncio.Transport()  # a traceback may keep this, but need not keep TLS's buffers
        self._wake()
        if not self.closed.done():
            self.closed.set_result(None)
        if self._successor is not None:
            self._successor.connection_lost(None)

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise BadAnswer  # nothing was asked, so it must not pass for the next request's answer

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in _KEPT_HEADERS:
            self.headers.setdefault(name, []).append(value.strip())

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) < 200 and not (status == 101 and self.may_upgrade):
            self.headers = {}  # an interim answer: the real one follows
            return
        is_refused_early = status >= 300 and self._is_request_large
        self.status, self._keeps_alive = status, self._parser.should_keep_alive() and not is_refused_early

    def on_body(self, piece: bytes) -> None:
        if self._inflater is None and self.headers.get(b"content-encoding", [b""])[0].lower() == b"gzip":
            self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)  # not earlier: no body is no damage
        self._unread.append(piece)
        self._unread_bytes += len(piece)
        if self._is_streamed and self._unread_bytes > _MOST_UNREAD_BYTES:
            self.pause()

    def on_message_complete(self) -> None:
        self._is_complete = self.status != 0  # an interim answer has set none


def _time_out(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_exception(TimeoutError())
