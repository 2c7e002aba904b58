"""A WebSocket that carries Kubernetes' numbered streams.

aiohttp speaks the protocol, but over a connection that the client's own transport has upgraded. So
credentials, proxies, retries and the fence are those of any other request.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
from aiohttp import WSMsgType
from aiohttp.client_proto import ResponseHandler

from standfast.client.errors import Dropped, Forbidden, ProtocolRefused, Unavailable, refusal_of
from standfast.client.http.connection import Connection
from standfast.client.http.request import Request
from standfast.support.errors import StandfastError
from standfast.support.waiting import running

_LARGEST_MESSAGE = 32 * 1024
_FENCE_PERIOD = 0.05  # a fence closes by the clock, so it tells nobody
_PING_PERIOD = 10.0
_MOST_UNANSWERED_PINGS = 6
_NORMAL_CLOSURE = (1000).to_bytes(2)
_ASKING = ("Upgrade", "Connection", "Sec-WebSocket-Version", "Sec-WebSocket-Key", "Sec-WebSocket-Protocol")


class Channel:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse, request: Request, wire: Connection) -> None:
        self._socket = socket
        self._request = request
        self._wire = wire
        self._is_waiting = False
        self._unanswered_pings = 0

    async def send(self, stream: int, data: bytes) -> None:
        """Waits while the far side lags. A failure shows in `receive`."""
        with contextlib.suppress(OSError):
            for start in range(0, len(data), _LARGEST_MESSAGE):
                await self._socket.send_bytes(bytes([stream]) + data[start : start + _LARGEST_MESSAGE])
                await asyncio.sleep(0)  # a fast connection would never let the loop turn

    async def say_goodbye(self) -> None:
        """The far side answers once it has taken in all that came before."""
        with contextlib.suppress(OSError):
            await self._socket.send_frame(_NORMAL_CLOSURE, WSMsgType.CLOSE)

    async def receive(self) -> tuple[int, bytes] | None:
        """A stream's number with its next data, or `None` after the far side's goodbye."""
        while True:
            self._is_waiting = True
            message = await self._socket.receive()
            self._is_waiting = False
            if message.type is WSMsgType.CLOSE:
                return None
            if message.type not in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                raise self._why_lost()
            self._unanswered_pings = 0
            if message.type is WSMsgType.PING:
                with contextlib.suppress(OSError):
                    await self._socket.pong(message.data)
            elif message.type is WSMsgType.BINARY and message.data:
                return message.data[0], message.data[1:]

    async def keep_pinging(self) -> None:
        """It also keeps load balancers from forgetting a quiet connection."""
        while self._unanswered_pings <= _MOST_UNANSWERED_PINGS:
            await asyncio.sleep(_PING_PERIOD)
            self._unanswered_pings += self._is_waiting  # a slow reader has yet to come to the answers
            with contextlib.suppress(OSError):
                await self._socket.ping()
        self._wire.abort()

    async def keep_to_fence(self) -> None:
        if gate := self._request.gate:
            while gate.is_open:  # noqa: ASYNC110
                await asyncio.sleep(_FENCE_PERIOD)
            self._wire.abort()
            self._request.settle(answered=False)  # its user may be busy, and learn of it much later

    def _why_lost(self) -> Exception:
        try:
            if self._request.gate:
                self._request.gate.check()
        except StandfastError as error:  # which says that nothing was sent
            action = self._request.action
            return type(error)(f"This replica no longer leads, so it cut its connection to {action}.")
        if self._unanswered_pings > _MOST_UNANSWERED_PINGS:
            return Dropped(f"the connection was silent for {_MOST_UNANSWERED_PINGS * _PING_PERIOD:g}s")
        return Dropped("the connection was lost")


@contextlib.asynccontextmanager
async def open_channel(
    connect: Callable[[Request], Awaitable[Connection]], request: Request, protocol: str
) -> AsyncIterator[Channel]:
    refused = ProtocolRefused(f"Cannot {request.action}: the server does not speak {protocol}.")
    connector = _Connector(connect, request)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
        try:
            socket = await session.ws_connect(
                "http://pod.invalid", protocols=[protocol], autoclose=False, autoping=False
            )
        except Forbidden as error:
            # Go's WebSocket server refuses a protocol with a bare 403.
            raise refused if error.status == 403 and not refusal_of(error).message else error from None
        except aiohttp.ClientError:
            raise Unavailable(f"Cannot {request.action}: the server's WebSocket is faulty.") from None
        try:
            if not socket.protocol:
                raise refused
            channel = Channel(socket, request, connector.wire.go_live())
            async with running(channel.keep_to_fence()), running(channel.keep_pinging()):
                yield channel
        finally:
            connector.wire.close()  # first, so that aiohttp waits for no goodbye
            await socket.close()


class _Connector(aiohttp.BaseConnector):
    """Makes aiohttp's handshake for it. The address that aiohttp was given is never used."""

    def __init__(self, connect: Callable[[Request], Awaitable[Connection]], request: Request) -> None:
        super().__init__(force_close=True)
        self._connect = connect
        self._request = request
        self.wire: _Wire

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: Any, **__: Any) -> ResponseHandler:
        self._request.upgrade = tuple(f"{name}: {req.headers[name]}" for name in _ASKING)
        connection = await self._connect(self._request)
        handler = ResponseHandler(asyncio.get_running_loop())
        self.wire = _Wire(connection, self._request, handler)
        handler.connection_made(self.wire)
        return handler


class _Wire(asyncio.Transport):
    """What aiohttp takes for its socket. Its request goes nowhere, and gets the answer that ours got."""

    def __init__(self, connection: Connection, request: Request, handler: ResponseHandler) -> None:
        super().__init__()
        self._connection = connection
        self._gate = request.gate
        self._handler = handler
        self._has_answered = self._is_live = self._is_closing = False

    def go_live(self) -> Connection:
        self._is_live = True
        self._connection.hand_over(self._handler)
        return self._connection

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._has_answered:
            self._has_answered = True
            head = [b"HTTP/1.1 101 Switching Protocols", b"Upgrade: websocket", b"Connection: upgrade"]
            headers = self._connection.headers
            head += (b"%s: %s" % (name, headers[name][0]) for name in headers if name.startswith(b"sec-"))
            asyncio.get_running_loop().call_soon(self._handler.data_received, b"\r\n".join([*head, b"\r\n"]))
        elif self._gate and not self._gate.is_open:
            self._connection.abort()
        elif self._is_live:
            self._connection.write(bytes(data))

    def pause_reading(self) -> None:
        self._connection.pause()

    def resume_reading(self) -> None:
        self._connection.resume()

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        self._connection.abort()
        if not (self._is_live or self._is_closing):
            asyncio.get_running_loop().call_soon(self._handler.connection_lost, None)
        self._is_closing = True

    abort = close
