"""From a host's name to an open socket."""

import asyncio
import contextvars
import socket
from collections.abc import Sequence

import aiohappyeyeballs
from yarl import URL

from standfast.support import clock

_HEAD_START = 0.25  # of each address of a host over the next
_SHARED_FOR = 2.0  # short, so that a look-up which hangs or is out of date does not cost a lock

_Addresses = Sequence[aiohappyeyeballs.AddrInfoType]


class Host:
    """Connections share one look-up, because each takes one of the loop's few threads while DNS is slow."""

    def __init__(self, url: URL) -> None:
        self._name, self._port = url.raw_host, url.port
        self._lookup: asyncio.Task[_Addresses] | None = None
        self._shared_until = 0.0

    async def connect(self) -> socket.socket:
        try:
            addresses = await self._addresses()
            return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_HEAD_START)
        except UnicodeError:
            raise OSError(f"{self._name} is no host name") from None
        except OSError:
            self._lookup = None  # the name may lead elsewhere by now
            raise

    async def _addresses(self) -> _Addresses:
        try:
            return socket.getaddrinfo(
                self._name, self._port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
            )
        except socket.gaierror:
            return await asyncio.shield(self._shared_lookup())

    def _shared_lookup(self) -> asyncio.Task[_Addresses]:
        loop = asyncio.get_running_loop()
        lookup = self._lookup
        if not lookup or lookup.get_loop() is not loop or clock.now() >= self._shared_until:
            asking = loop.getaddrinfo(self._name, self._port, type=socket.SOCK_STREAM)
            # Outside the caller's context, or a pass would have to wait for that thread as for its own.
            self._lookup = lookup = loop.create_task(asking, context=contextvars.Context())
            self._shared_until = clock.now() + _SHARED_FOR
            lookup.add_done_callback(lambda done: done.cancelled() or done.exception())  # all may have left
        return lookup
