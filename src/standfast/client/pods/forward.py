"""A port on this machine that leads to a port of a Pod. Each connection gets a WebSocket of its own."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import logging
import socket
import struct
from collections.abc import AsyncIterator, Awaitable
from typing import NamedTuple

from standfast.client.errors import ApiError, Dropped, Unavailable, refusal_of
from standfast.client.pods.access import PodAccess
from standfast.client.pods.relay import Relay
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.waiting import running

log = logging.getLogger("standfast.client")

_HOST = "127.0.0.1"
_PROTOCOL = "v4.channel.k8s.io"  # which the API server passes on to the node
_MOST_CONNECTIONS = 128
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class PortForward(NamedTuple):
    """Where to connect."""

    host: str
    port: int


@contextlib.asynccontextmanager
async def forwarding(access: PodAccess, port: int, local_port: int) -> AsyncIterator[PortForward]:
    for name, value, least in (("port", port, 1), ("local_port", local_port, 0)):
        if type(value) is not int or not least <= value <= 65535:
            raise UsageError(f"{name} must be a number from {least} to 65535, not {value!r}.")
    forward = _Forward(access, port)
    with contextlib.closing(access.api.transport.closing()) as client_closing:
        await forward.probe()
        try:
            listener = socket.create_server((_HOST, local_port), backlog=_MOST_CONNECTIONS)
        except OSError as error:
            raise UsageError(
                f"Cannot listen on {_HOST}:{local_port} ({describe(error)}). "
                "Leave local_port= out for a free one."
            ) from None
        with listener:
            async with running(forward.serve(listener, client_closing)):
                try:
                    yield PortForward(_HOST, listener.getsockname()[1])
                except Exception as error:
                    # All that a driver can say is that its connection was reset.
                    if forward.failure and not isinstance(error, StandfastError):
                        raise forward.failure from error
                    raise
                await forward.finish()
    if forward.failure and not forward.got_through:
        raise forward.failure


class _Forward:
    def __init__(self, access: PodAccess, port: int) -> None:
        self.failure: StandfastError | None = None  # of a connection, unless a later one has worked
        self.got_through = False  # whether that connection had been answered
        self._access = access
        # Made here, so that each connection is held to the gates of the code that opened the block.
        self._request = access.request("portforward", f"forward port {port} of", {"ports": str(port)})
        self._request.leaves_doubt = False
        self._connections: dict[asyncio.Task[None], socket.socket] = {}
        self._listener: socket.socket | None = None
        self._finishing = asyncio.Event()

    async def probe(self) -> None:
        """Without an upgrade the API server checks the rights and the Pod, and goes no further."""
        request = copy.copy(self._request)
        try:
            (await self._access.open(request)).abort()
        except ApiError as error:
            if error.status not in (400, 426) or "host assigned" in refusal_of(error).message:
                raise
        finally:
            request.settle(answered=True)

    async def serve(self, listener: socket.socket, client_closing: Awaitable[None]) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        self._listener = listener
        loop.add_reader(listener, self._accept)
        try:
            await client_closing
        finally:
            self._stop_listening()
            connections = dict(self._connections)
            for task in connections:
                task.cancel()
            if connections:
                await asyncio.wait(connections)

    async def finish(self) -> None:
        """Lets what has been written to the connections reach the Pod."""
        await asyncio.sleep(0)
        self._accept()
        self._stop_listening()
        self._finishing.set()
        for local in self._connections.values():
            with contextlib.suppress(OSError):
                local.shutdown(socket.SHUT_RD)
        if self._connections and (await asyncio.wait(self._connections, timeout=self._request.timeout))[1]:
            self._fail("the Pod did not take all that was sent to it")

    def _accept(self) -> None:
        while self._listener:
            try:
                local = self._listener.accept()[0]
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                self._stop_listening()
                self._fail(describe(error))
                return
            local.setblocking(False)
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # Until it has ended well, so that a failure never passes for the end of the data.
            local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            if len(self._connections) >= _MOST_CONNECTIONS:
                local.close()
                self._fail(f"{_MOST_CONNECTIONS} connections are open already")
                continue
            task = asyncio.create_task(self._relay(local))
            self._connections[task] = local
            task.add_done_callback(lambda done: self._connections.pop(done).close())

    def _stop_listening(self) -> None:
        if listener := self._listener:
            self._listener = None
            asyncio.get_running_loop().remove_reader(listener)
            listener.close()

    async def _relay(self, local: socket.socket) -> None:
        relay = Relay(local, self._on_answer, self._finishing)
        try:
            async with self._access.channel(copy.copy(self._request), _PROTOCOL) as channel:
                await relay.run(channel)
        except Dropped as why:
            self._fail(str(why), got_through=relay.was_answered)
        except StandfastError as error:
            self._note(error)
        else:
            if not relay.has_discarded:
                local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes(len(_RESET_ON_CLOSE)))

    def _on_answer(self) -> None:
        self.failure = None

    def _fail(self, why: str, *, got_through: bool = False) -> None:
        self._note(Unavailable(f"Cannot {self._request.action}: {why}"), got_through=got_through)

    def _note(self, error: StandfastError, *, got_through: bool = False) -> None:
        if str(error) != str(self.failure):
            log.warning("%s", error)
        self.failure, self.got_through = error, got_through
