"""One HTTP/1.1 connection, for one request at a time. httptools parses the answers."""

import asyncio
import zlib
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

AnswerHeaders = dict[bytes, list[bytes]]  # by their names in lower case

_MOST_UNREAD_BYTES = 256 * 1024  # beyond that, a slow reader holds the server back
_KEPT_HEADERS = {b"content-encoding", b"content-length", b"retry-after", b"transfer-encoding", b"warning"}


class BadAnswer(OSError):
    """What came is not HTTP, or is damaged."""


class Connection(asyncio.Protocol):
    """A wait that is given `silence` raises `TimeoutError` when nothing has come for that many seconds."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.transport: asyncio.Transport
        self.closed: asyncio.Future[None] = self._loop.create_future()
        self.status = 0
        self.headers: AnswerHeaders = {}
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._failure: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._is_complete = self._keeps_alive = True
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._inflater: zlib._Decompress | None = None

    @property
    def is_reusable(self) -> bool:
        return self._is_complete and self._keeps_alive and not (self._unread or self._failure)

    def send(self, request: bytes) -> None:
        """Hands it to the socket before returning."""
        self.status, self.headers, self._is_complete, self._inflater = 0, {}, False, None
        if self._failure is None:
            self.transport.write(request)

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

    async def read_body(self, silence: float | None = None) -> bytes:
        pieces = [self._take_unread()]
        while not self._is_complete:
            await self._more(silence)
            pieces.append(self._take_unread())
        return b"".join(pieces)

    def abort(self, failure: OSError | None = None) -> None:
        """What is still unsent stays so."""
        if self._failure is None:
            self._failure = failure or ConnectionAbortedError("the client was closed")
            self.transport.abort()
            self._wake()

    def _take_unread(self) -> bytes:
        piece = b"".join(self._unread)
        if self._unread_bytes > _MOST_UNREAD_BYTES and self._failure is None:
            self.transport.resume_reading()
        self._unread, self._unread_bytes = [], 0
        if self._inflater is None:
            return piece
        try:
            return self._inflater.decompress(piece)
        except zlib.error as error:
            self.abort(failure := BadAnswer(f"its compressed answer is damaged: {error}"))
            raise failure from None

    async def _more(self, silence: float | None) -> None:
        if self._failure:
            raise self._failure
        self._waiter = self._loop.create_future()
        if silence is None:
            await self._waiter
        else:
            async with asyncio.timeout(silence):
                await self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    # Called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None or self._failure:
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.abort(BadAnswer("its answer is not HTTP/1.1"))
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        tells_its_length = b"content-length" in self.headers or b"transfer-encoding" in self.headers
        if self.status and not (tells_its_length or error or self._failure):
            self._is_complete = True  # such an answer ends by hanging up
        if self._failure is None:
            self._failure = error if isinstance(error, OSError) else ConnectionResetError("it hung up")
        self._parser = None  # which refers back to this
        self._wake()
        if not self.closed.done():
            self.closed.set_result(None)

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self._is_complete:
            raise BadAnswer  # nothing was asked, so it must not pass for the next request's answer

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in _KEPT_HEADERS:
            self.headers.setdefault(name, []).append(value.strip())

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:  # else the real one follows
            self.status, self._keeps_alive = status, self._parser.should_keep_alive()
            if self.headers.get(b"content-encoding", [b""])[0].lower() == b"gzip":
                self._inflater = zlib.decompressobj(16 + zlib.MAX_WBITS)

    def on_body(self, piece: bytes) -> None:
        self._unread.append(piece)
        if self._unread_bytes <= _MOST_UNREAD_BYTES < self._unread_bytes + len(piece):
            self.transport.pause_reading()
        self._unread_bytes += len(piece)

    def on_message_complete(self) -> None:
        self._is_complete = self.status != 0
