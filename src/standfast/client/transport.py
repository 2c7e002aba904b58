"""HTTP to the API server: credentials, deadlines and retries."""

import asyncio
import contextlib
import functools
import logging
import re
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

import aiohttp
from yarl import URL

from standfast.client.auth import Credentials, CredentialsError
from standfast.client.config import ClusterConfig
from standfast.client.errors import ApiError, Forbidden, Refusal, Unavailable
from standfast.client.pool import ConnectionPool
from standfast.client.request import GatedBody, Request
from standfast.support import tracing
from standfast.support.backoff import backoff, jittered
from standfast.support.errors import describe

log = logging.getLogger("standfast.client")

_MOST_REQUESTS_AT_ONCE = 128  # a flood must leave file descriptors for the election
_CONNECT_TIMEOUT = 10.0
# A read that meets a dead connection should not spend its whole deadline there.
_FIRST_READ_SILENCE = 10.0
_MOST_WARNINGS = 256

_encoded = functools.lru_cache(64)(urlencode)  # all writes have much the same query


@functools.lru_cache(8)
def _patience(silence: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT, sock_read=silence)


class Transport:
    """Belongs to the event loop that first uses it."""

    def __init__(self, config: ClusterConfig, user_agent: str = "standfast") -> None:
        self.config = config
        self.answers: Counter[tuple[str, str]] = Counter()  # by method and status, for metrics
        self.on_refusal: Callable[[ApiError], None] = lambda error: None
        self._user_agent = user_agent
        self._pool = ConnectionPool(config.proxy_url)
        self._slots = asyncio.Semaphore(_MOST_REQUESTS_AT_ONCE)
        self._warned: set[str] = set()

    async def close(self) -> None:
        await self._pool.close()

    async def send(self, request: Request) -> bytes:
        """The body of a successful answer, within `request.timeout` seconds for all attempts together."""
        if not tracing.is_inside_span():  # or each renewal of the lock would be a trace
            return await self._send(request)
        about = {
            "http.request.method": request.method,
            "server.address": URL(self.config.server).host or "",
            "url.path": request.path,
        }
        with tracing.span(request.method, about, is_request=True):
            return await self._send(request)

    async def _send(self, request: Request) -> bytes:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + request.timeout
        failures = 0
        has_renewed = False
        # A write that may not arrive twice waits out its deadline, after which it can no longer land.
        may_move = request.repeatable and request.attempts > 1
        while True:
            try:
                return await self._attempt(request, deadline, may_move)
            except _Retry as retry:
                may_move = may_move and not retry.was_silent  # the server may just be slow
                if retry.error.status == 401:
                    # Fresh credentials earn one more attempt, even for a request that wants no retries.
                    if has_renewed:
                        raise retry.error from None
                    has_renewed, pause = True, 0.0
                else:
                    failures += 1
                    pause = retry.after or jittered(backoff(failures, first=0.1, limit=2.0))
                if failures >= request.attempts or loop.time() + pause >= deadline:
                    raise retry.error from None
            await asyncio.sleep(pause)

    async def _attempt(self, request: Request, deadline: float, may_move: bool) -> bytes:
        if request.gate:
            request.gate.check()
        body = None if request.body is None else GatedBody(request)
        silence = _FIRST_READ_SILENCE if may_move and body is None else None
        answered = False
        try:
            async with asyncio.timeout_at(deadline) as timer, self._slots:
                credentials = await self._credentials(request)
                with self._pool.session(credentials.tls, timer, may_move=may_move) as session:
                    async with self._open(session, credentials, request, body, silence) as response:
                        content = await response.read()
            self._note(request, response)
            tracing.annotate({"http.response.status_code": response.status})
            if response.status < 300 and content.lstrip().startswith(b"{"):  # not a login page
                answered = True
                return content
            refusal = Refusal.parse(content, response.status)
            answered = refusal.is_final
            raise self._refused(request, refusal, response, credentials)
        except self._pool.errors as error:
            if body and body.refusal:
                raise body.refusal from None
            failure = self._unreachable(request, error)
            if body and body.was_sent and not request.repeatable:
                raise failure from None
            raise _Retry(failure, was_silent=isinstance(error, TimeoutError)) from None
        finally:
            if body:
                body.finish(answered=answered)

    @contextlib.asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long answer. Silence for `request.timeout` seconds is a failure.

        Only refused credentials earn a second attempt.
        """
        for has_renewed in (False, True):
            try:
                credentials = await self._credentials(request)
                with self._pool.session(credentials.tls) as session:
                    async with self._open(session, credentials, request, silence=request.timeout) as response:
                        self._note(request, response)
                        if response.status >= 300:
                            refusal = Refusal.parse(await response.read(), response.status)
                            raise self._refused(request, refusal, response, credentials)
                        yield _lines(response)
                        return
            except _Retry as retry:
                if has_renewed or retry.error.status != 401:
                    raise retry.error from None
            except self._pool.errors as error:
                if isinstance(error, TimeoutError):
                    self._pool.distrust_all()
                raise self._unreachable(request, error) from None

    async def _credentials(self, request: Request) -> Credentials:
        try:
            return await self.config.authenticator.current()
        except CredentialsError as error:
            raise Forbidden(f"Cannot {request.action}: {error}") from None

    def _open(
        self,
        session: aiohttp.ClientSession,
        credentials: Credentials,
        request: Request,
        body: GatedBody | None = None,
        silence: float | None = None,
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        scheme, authority, prefix, *_ = urlsplit(self.config.server)
        query = _encoded(tuple(request.query.items()))
        options: dict[str, Any] = {}
        if credentials.tls and self.config.tls_server_name:
            options["server_hostname"] = self.config.tls_server_name
        return session.request(
            request.method,
            URL.build(
                scheme=scheme,
                authority=authority,
                path=prefix + request.path,
                query_string=query,
                encoded=True,
            ),
            headers=[*credentials.headers, ("Accept", request.accept), ("User-Agent", self._user_agent)],
            data=body,
            allow_redirects=False,
            timeout=_patience(silence),
            **options,
        )

    def _refused(
        self, request: Request, refusal: Refusal, response: aiohttp.ClientResponse, used: Credentials
    ) -> Exception:
        error = refusal.error(request.action, about_secret=request.about_secret)
        self.on_refusal(error)
        if refusal.code == 401 and self.config.authenticator.rejected(used):
            return _Retry(error)
        if isinstance(error, Unavailable):
            header = response.headers.get("Retry-After", "")
            error.retry_after = float(header) if header.isdecimal() else error.retry_after
            # No 5xx proves that nothing was stored.
            if request.repeatable or refusal.code == 429 or refusal.is_by_fence:
                return _Retry(error, after=error.retry_after)
        return error

    def _unreachable(self, request: Request, error: Exception) -> Unavailable:
        self.answers[request.method, "<error>"] += 1
        server = self.config.server
        if isinstance(error, TimeoutError):
            cause = f"{server} did not answer in time"
        elif isinstance(error.__cause__, ssl.SSLCertVerificationError):
            cause = (
                f"the certificate of {server} is not trusted ({error.__cause__}). "
                "Check certificate-authority and tls-server-name in the kubeconfig"
            )
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy refuses to connect to {server} (HTTP {error.status}). Check its settings"
        else:
            is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
            reason = describe(getattr(error, "os_error", error))
            cause = (
                f"{'the proxy for ' if is_proxy else ''}{server} is unreachable ({reason}). "
                "Check that it is up, and that the kubeconfig names the right cluster"
            )
        return Unavailable(f"Cannot {request.action}: {cause}.")

    def _note(self, request: Request, response: aiohttp.ClientResponse) -> None:
        self.answers[request.method, str(response.status)] += 1
        for warning in response.headers.getall("Warning", ()):
            if warning not in self._warned and len(self._warned) < _MOST_WARNINGS:
                self._warned.add(warning)
                text = re.sub(r'^299 - "(.*)"$', r"\1", warning).replace('\\"', '"')
                log.warning("The API server warns, when asked to %s: %s", request.action, text)


class _Retry(Exception):
    def __init__(self, error: ApiError, after: float = 0.0, *, was_silent: bool = False) -> None:
        self.error = error
        self.after = after
        self.was_silent = was_silent


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines as long as large objects are.
    unfinished: list[bytes] = []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = b"".join([*unfinished, end])
            unfinished.clear()
            if line.strip():
                yield line
        unfinished.append(rest)
