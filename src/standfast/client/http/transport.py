"""HTTP to the API server: credentials, deadlines and retries."""

import asyncio
import functools
import logging
import re
import ssl
from collections import Counter
from collections.abc import Callable, Coroutine
from random import Random
from typing import Any, TypeVar

from yarl import URL

from standfast.client.config.auth import Credentials, CredentialsError
from standfast.client.config.loading import ClusterConfig
from standfast.client.errors import ApiError, Forbidden, Refusal, Unavailable
from standfast.client.http.connection import AnswerHeaders, Connection
from standfast.client.http.pool import ConnectionGroup, ConnectionPool
from standfast.client.http.redirects import REDIRECTS, Hop, next_hop
from standfast.client.http.request import Request
from standfast.client.http.route import ProxyFailure, ProxyRefusal, Route
from standfast.client.http.stream import Heartbeat, Stream
from standfast.support import tracing
from standfast.support.backoff import backoff, jittered
from standfast.support.clock import SYSTEM_CLOCK, Clock
from standfast.support.errors import describe

T = TypeVar("T")

log = logging.getLogger("standfast.client")

_MOST_REQUESTS_AT_ONCE = 128  # a flood must leave file descriptors for the election
# A read that meets a dead connection should not spend its whole deadline there.
_FIRST_READ_SILENCE = 10.0
_MOST_WARNINGS = 256


class Transport:
    """Belongs to the event loop that first uses it."""

    def __init__(
        self,
        config: ClusterConfig,
        user_agent: str = "standfast",
        route: Callable[[ClusterConfig], Route] = Route,
        clock: Clock = SYSTEM_CLOCK,
        random: Random | None = None,
    ) -> None:
        self.config = config
        self.answers: Counter[tuple[str, str]] = Counter()  # by method and status, for metrics
        self.on_refusal: Callable[[ApiError], None] = lambda error: None
        self._headers = [f"User-Agent: {user_agent}"]
        self._headers += () if config.disable_compression else ("Accept-Encoding: gzip",)
        self._route = route(config)
        self._clock = clock
        self._random = random or Random()
        self._start_afresh()
        self._slots = asyncio.Semaphore(_MOST_REQUESTS_AT_ONCE)
        self._warned: set[bytes] = set()

    def _start_afresh(self) -> None:
        self._pool = ConnectionPool(self._route, self._clock)
        self._heartbeat = Heartbeat(self._pool, self.config.authenticator, self._message)

    async def close(self) -> None:
        """A request that is begun before this returns sends nothing more, and fails. Later ones work."""
        pool, heartbeat = self._pool, self._heartbeat
        try:
            await pool.close()
            await heartbeat.stop()
            await asyncio.sleep(0)  # a task that was made just before has yet to take its first step
        finally:
            if self._pool is pool:
                self._start_afresh()

    def send(self, request: Request) -> Coroutine[Any, Any, bytes]:
        """The body of a successful answer, within `request.timeout` seconds for all attempts together.

        It counts as begun from this call on, even if another task awaits it later.
        """
        # Outside a span, or each renewal of the lock would be a trace.
        if tracing.is_inside_span():
            return self._traced(self._pool, request)
        return self._retrying(self._pool, request, self._attempt)

    def open(self, request: Request) -> Coroutine[Any, Any, Connection]:
        """Like `send`, for an answer that is read as it comes, or for an upgrade.

        The request is still in flight afterwards. The caller settles it, and aborts the connection.
        """
        return self._retrying(self._pool, request, self._attempt_to_open)

    def closing(self) -> Coroutine[Any, Any, None]:
        """Returns at the first `close` after this call."""
        return self._pool.pause(None)

    async def _traced(self, pool: ConnectionPool, request: Request) -> bytes:
        about = {
            "http.request.method": request.method,
            "server.address": URL(self.config.server).host or "",
            "url.path": request.path,
        }
        with tracing.span(request.method, about, is_request=True):
            return await self._retrying(pool, request, self._attempt)

    async def _retrying(
        self,
        pool: ConnectionPool,
        request: Request,
        attempt: Callable[[ConnectionPool, Request, float, bool], Coroutine[Any, Any, T]],
    ) -> T:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + request.timeout
        failures = 0
        has_renewed = False
        # A write that may not arrive twice waits out its deadline, after which it can no longer land.
        may_move = request.repeatable and request.attempts > 1
        while True:
            try:
                return await attempt(pool, request, deadline, may_move)
            except _Retry as retry:
                may_move = may_move and not retry.was_silent  # the server may just be slow
                if retry.error.status == 401:
                    # Fresh credentials earn one more attempt, even for a request that wants no retries.
                    if has_renewed:
                        raise retry.error from None
                    has_renewed, pause = True, 0.0
                else:
                    failures += 1
                    pause = retry.after or jittered(backoff(failures, first=0.1, limit=2.0), self._random)
                if failures >= request.attempts or loop.time() + pause >= deadline:
                    raise retry.error from None
            await pool.pause(pause)

    async def _attempt(
        self, pool: ConnectionPool, request: Request, deadline: float, may_move: bool
    ) -> bytes:
        if request.gate:
            request.gate.check()
        silence = _FIRST_READ_SILENCE if may_move and request.body is None else None
        answered = False
        try:
            if pool.is_closed:
                raise ConnectionAbortedError
            async with asyncio.timeout_at(deadline) as timer, self._slots:
                credentials = await self._credentials(request)
                with pool.attempt(credentials.tls, timer, may_move=may_move) as connections:
                    connection = await self._ask(pool, connections, credentials, request, silence)
                    status, headers = connection.status, connection.headers
                    try:
                        content = await connection.read_body(silence, request.most_bytes)
                    finally:
                        connections.give_back(connection)
            self._note(request, status, headers)
            tracing.annotate({"http.response.status_code": status})
            if status < 300 and content.lstrip().startswith(b"{"):  # not a login page
                answered = True
                return content
            refusal = Refusal.parse(content, status)
            answered = refusal.is_final
            raise self._refused(request, refusal, headers, credentials)
        except OSError as error:
            raise self._broken(pool, request, error) from None
        finally:
            request.settle(answered=answered)

    async def _attempt_to_open(
        self, pool: ConnectionPool, request: Request, deadline: float, may_move: bool
    ) -> Connection:
        if request.gate:
            request.gate.check()
        try:
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._open(pool, request, may_move)
            except OSError as error:
                raise self._broken(pool, request, error) from None
        except BaseException:
            request.settle(answered=False)
            raise

    def _broken(self, pool: ConnectionPool, request: Request, error: OSError) -> Exception:
        if pool.is_closed:
            return Unavailable(f"Cannot {request.action}: the client was closed meanwhile.")
        failure = self._unreachable(request, error)
        if request.in_flight and not request.repeatable:
            return failure
        return _Retry(failure, was_silent=isinstance(error, TimeoutError))

    async def stream(self, request: Request) -> Stream:
        """Returns once the server has agreed, which may take `request.timeout` seconds.

        Only refused credentials earn a second attempt.
        """
        pool, heartbeat = self._pool, self._heartbeat
        has_renewed = False
        while True:
            try:
                connection = await self._open(pool, request)
            except _Retry as retry:
                if has_renewed or retry.error.status != 401:
                    raise retry.error from None
                has_renewed = True
            except OSError as error:
                raise self._unreachable(request, error) from None
            else:
                return Stream(connection, heartbeat, functools.partial(self._unreachable, request))

    async def _open(self, pool: ConnectionPool, request: Request, may_move: bool = True) -> Connection:
        credentials = await self._credentials(request)
        async with asyncio.timeout(request.timeout) as timer:
            with pool.attempt(credentials.tls, timer, may_move=may_move):
                # On a new connection: an idle one may have died along with the stream that this replaces.
                apart = ConnectionGroup(pool, credentials.tls)
                apart.retire()
                connection = await self._ask(pool, apart, credentials, request, None, is_streamed=True)
                self._note(request, connection.status, connection.headers)
                if connection.status < (200 if request.upgrade else 300):
                    return connection
                try:
                    refusal = Refusal.parse(await connection.read_body(), connection.status)
                finally:
                    connection.abort()
        request.settle(answered=refusal.is_final)
        raise self._refused(request, refusal, connection.headers, credentials)

    async def _credentials(self, request: Request) -> Credentials:
        try:
            return await self.config.authenticator.current()
        except CredentialsError as error:
            raise Forbidden(f"Cannot {request.action}: {error}") from None

    async def _ask(
        self,
        pool: ConnectionPool,
        connections: ConnectionGroup,
        credentials: Credentials,
        request: Request,
        silence: float | None,
        *,
        is_streamed: bool = False,
    ) -> Connection:
        """A connection on which the answer has begun, past any redirects. The caller gives it back."""
        message = self._message(credentials, request)
        hop: Hop | None = None
        # A server may close an idle connection just as it is used, which should cost no attempt.
        may_resend = request.repeatable
        while True:
            connection = await (
                pool.connect(hop.tls, hop.detour) if hop and hop.detour else connections.take()
            )
            connection.may_upgrade = bool(request.upgrade)
            try:
                request.take_off()
                connection.send(message, is_streamed=is_streamed)
                await connection.read_head(silence)
            except BaseException as error:
                connections.give_back(connection)
                if not (may_resend and request.attempts and isinstance(error, ConnectionError)):
                    raise
                request.settle(answered=False)
                may_resend = False
                continue
            status, location = connection.status, connection.headers.get(b"location")
            if status in REDIRECTS and location and request.attempts:
                connections.give_back(connection)
                request.settle(answered=True)
                self._note(request, status, {})
                hop = next_hop(self.config, credentials, request, hop, status, location[0])
                message = self._message(credentials, request, hop)
            elif status in (401, 403) and hop and not hop.gets_credentials:
                connections.give_back(connection)
                request.settle(answered=True)
                raise hop.lacks_credentials(request, status)
            else:
                return connection

    def _message(self, credentials: Credentials, request: Request, hop: Hop | None = None) -> bytes:
        headers = [*self._headers, f"Accept: {request.accept}", *request.upgrade]
        if hop is None or hop.gets_credentials:
            headers += map(": ".join, credentials.headers)
        if request.body is not None:
            headers += (f"Content-Type: {request.content_type}", f"Content-Length: {len(request.body)}")
        if hop:
            head = hop.route.head(request.method, hop.url.raw_path_qs, headers)
        else:
            head = self._route.head(request.method, request.target, headers)
        return head + (request.body or b"")

    def _refused(
        self, request: Request, refusal: Refusal, headers: AnswerHeaders, used: Credentials
    ) -> Exception:
        error = refusal.error(request.action, about_secret=request.about_secret, withhold=request.withhold)
        self.on_refusal(error)
        if refusal.code == 401 and self.config.authenticator.rejected(used):
            return _Retry(error)
        if isinstance(error, Unavailable):
            header = headers.get(b"retry-after", [b""])[0]
            error.retry_after = float(header) if header.isdigit() else error.retry_after
            # No 5xx proves that nothing was stored.
            if request.repeatable or refusal.code == 429 or refusal.is_by_fence:
                return _Retry(error, after=error.retry_after)
        return error

    def _unreachable(self, request: Request, error: Exception) -> Unavailable:
        self.answers[request.method, "<error>"] += 1
        server = self.config.server
        who, reason = server, error
        if isinstance(error, ProxyFailure):
            who, reason = f"the proxy for {server}", error.reason
        if isinstance(error, TimeoutError):
            cause = f"{server} did not answer in time"
        elif isinstance(reason, ssl.SSLCertVerificationError):
            cause = (
                f"the certificate of {who} is not trusted ({reason}). "
                "Check certificate-authority and tls-server-name in the kubeconfig"
            )
        elif isinstance(error, ProxyRefusal):
            cause = f"the proxy refuses to connect to {server} ({error}). Check its settings"
        else:
            cause = (
                f"{who} is unreachable ({describe(reason)}). "
                "Check that it is up, and that the kubeconfig names the right cluster"
            )
        return Unavailable(f"Cannot {request.action}: {cause}.")

    def _note(self, request: Request, status: int, headers: AnswerHeaders) -> None:
        self.answers[request.method, str(status)] += 1
        for warning in headers.get(b"warning", ()):
            if warning not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(warning)
                text = re.sub(r'^299 - "(.*)"$', r"\1", warning.decode(errors="replace")).replace('\\"', '"')
                log.warning(
                    "The API server warns, when asked to %s: %s", request.action, request.withhold(text)
                )


class _Retry(Exception):
    def __init__(self, error: ApiError, after: float = 0.0, *, was_silent: bool = False) -> None:
        self.error = error
        self.after = after
        self.was_silent = was_silent
