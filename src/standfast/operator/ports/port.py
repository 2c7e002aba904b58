"""Serves HTTP on a listening socket, so that no client can use up the process's descriptors.

Refusing newcomers at the limit would let a flood fail the probes. So a newcomer takes the place of the
connection that has kept us waiting longest, among those of the address that has the most.
"""

import asyncio
import collections
import contextlib
import logging
import math
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from standfast.support import clock
from standfast.support.waiting import running

log = logging.getLogger("standfast")

REQUEST_SECONDS = 10.0  # for a whole request to arrive, with the TLS handshake before it
IDLE_SECONDS = 120.0  # Go's clients hang up first, after 90 s
_SHARE_OF_DESCRIPTORS = 4
_BACKLOG = 4096  # the kernel's queue costs no descriptors
_WARNING_PAUSE = 60.0
_RETRY_PAUSE = 0.02
_TIME_TO_FLUSH = 0.1


class _Connection(asyncio.Protocol):
    """Stands between a transport and the HTTP protocol, and keeps the time that the client has left."""

    def __init__(self, peer: str, http: asyncio.Protocol) -> None:
        self.peer = peer
        self.http = http
        self.transport: asyncio.Transport | None = None
        self.waiting_since = clock.now()  # infinite while it is the client who waits
        self.deadline = asyncio.timeout(REQUEST_SECONDS)
        self.lost = asyncio.Event()
        self._is_idle = False

    @property
    def is_at_rest(self) -> bool:
        sending = self.transport and (self.transport.is_closing() or self.transport.get_write_buffer_size())
        return self._is_idle and not sending

    def allow(self, seconds: float | None, *, is_idle: bool = False) -> None:
        self._is_idle = is_idle
        self.waiting_since = math.inf if seconds is None else clock.now()
        with contextlib.suppress(RuntimeError):  # its time is up already
            self.deadline.reschedule(None if seconds is None else asyncio.get_running_loop().time() + seconds)

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self.http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._is_idle:
            self.allow(REQUEST_SECONDS)
        self.http.data_received(data)

    def pause_writing(self) -> None:
        self.http.pause_writing()

    def resume_writing(self) -> None:
        self.http.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
        if self.transport:
            self.http.connection_lost(error)


class Port:
    def __init__(self, listener: socket.socket, *, most: int, patience: float) -> None:
        """Keeps `most` connections. None gives way before it has kept us waiting for `patience` seconds."""
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        is_unlimited = descriptors == resource.RLIM_INFINITY
        self._most = most if is_unlimited else min(most, descriptors // _SHARE_OF_DESCRIPTORS)
        self._listener = listener
        self._patience = patience
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._warned_at = -math.inf

    @contextlib.asynccontextmanager
    async def accepting(
        self,
        http: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None = None,
        finish: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[None]:
        """`finish` comes between the last new connection and the closing of those that are open."""
        self._listener.setblocking(False)
        self._listener.listen(_BACKLOG)
        try:
            async with running(self._accept(http, tls)):
                yield
        finally:
            self._listener.close()
            if finish:
                await finish()
            await self._close_all()

    async def _accept(self, http: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                accepted, address = await loop.sock_accept(self._listener)
            except OSError as error:
                self._warn(f"cannot accept a connection: {error.strerror}")
                await asyncio.sleep(_RETRY_PAUSE)
                continue
            connection = _Connection(address[0], http())
            self._open[connection] = asyncio.create_task(self._keep(connection, accepted, tls))
            await asyncio.sleep(0)  # however many are queued, the loop's other work goes on
            while len(self._open) > self._most:
                await self._make_room()

    async def _keep(
        self, connection: _Connection, accepted: socket.socket, tls: ssl.SSLContext | None
    ) -> None:
        loop = asyncio.get_running_loop()
        try:
            with contextlib.suppress(OSError):  # a failed handshake, or the deadline
                async with connection.deadline:
                    await loop.connect_accepted_socket(lambda: connection, accepted, ssl=tls)
                    await connection.lost.wait()
        finally:
            del self._open[connection]
            if connection.transport:
                connection.transport.abort()

    async def _make_room(self) -> None:
        waiting = [each for each in self._open if each.waiting_since < math.inf]
        counts = collections.Counter(each.peer for each in waiting)
        slowest = min(waiting, key=lambda each: (-counts[each.peer], each.waiting_since), default=None)
        if slowest is None or clock.now() - slowest.waiting_since < self._patience:
            await asyncio.sleep(_RETRY_PAUSE)
            return
        self._warn(f"has its limit of {self._most} connections, and drops the slowest from {slowest.peer}")
        task = self._open[slowest]
        task.cancel()
        await asyncio.wait([task])

    async def _close_all(self) -> None:
        if busy := [task for connection, task in self._open.items() if not connection.is_at_rest]:
            await asyncio.wait(busy, timeout=_TIME_TO_FLUSH)
        tasks = list(self._open.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _warn(self, trouble: str) -> None:
        if clock.now() - self._warned_at >= _WARNING_PAUSE:
            self._warned_at = clock.now()
            log.warning("Port %d %s.", self._listener.getsockname()[1], trouble)


def allow(transport: asyncio.BaseTransport | None, seconds: float | None, *, is_idle: bool = False) -> None:
    """Gives the client that long for its next step. `None` is for while it waits for us."""
    if transport and isinstance(connection := transport.get_protocol(), _Connection):
        connection.allow(seconds, is_idle=is_idle)


def answered(transport: asyncio.BaseTransport | None) -> None:
    allow(transport, IDLE_SECONDS, is_idle=True)
