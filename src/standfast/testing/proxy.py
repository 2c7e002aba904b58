"""A proxy in front of a real API server, which records requests and injects faults."""

import asyncio
import contextlib
import gzip
import re
import secrets
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Self

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from standfast.client.config.tls import KeyPair, Pem, present
from standfast.kinds.base.wire import Json, parse
from standfast.support import clock
from standfast.support.waiting import first_of
from standfast.testing.plane.control_plane import ControlPlane
from standfast.testing.plane.credentials import write_kubeconfig
from standfast.testing.plane.flags import LOOPBACK

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?P<watch>/watch)?"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status$|finalize$)))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>.+))?"
)
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(eq=False)
class Exchange:
    at: float
    verb: str
    """get, list, watch, create, update, patch or delete."""
    path: str
    group: str = ""
    version: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    is_write: bool = False
    """Not so for a dry run or a review, which store nothing."""
    forwarded_at: float | None = None
    status: int = 0
    """The API server's own, or 0 if it gave none."""
    fault: str = ""
    body: bytes = field(default=b"", repr=False)
    answer: Json | None = field(default=None, repr=False)
    """For a write that was stored."""
    takes_any_age: bool = field(default=False, repr=False)
    """A list that a server may answer from a cache that lags."""

    @classmethod
    def of(cls, method: str, path: str, query: Mapping[str, str], body: bytes, now: float) -> "Exchange":
        found = _PATH.fullmatch(path.rstrip("/"))
        if found is None:
            return cls(now, "get", path)
        parts: dict[str, Any] = found.groupdict("")
        is_watch = parts.pop("watch") or query.get("watch", "").lower() in ("true", "1")
        verb = _WRITES.get(method) or ("watch" if is_watch else "get" if parts["name"] else "list")
        stores_nothing = (
            "dryRun" in query or parts["resource"].endswith("reviews") or parts["subresource"] == "token"
        )
        is_write = method in _WRITES and not stores_nothing
        is_lenient = verb == "list" and query.get("resourceVersion") == "0"
        return cls(now, verb, path, is_write=is_write, body=body, takes_any_age=is_lenient, **parts)

    def __str__(self) -> str:
        what = "/".join(filter(None, (self.resource, self.subresource))) or self.path
        where = "/".join(filter(None, (self.namespace, self.name)))
        return " ".join(filter(None, (self.verb, what, where)))


Forward = Callable[[], Awaitable[web.StreamResponse]]
_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse

_BINARY = ("application/vnd.kubernetes.protobuf", "application/cbor")
# These describe one connection, or the framing on it, and not the message.
_OF_ONE_HOP = {
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
}
_TIME_TO_LAND = 5.0
_GONE = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "Expired", "code": 410}


class FaultProxy:
    """One way to a control plane, with a `kubeconfig` of its own. It forwards all, until told otherwise.

    `async on_request(request, forward)` returns the response, which `await forward()` gets from the server.
    `async on_event(request, event)` returns the watch event to pass on, or `None` to drop it.

    It swaps the token, and changes nothing else, except so that it and its hooks can read an answer: for
    writes, watches and under `on_request` it asks for JSON in place of protobuf, and undoes compression.
    """

    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        self.kubeconfig = folder / "proxied.kubeconfig"
        self.exchanges: list[Exchange] = []
        self.on_request: Callable[[web.Request, Forward], Awaitable[web.StreamResponse]] | None = None
        self.on_event: Callable[[web.Request, Json], Awaitable[Json | None]] | None = None
        self._user = ""  # whom it acts as, if not as the administrator
        self._plane = plane
        self._token = secrets.token_hex(24)
        self._open: dict[Exchange, web.Request] = {}
        self._writes: set[asyncio.Task[web.StreamResponse]] = set()
        self._silenced: set[Exchange] = set()
        self._expired: set[str] = set()
        self._is_cut_off = False
        self._is_closing = False

    async def __aenter__(self) -> Self:
        from standfast.support.certificates import Authority  # needs the `cluster` extra

        self._is_closing = False
        authority, own = Authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        chain, key = (each.decode() for each in authority.issue_for_loopback_server())
        present(own, KeyPair(Pem("certificate"), Pem("key")), chain, key)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._plane.ca_file), limit=0)
        self._upstream = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        app = web.Application(client_max_size=8 << 20)
        app.router.add_route("*", "/{path:.*}", self._handle)
        app.on_response_prepare.append(_drop_signature)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True, auto_decompress=False
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0, ssl_context=own).start()
        server = f"https://{LOOPBACK}:{self._runner.addresses[0][1]}"
        write_kubeconfig(self.kubeconfig, server, authority.certificate, self._token)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_closing = True
        self._hang_up_on(lambda _: True)
        await self._runner.cleanup()
        if self._writes:
            await asyncio.wait(self._writes, timeout=_TIME_TO_LAND)
        await self._upstream.close()  # which ends any that are left

    def act_as(self, user: str) -> None:
        """From now on, requests have that user's rights, and not an administrator's."""
        self._user = user

    def silence_watches(self) -> None:
        """Those that are open never send another byte, nor end. New ones work."""
        self._silenced |= {each for each in self._open if each.verb == "watch"}

    def expire_watches(self) -> None:
        """Ends those that are open. Until it has listed again, each is answered with 410."""
        self._expired |= {each.path for each in self._open if each.verb == "watch"}
        self._hang_up_on(lambda exchange: exchange.verb == "watch")

    def cut_off(self) -> None:
        """Nothing gets through, either way, and nothing says so."""
        self._is_cut_off = True
        self._silenced |= set(self._open)

    def reconnect(self) -> None:
        """What was sent meanwhile is lost, and its connection is reset."""
        self._is_cut_off = False
        self._hang_up_on(self._silenced.__contains__)

    def exchange_of(self, request: web.Request) -> Exchange:
        """For a request that a hook was given."""
        return next(exchange for exchange, other in self._open.items() if other is request)

    @staticmethod
    def refusal(
        code: int, reason: str = "", message: str = "injected", headers: Mapping[str, str] | None = None
    ) -> web.Response:
        """An answer as the API server would give it."""
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
        return web.json_response(status | {"message": message}, status=code, headers=headers)

    @staticmethod
    def hang_up(request: web.Request) -> web.Response:
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _hang_up_on(self, is_meant: Callable[[Exchange], bool]) -> None:
        for exchange, request in list(self._open.items()):
            if is_meant(exchange):
                self.hang_up(request)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        # Behind it is an administrator's token, and loopback is open to every user of the machine.
        if not secrets.compare_digest(
            request.headers.get("Authorization", "").encode(errors="replace"),
            f"Bearer {self._token}".encode(),
        ):
            return self.refusal(401, "Unauthorized", "Use the token in the proxy's kubeconfig.")
        exchange = Exchange.of(request.method, request.path, request.query, await request.read(), clock.now())
        if self._is_closing:  # aiohttp logs an error if a handler ends just as its wait for that runs out
            return self.hang_up(request)
        self.exchanges.append(exchange)
        self._open[exchange] = request

        async def forward() -> web.StreamResponse:
            if self._is_cut_off:
                self._silenced.add(exchange)
                await _lose(exchange)
            if not exchange.is_write:
                return await send()
            # It may be stored though its sender hangs up, and only the answer tells.
            self._writes.add(write := asyncio.create_task(send()))
            write.add_done_callback(self._writes.discard)
            return await asyncio.shield(write)

        async def send() -> web.StreamResponse:
            try:
                return await self._forward(request, exchange)
            except aiohttp.ClientError:
                exchange.fault = exchange.fault or "the server is down"
                return self.hang_up(request)

        try:
            response = await (self.on_request(request, forward) if self.on_request else forward())
            if exchange in self._silenced:
                await _lose(exchange)
            return response
        finally:
            del self._open[exchange]
            self._silenced.discard(exchange)

    async def _forward(self, request: web.Request, exchange: Exchange) -> web.StreamResponse:
        if exchange.verb == "list" or (exchange.verb == "watch" and not resumes(request)):
            self._expired.discard(exchange.path)
        elif exchange.verb == "watch" and exchange.path in self._expired:
            exchange.fault = "410"
            event = {"type": "ERROR", "object": _GONE | {"message": "too old resource version"}}
            return web.Response(body=msgspec.json.encode(event) + b"\n", content_type="application/json")
        headers = _passed_on(request.headers)
        headers["Authorization"] = f"Bearer {self._plane.token}"
        if self._user:
            headers["Impersonate-User"] = self._user
        is_read_here = exchange.is_write or exchange.verb == "watch" or self.on_request is not None
        if is_read_here:
            _ask_for_json(headers)
        if exchange.verb == "watch":
            headers.popall("Accept-Encoding", None)  # events are passed on, or dropped, line by line
        url, exchange.forwarded_at = URL(self._plane.server + request.raw_path, encoded=True), clock.now()
        if request.headers.get("Upgrade", "").lower() == "websocket":
            return await self._tunnel(request, exchange, url, headers)
        async with self._upstream.request(
            request.method, url, headers=headers, data=await request.read() or None, allow_redirects=False
        ) as answer:
            exchange.status, passed = answer.status, _passed_on(answer.headers)
            if exchange.verb == "watch" and answer.status == 200:
                return await self._relay(request, exchange, answer, web.StreamResponse(headers=passed))
            body = await answer.read()
        is_packed = passed.get("Content-Encoding") == "gzip"
        if is_packed and self.on_request:  # which may look at the body, or edit it
            body, is_packed = gzip.decompress(body), False
            del passed["Content-Encoding"]
        if exchange.is_write and answer.status < 300:
            with contextlib.suppress(msgspec.DecodeError):
                exchange.answer = parse(gzip.decompress(body) if is_packed else body)
                exchange.name = exchange.name or exchange.answer.get("metadata", {}).get("name", "")
        return web.Response(status=answer.status, body=body, headers=passed)

    async def _tunnel(
        self, request: web.Request, exchange: Exchange, url: URL, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        """A command in a Pod, or a forwarded port."""
        offered = [each.strip() for each in headers.get("Sec-WebSocket-Protocol", "").split(",")]
        others = {
            name: value for name, value in headers.items() if not name.lower().startswith("sec-websocket")
        }
        try:
            server = await self._upstream.ws_connect(url, protocols=offered, headers=others, max_msg_size=0)
        except aiohttp.WSServerHandshakeError as error:
            exchange.status = error.status
            return self.refusal(error.status, message="The API server has refused the connection.")
        exchange.status = 101
        client = web.WebSocketResponse(protocols=[server.protocol or ""], max_msg_size=0, compress=False)

        async def copy(source: _WebSocket, sink: _WebSocket) -> None:
            with contextlib.suppress(ConnectionError):
                async for message in source:
                    if exchange in self._silenced:
                        await _lose(exchange)
                    if message.type is aiohttp.WSMsgType.BINARY:
                        await sink.send_bytes(message.data)
                    elif message.type is aiohttp.WSMsgType.TEXT:
                        await sink.send_str(message.data)

        async with server:
            await client.prepare(request)
            await first_of(copy(client, server), copy(server, client))
        await client.close()
        return client

    async def _relay(
        self,
        request: web.Request,
        exchange: Exchange,
        answer: aiohttp.ClientResponse,
        stream: web.StreamResponse,
    ) -> web.StreamResponse:
        unfinished = b""
        with contextlib.suppress(ConnectionError):
            await stream.prepare(request)
            async for chunk in answer.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    if self.on_event:
                        event = await self.on_event(request, parse(line))
                        line = msgspec.json.encode(event) if event else b""
                    if exchange in self._silenced:
                        await _lose(exchange)
                    if line:
                        await stream.write(line + b"\n")
        return stream


def _passed_on(headers: MultiMapping[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP)


def _ask_for_json(headers: CIMultiDict[str]) -> None:
    """Only where a client prefers a binary form for an answer that is read here. All take JSON too."""
    forms = ",".join(headers.getall("Accept", ())).split(",")
    readable = [each for each in forms if not each.strip().startswith(_BINARY)]
    if readable != forms:
        headers["Accept"] = ",".join(readable) or "application/json"


async def _drop_signature(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.popall("Server", None)


def resumes(request: web.Request) -> bool:
    """Whether a watch goes on from a version, rather than starting with all that exists."""
    return (
        request.query.get("resourceVersion", "0") not in ("", "0")
        and "sendInitialEvents" not in request.query
    )


async def _lose(exchange: Exchange) -> NoReturn:
    """Until the client or the proxy hangs up."""
    exchange.fault = exchange.fault or "silence"
    while True:
        await asyncio.Future()
