"""Long answers that are read line by line, such as watches, and telling quiet ones from dead ones."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable

from standfast.client.config.auth import Authenticator, Credentials, CredentialsError
from standfast.client.errors import ApiError
from standfast.client.http.connection import Connection
from standfast.client.http.pool import ConnectionPool
from standfast.client.http.request import Request
from standfast.support.waiting import Notifier

_PERIOD = 10.0
_LEAST_PATIENCE = 3.0
_MOST_PATIENCE = 30.0
# Flow control exempts this path, so it takes no seat. Any answer will do, even a refusal.
_QUESTION = Request("GET", "/livez", "reach the server", _MOST_PATIENCE, {"exclude": "etcd"}, accept="*/*")


class Heartbeat:
    """Beats while it is held. One serves all the streams of a pool."""

    def __init__(
        self,
        pool: ConnectionPool,
        authenticator: Authenticator,
        message: Callable[[Credentials, Request], bytes],
    ) -> None:
        self.missed_at = -math.inf
        self.misses = Notifier()
        self.now = pool.clock.now
        self._pool = pool
        self._authenticator = authenticator
        self._message = message
        self._holders: set[object] = set()
        self._task: asyncio.Task[None] | None = None

    def hold(self, holder: object) -> None:
        if not self._holders:
            self._task = asyncio.create_task(self._keep_beating(), name="heartbeat")
        self._holders.add(holder)

    def release(self, holder: object) -> None:
        self._holders.discard(holder)
        if self._task and not self._holders:
            self._task.cancel()

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _keep_beating(self) -> None:
        connection: Connection | None = None
        tls, took, has_answered = None, 0.0, False
        try:
            while True:
                pause = _PERIOD
                with contextlib.suppress(CredentialsError):  # requests report it
                    credentials = await self._authenticator.current()
                    began = self.now()
                    try:
                        if not (connection and connection.is_reusable):
                            with self._pool.attempt(tls := credentials.tls) as connections:
                                connection = await connections.take()
                        # A server that is slow on every connection must not pass for dead again and again.
                        patience = min(_LEAST_PATIENCE + 2 * took, _MOST_PATIENCE)
                        connection.send(self._message(credentials, _QUESTION))
                        await connection.read_head(patience)
                        await connection.read_body(patience)
                    except OSError:
                        self._miss()
                        # The watches move to new connections, which need a witness of their own age.
                        pause = 0.0 if has_answered else _PERIOD
                        has_answered = False
                    else:
                        has_answered = True
                    took = self.now() - began
                    if connection and not (connection.is_reusable and tls is credentials.tls):
                        connection.abort()
                await asyncio.sleep(pause)
        finally:
            if connection:
                connection.abort()

    def _miss(self) -> None:
        self.missed_at = self.now()
        self._pool.distrust_all()
        self.misses.notify()


class Stream:
    """It may be silent for any time, so its reader decides when to replace it. The reader closes it."""

    def __init__(
        self, connection: Connection, heartbeat: Heartbeat, explain: Callable[[OSError], ApiError]
    ) -> None:
        self.opened_at = self.heard_at = heartbeat.now()
        self._connection = connection
        self._heartbeat = heartbeat
        self._explain = explain
        self._peeked = b""
        self._is_closed = False
        heartbeat.hold(self)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the way to the server has failed since anything came here."""
        return self._heartbeat.missed_at > self.heard_at

    async def falls_in_doubt(self, seconds: float) -> bool:
        return await self._heartbeat.misses.until(lambda: self.is_in_doubt, seconds)

    async def peek(self, seconds: float) -> bytes | None:
        """How it starts: nothing if it has ended, and `None` if it is silent for that long."""
        try:
            self._peeked = await self._connection.read_piece(seconds)
        except TimeoutError:
            return None
        except OSError as error:
            raise self._explain(error) from None
        return self._peeked

    async def lines(self) -> AsyncIterator[bytes]:
        """They end without an error after `close`."""
        unfinished: list[bytes] = []
        try:
            while chunk := self._peeked or await self._connection.read_piece():
                self._peeked, self.heard_at = b"", self._heartbeat.now()
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    line = b"".join([*unfinished, end])
                    unfinished.clear()
                    if line.strip():
                        yield line
                unfinished.append(rest)
        except OSError as error:
            if not self._is_closed:
                raise self._explain(error) from None

    def close(self) -> None:
        self._is_closed = True
        self._connection.abort()
        self._heartbeat.release(self)
