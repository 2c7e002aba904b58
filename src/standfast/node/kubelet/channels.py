"""Kubernetes' WebSocket channel protocols: the first byte of each message names its stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any

from aiohttp import WSMsgType, web

from standfast.operator.ports.app import AppPort
from standfast.support.waiting import first_of

V4, V5 = "v4.channel.k8s.io", "v5.channel.k8s.io"
CHUNK = 1 << 16
TIME_TO_READ_THE_REST = 3600.0  # a pager may hold the last output back

_LARGEST_MESSAGE = 32 << 20  # the kubelet's
_HEARTBEAT = 1.0


class Channels:
    def __init__(self, request: web.Request, protocols: Sequence[str], otherwise: str) -> None:
        """Refuses a request for any other protocol, in the words of `otherwise`."""
        self._request = request
        self._socket = web.WebSocketResponse(
            protocols=protocols, compress=False, max_msg_size=_LARGEST_MESSAGE, timeout=TIME_TO_READ_THE_REST
        )
        if not self._socket.can_prepare(request).protocol:
            raise web.HTTPBadRequest(text=otherwise)

    async def serve(self, port: AppPort, work: Callable[[], Coroutine[Any, Any, None]]) -> web.StreamResponse:
        """Until the work is done, or the client has gone."""
        await self._socket.prepare(self._request)
        with port.answering(self._request), contextlib.suppress(ConnectionError):
            await first_of(work(), self._keep_beating())
            await self._socket.close()
        return self._socket

    async def send(self, channel: int, data: bytes) -> None:
        """Waits while the client is behind."""
        await self._socket.send_bytes(bytes([channel]) + data)

    async def received(self) -> AsyncIterator[tuple[int, bytes]]:
        async for message in self._socket:
            if message.type in (WSMsgType.BINARY, WSMsgType.TEXT) and message.data:
                data = message.data.encode() if isinstance(message.data, str) else message.data
                yield data[0], data[1:]

    async def _keep_beating(self) -> None:
        """While input is held back, the client's pings go unread, and only a write shows that it has gone."""
        while True:
            await asyncio.sleep(_HEARTBEAT)
            await self._socket.pong()
