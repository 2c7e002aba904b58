"""A long answer that is read line by line, such as a watch's."""

from collections.abc import AsyncIterator, Callable

from standfast.client.connection import Connection
from standfast.client.errors import ApiError
from standfast.client.heartbeat import Heartbeat
from standfast.support import clock


class Stream:
    """It may be silent for any time, so its reader decides when to replace it. The reader closes it."""

    def __init__(
        self, connection: Connection, heartbeat: Heartbeat, explain: Callable[[OSError], ApiError]
    ) -> None:
        self.opened_at = self.heard_at = clock.now()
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
                self._peeked, self.heard_at = b"", clock.now()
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
