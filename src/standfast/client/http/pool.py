"""Open connections to one API server, which can all be given up at once."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator

from standfast.client.http.connection import Connection
from standfast.client.http.route import Route
from standfast.support.clock import Clock
from standfast.support.waiting import Notifier

_LAST_CHANCE = 2.0  # a request on a healthy connection is mostly answered by then
_LONGEST_IDLE = 15.0  # load balancers forget idle connections, often without a word
_TIME_TO_CLOSE = 1.0


class ConnectionGroup:
    """Connections that share a client certificate, and that lose our trust together."""

    def __init__(self, pool: "ConnectionPool", tls: ssl.SSLContext | None) -> None:
        self.tls = tls
        self.is_retired = False
        self._pool = pool
        self._idle: list[tuple[float, Connection]] = []  # each with the end of its idle time, earliest first
        self._sweep: asyncio.TimerHandle | None = None

    async def take(self) -> Connection:
        while self._idle:
            until, connection = self._idle.pop()
            if connection.is_reusable and self._pool.clock.now() < until:
                return connection
            connection.abort()
        return await self._pool.connect(self.tls)

    def give_back(self, connection: Connection) -> None:
        if self.is_retired or not connection.is_reusable:
            connection.abort()
            return
        self._idle.append((self._pool.clock.now() + _LONGEST_IDLE, connection))
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_LONGEST_IDLE, self._close_stale)

    def retire(self) -> None:
        """Those in use are closed when they come back."""
        self.is_retired = True
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop()[1].abort()

    def _close_stale(self) -> None:
        while self._idle and self._idle[0][0] <= self._pool.clock.now():
            self._idle.pop(0)[1].abort()
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(_LONGEST_IDLE, self._close_stale) if self._idle else None


class ConnectionPool:
    """Belongs to the event loop that first uses it."""

    def __init__(self, route: Route, clock: Clock) -> None:
        self.is_closed = False
        self.clock = clock
        self._route = route
        self._open: dict[Connection, None] = {}
        self._current = ConnectionGroup(self, None)
        self._movable: dict[asyncio.Timeout, None] = {}
        self._closing = Notifier()

    @contextlib.contextmanager
    def attempt(
        self, tls: ssl.SSLContext | None, timer: asyncio.Timeout | None = None, *, may_move: bool = False
    ) -> Iterator[ConnectionGroup]:
        """`may_move` is for an attempt that can be made again on a new connection: see `distrust_all`."""
        if tls is not self._current.tls or self._current.is_retired:
            self._current.retire()  # open connections still carry the previous client certificate
            self._current = ConnectionGroup(self, tls)
        group = self._current
        if timer and may_move:
            self._movable[timer] = None
        try:
            yield group
        except (TimeoutError, asyncio.CancelledError) as error:
            if isinstance(error, TimeoutError) or (timer and timer.expired()):
                group.retire()  # where one went silent, the idle ones probably have too
            raise
        finally:
            if timer:
                self._movable.pop(timer, None)

    async def connect(self, tls: ssl.SSLContext | None, detour: Route | None = None) -> Connection:
        """One that takes a `detour` to another server is never handed out again."""
        if not self.is_closed:
            connection = await (detour or self._route).connect(tls)
            connection.is_single_use = detour is not None
            if not self.is_closed:
                self._open[connection] = None
                connection.closed.add_done_callback(lambda _: self._open.pop(connection))
                return connection
            connection.abort()
        raise ConnectionAbortedError("the client was closed")

    async def pause(self, seconds: float | None) -> None:
        """Returns early once the pool is closed."""
        await self._closing.until(lambda: self.is_closed, seconds)

    def distrust_all(self) -> None:
        """Any connection that is open now may be dead."""
        self._current.retire()
        soon = asyncio.get_running_loop().time() + _LAST_CHANCE
        for timer in self._movable:
            if not timer.expired():
                timer.reschedule(min(timer.when() or soon, soon))

    async def close(self) -> None:
        self.is_closed = True
        self._closing.notify()
        self._current.retire()
        for connection in self._open:
            connection.abort()
        if self._open:
            await asyncio.wait([connection.closed for connection in self._open], timeout=_TIME_TO_CLOSE)
