"""Open connections to one API server, which can all be given up at once."""

import asyncio
import contextlib
import ssl
from collections.abc import Iterator

import aiohttp

from standfast.support.errors import UsageError

_LAST_CHANCE = 2.0  # a request on a healthy connection is mostly answered by then


class ConnectionPool:
    """Belongs to the event loop that first uses it."""

    def __init__(self, proxy_url: str | None) -> None:
        self._socks_url = proxy_url if proxy_url and proxy_url.startswith("socks") else None
        self._http_proxy = None if self._socks_url else proxy_url
        self._current: aiohttp.ClientSession | None = None
        self._tls: ssl.SSLContext | None = None
        self._borrowers: dict[aiohttp.ClientSession, int] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._movable: set[asyncio.Timeout] = set()
        self.errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, EOFError)
        if self._socks_url:
            self.errors += _socks_errors()

    @contextlib.contextmanager
    def session(
        self, tls: ssl.SSLContext | None, timer: asyncio.Timeout | None = None, *, may_move: bool = False
    ) -> Iterator[aiohttp.ClientSession]:
        """`may_move` is for an attempt that can be made again on a new connection: see `distrust_all`."""
        if tls is not self._tls:
            self._retire()  # open connections still carry the previous client certificate
            self._tls = tls
        if self._current is None:
            self._current = self._open(tls)
            self._borrowers[self._current] = 0
        session = self._current
        self._borrowers[session] += 1
        if timer and may_move:
            self._movable.add(timer)
        try:
            yield session
        except (TimeoutError, asyncio.CancelledError) as error:
            went_silent = isinstance(error, TimeoutError) or (timer and timer.expired())
            if went_silent and session is self._current:
                self._retire()  # its idle siblings probably have too
            raise
        finally:
            self._movable.discard(timer)
            if session in self._borrowers:
                self._borrowers[session] -= 1
                self._close_if_unused(session)

    def distrust_all(self) -> None:
        """A watch is never silent by right, so any connection that is open now may be dead."""
        self._retire()
        soon = asyncio.get_running_loop().time() + _LAST_CHANCE
        for timer in self._movable:
            if not timer.expired():
                timer.reschedule(min(timer.when() or soon, soon))

    async def close(self) -> None:
        sessions, self._borrowers, self._current = self._borrowers, {}, None
        await asyncio.gather(*(session.close() for session in sessions), *self._closing)

    def _retire(self) -> None:
        session, self._current = self._current, None
        if session is not None:
            self._close_if_unused(session)

    def _close_if_unused(self, session: aiohttp.ClientSession) -> None:
        if session is not self._current and not self._borrowers[session]:
            del self._borrowers[session]
            closing = asyncio.create_task(session.close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    def _open(self, tls: ssl.SSLContext | None) -> aiohttp.ClientSession:
        connector: aiohttp.TCPConnector
        if self._socks_url:
            from aiohttp_socks import ProxyConnector

            url = self._socks_url.replace("socks5h:", "socks5:", 1)
            connector = ProxyConnector.from_url(url, rdns=True, limit=0, ssl=tls or True)
        else:
            connector = aiohttp.TCPConnector(limit=0, ssl=tls or True)
        return aiohttp.ClientSession(
            connector=connector,
            proxy=self._http_proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # each request brings its own deadline
        )


def _socks_errors() -> tuple[type[Exception], ...]:
    try:
        from aiohttp_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError
    except ImportError:
        raise UsageError(
            "This cluster is reached through a SOCKS proxy. Install standfast with its `socks` extra."
        ) from None
    return (ProxyConnectionError, ProxyError, ProxyTimeoutError)
