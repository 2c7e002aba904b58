"""One forwarded connection: copies between a local socket and a Pod's channel."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from standfast.client.errors import Dropped
from standfast.support.waiting import first_of, running

if TYPE_CHECKING:
    from standfast.client.pods.channel import Channel

_DATA, _ERROR = 0, 1
_PREFIX = 2  # each stream starts with the port's number
_MOST_ERROR_BYTES = 1000
_READ_SIZE = 256 * 1024
# The protocol cannot pass on that the local side has stopped sending. So the Pod may go on until it has
# been silent for this long.
_LINGER = 1.0


class Relay:
    def __init__(self, local: socket.socket, on_answer: Callable[[], None], finishing: asyncio.Event) -> None:
        self.was_answered = self.has_discarded = False
        self._local = local
        self._on_answer = on_answer
        self._finishing = finishing
        self._is_active = self._is_delivering = self._has_said_goodbye = False

    async def run(self, channel: Channel) -> None:
        """Raises `Dropped` if the far side fails."""
        async with running(self._to_pod(channel)):
            try:
                await self._from_pod(channel)
            except Dropped:
                if not (self._has_said_goodbye and self.was_answered):
                    raise

    async def _to_pod(self, channel: Channel) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            while data := await loop.sock_recv(self._local, _READ_SIZE):
                await channel.send(_DATA, data)
        if not self.was_answered:
            await asyncio.sleep(_LINGER)  # a goodbye would silence the node, which may have a failure to tell
        self._is_active = True
        while (self._is_active or self._is_delivering) and not self._finishing.is_set():
            self._is_active = False
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._finishing.wait(), _LINGER)
        self._has_said_goodbye = True
        await channel.say_goodbye()

    async def _from_pod(self, channel: Channel) -> None:
        skipped, complaint = 0, b""
        try:
            while message := await channel.receive():
                stream, data = message
                if stream == _ERROR:
                    complaint = (complaint + data)[:_MOST_ERROR_BYTES]
                elif stream == _DATA:
                    data, skipped = data[_PREFIX - skipped :], min(skipped + len(data), _PREFIX)
                    if data and not self.has_discarded:
                        await self._deliver(data)
        except Dropped:
            if not complaint[_PREFIX:]:
                raise
        if said := complaint[_PREFIX:]:
            raise Dropped(said.decode(errors="replace"))

    async def _deliver(self, data: bytes) -> None:
        """Gives up if the local side is gone, or does not read when the forward ends."""
        if not self.was_answered:
            self.was_answered = True
            self._on_answer()
        self._is_delivering = True
        with contextlib.suppress(OSError):
            with contextlib.suppress(BlockingIOError):
                data = data[self._local.send(data) :]
            if data:
                await first_of(self._deliver_slowly(data), self._finishing.wait())
            else:
                self._is_delivering = False
        self.has_discarded = self._is_delivering
        self._is_active, self._is_delivering = not self.has_discarded, False

    async def _deliver_slowly(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self._local, data)
        self._is_delivering = False
