"""The way to an API server: straight there, or through an HTTP or a SOCKS proxy."""

import asyncio
import base64
import contextlib
import contextvars
import importlib.util
import socket
import ssl
from collections.abc import Sequence

import aiohappyeyeballs
from yarl import URL

from standfast.client.config.loading import ClusterConfig
from standfast.client.http.connection import Connection
from standfast.support import clock
from standfast.support.errors import UsageError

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


_CONNECT_TIMEOUT = 10.0


class ProxyFailure(OSError):
    """The proxy was not reached."""

    def __init__(self, reason: Exception) -> None:
        self.reason = reason


class ProxyRefusal(OSError):
    """The proxy was reached, and said no."""


class Route:
    def __init__(self, config: ClusterConfig) -> None:
        self._server = server = URL(config.server, encoded=True)
        self._server_name = config.tls_server_name or server.raw_host or ""
        self._proxy = proxy = URL(config.proxy_url) if config.proxy_url else None
        self._is_socks = proxy is not None and proxy.scheme == "socks5"
        if proxy and self._is_socks:
            _check_socks(proxy)
        self._first_hop = Host(proxy or server)
        # Without TLS there is no tunnel: the proxy reads each request, and so is told in each where it goes.
        self._is_forwarded = proxy is not None and not self._is_socks and server.scheme == "http"
        self._prefix = config.server if self._is_forwarded else server.raw_path.rstrip("/")
        self._headers = [f"Host: {server.host_port_subcomponent}"]
        self._headers += self._proxy_login() if self._is_forwarded else ()

    def head(self, method: str, target: str, headers: Sequence[str]) -> bytes:
        return _head([f"{method} {self._prefix}{target} HTTP/1.1", *self._headers, *headers])

    async def connect(self, tls: ssl.SSLContext | None) -> Connection:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            if self._proxy is None:
                return await _over(await self._first_hop.connect(), tls, self._server_name)
            if self._is_socks:
                return await _over(await self._socks_socket(self._proxy), tls, self._server_name)
            to_proxy = await self._reach(self._proxy, tls)
            if tls is None:
                return to_proxy
            try:
                return await self._tunnel(to_proxy, tls)
            except BaseException:
                to_proxy.abort()
                raise

    async def _reach(self, proxy: URL, tls: ssl.SSLContext | None) -> Connection:
        proxy_tls = (tls or ssl.create_default_context()) if proxy.scheme == "https" else None
        try:
            return await _over(await self._first_hop.connect(), proxy_tls, proxy.raw_host or "")
        except OSError as error:
            raise ProxyFailure(error) from None

    async def _tunnel(self, to_proxy: Connection, tls: ssl.SSLContext) -> Connection:
        where = f"{self._server.host_subcomponent}:{self._server.port}"
        to_proxy.send(_head([f"CONNECT {where} HTTP/1.1", f"Host: {where}", *self._proxy_login()]))
        await to_proxy.read_head()
        if to_proxy.status >= 300:
            raise ProxyRefusal(f"HTTP {to_proxy.status}")
        connection = Connection()
        transport = None
        # If the proxy has hung up, asyncio raises one of these, and uvloop returns a transport with no TLS.
        with contextlib.suppress(TypeError, AttributeError):
            transport = await asyncio.get_running_loop().start_tls(
                to_proxy.transport, connection, tls, server_hostname=self._server_name.rstrip(".")
            )
        if transport is None or transport.get_extra_info("cipher") is None:
            raise ConnectionResetError("the proxy closed its tunnel")
        connection.connection_made(transport)
        return connection

    async def _socks_socket(self, proxy: URL) -> socket.socket:
        from python_socks import ProxyConnectionError, ProxyError, ProxyType
        from python_socks.async_.asyncio import Proxy

        socks = Proxy(
            ProxyType.SOCKS5, proxy.raw_host or "", proxy.port or 0, proxy.user, proxy.password, rdns=True
        )
        try:
            return await socks.connect(self._server.raw_host or "", self._server.port or 0)
        except ProxyConnectionError as error:
            raise ProxyFailure(error.__cause__ if isinstance(error.__cause__, OSError) else error) from None
        except ProxyError as error:
            raise ProxyRefusal(str(error)) from None

    def _proxy_login(self) -> list[str]:
        if self._proxy is None or not (self._proxy.user or self._proxy.password):
            return []
        login = f"{self._proxy.user or ''}:{self._proxy.password or ''}"
        return [f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"]


def _head(lines: Sequence[str]) -> bytes:
    text = "".join(lines)
    if "\n" in text or "\r" in text:
        raise UsageError("A request's address or one of its headers holds a line break. Remove it.")
    return "\r\n".join((*lines, "\r\n")).encode()


def _check_socks(proxy: URL) -> None:
    if not importlib.util.find_spec("python_socks"):
        raise UsageError(
            "This cluster is reached through a SOCKS proxy. Install standfast with its `socks` extra."
        )
    if not all(part.isascii() and len(part) <= 255 for part in (proxy.user or "", proxy.password or "")):
        raise UsageError(
            "A SOCKS proxy's user name and password can each have at most 255 characters, all of them ASCII. "
            "Change them in the proxy's URL."
        )


async def _over(opened: socket.socket, tls: ssl.SSLContext | None, name: str) -> Connection:
    _, connection = await asyncio.get_running_loop().create_connection(
        Connection, sock=opened, ssl=tls, server_hostname=name.rstrip(".") if tls else None
    )
    return connection
