"""`httpGet`, as a probe and as a lifecycle hook."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import aiohttp
from yarl import URL

from standfast.kinds.core_v1 import HTTPGetAction
from standfast.node.probes.outcome import Outcome, Result, Target, describe_dial, failed_connection

_KUBELET_VERSION = "1.34"
_MOST_BODY_BYTES = 10 * 1024
_MOST_HEADER_BYTES = 1024 * 1024
_MOST_REQUESTS = 10
_REDIRECTS = {301, 302, 303, 307, 308}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_NOT_IN_A_URL = re.compile(r"^[^?]*%(?![0-9A-Fa-f]{2})|[\x00-\x1f\x7f]")
_SAFE_IN_A_PATH = "/$&+,:;=@"
_ANSWERED_IN_PLAINTEXT = {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"}  # by OpenSSL's version

Headers = list[tuple[str, str]]


class _NoAnswer(Exception):
    """Its text is safe to show."""


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=False, force_close=True, limit=0, use_dns_cache=False),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        auto_decompress=False,
        max_line_size=_MOST_HEADER_BYTES,
        max_field_size=_MOST_HEADER_BYTES,
        middlewares=(_send_once,),
    )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp repeats a GET whose connection drops, which would hide a failure or run a hook twice."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
        raise _NoAnswer("EOF") from None


@dataclass
class HttpCheck:
    session: aiohttp.ClientSession
    action: HTTPGetAction
    is_hook: bool

    async def run(self, target: Target) -> Outcome:
        scheme = (self.action.scheme or "http").lower()
        url = URL(f"{scheme}://{target.address}{_request_target(self.action.path or '')}", encoded=True)
        try:
            async with asyncio.timeout_at(target.deadline):
                response = await self._get(url)
        except aiohttp.ClientConnectorError as error:
            cause = describe_dial(error.os_error, target._replace(port=error.port or target.port).address)
            return failed_connection(error.os_error, f'Get "{url}": {cause}')
        except TimeoutError:
            cause = "context deadline exceeded (Client.Timeout exceeded while awaiting headers)"
        except _NoAnswer as error:
            cause = str(error)
        except aiohttp.ClientError:  # its text quotes the answer, which may echo our headers
            cause = "malformed HTTP response"
        else:
            with contextlib.closing(response):
                return self._judge(response.status, await _read_body(response, target.deadline))
        return Outcome(Result.FAILURE, f'Get "{url}": {cause}')

    def _judge(self, status: int, body_arrived: bool) -> Outcome:
        if self.is_hook:
            return Outcome(Result.SUCCESS)
        if not body_arrived:  # the kubelet discards such a probe, whatever its status
            return Outcome(Result.ERROR, "the response's body broke off or did not arrive in time")
        if not 200 <= status < 400:
            return Outcome(Result.FAILURE, f"HTTP probe failed with statuscode: {status}")
        return Outcome(Result.SUCCESS, "Probe terminated redirects" if status >= 300 else "")

    async def _get(self, url: URL) -> aiohttp.ClientResponse:
        headers = _headers(self.action, "lifecycle" if self.is_hook else "probe")
        try:
            return await self._follow(url, headers)
        except aiohttp.ClientConnectorError as error:
            if getattr(error.os_error, "reason", None) not in _ANSWERED_IN_PLAINTEXT:
                raise
        if not self.is_hook:
            raise _NoAnswer("http: server gave HTTP response to HTTPS client")
        in_plaintext = URL(str(url).replace("https", "http", 1), encoded=True)
        return await self._follow(in_plaintext, _without(headers, "authorization"))

    async def _follow(self, url: URL, headers: Headers) -> aiohttp.ClientResponse:
        """Follows redirects while they keep to the host name."""
        for hop in range(_MOST_REQUESTS):
            try:
                response = await self.session.get(url, headers=headers, allow_redirects=False)
            except aiohttp.ClientConnectorError as error:
                if hop == 0:
                    raise
                # The server did answer, so this is no reason to try the next host.
                raise _NoAnswer(describe_dial(error.os_error, url.host_port_subcomponent or "")) from None
            location = response.headers.get("Location")
            if response.status not in _REDIRECTS or not location:
                return response
            try:
                reference = URL(location)
                following = url.join(reference).with_user(None)
            except ValueError:
                response.close()
                raise _NoAnswer("failed to parse Location header") from None
            if following.host != url.host:
                return response
            response.close()
            if reference.scheme:  # a Host of the user's own survives only a relative redirect
                headers = _without(headers, "host")
            url = following
        raise _NoAnswer(f"stopped after {_MOST_REQUESTS} redirects")


async def _read_body(response: aiohttp.ClientResponse, deadline: float) -> bool:
    """Whether it arrived, as far as the limit."""
    left = _MOST_BODY_BYTES
    try:
        async with asyncio.timeout_at(deadline):
            while left and (chunk := await response.content.read(left)):
                left -= len(chunk)
    except (aiohttp.ClientError, OSError):
        return False
    return True


def _request_target(path: str) -> str:
    if _NOT_IN_A_URL.search(path):  # what does not parse is all taken as the path
        target = quote(path, safe=_SAFE_IN_A_PATH)
    else:
        parts = urlsplit(path)
        target = quote(parts.path, safe=_SAFE_IN_A_PATH + "%!'()*[]")
        if parts.query:
            target += "?" + quote(parts.query, safe=_SAFE_IN_A_PATH + "%!'()*[]?{}|^`\"<>\\")
    return target if target.startswith("/") else f"/{target}"


def _headers(action: HTTPGetAction, purpose: str) -> Headers:
    """A header of the user's replaces the default of that name, and an empty one removes it."""
    values: dict[str, list[str]] = {}
    for header in action.http_headers or ():
        if not _HEADER_NAME.fullmatch(header.name):  # not shown: it may be a whole `Name: value` line
            raise _NoAnswer("net/http: invalid header field name")
        if _NOT_IN_A_HEADER.search(header.value):
            raise _NoAnswer(f'net/http: invalid header field value for "{header.name}"')
        values.setdefault(header.name.title(), []).append(header.value)
    for name, default in (
        ("User-Agent", f"kube-{purpose}/{_KUBELET_VERSION}"),
        ("Accept", "*/*"),
        ("Host", ""),
    ):
        given = values.pop(name, [default])
        if given[0]:
            values[name] = given if name == "Accept" else given[:1]
    for name in ("Content-Length", "Transfer-Encoding"):  # there is no body
        values.pop(name, None)
    return [(name, value) for name, given in values.items() for value in given]


def _without(headers: Headers, unwanted: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() != unwanted]
