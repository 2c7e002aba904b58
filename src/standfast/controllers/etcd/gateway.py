"""etcd's membership calls, over the JSON gateway that every member serves."""

import errno
import ssl
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import aiohttp
import msgspec
from msgspec import field

from standfast import StandfastError

T = TypeVar("T")

_READ_TIMEOUT = 2.0
_CHANGE_TIMEOUT = 10.0
_MOST_BYTES = 1 << 20
_NO_CONNECTION = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
_HEALTH_KEY = b"health"


class EtcdError(StandfastError):
    """etcd refused, or did not answer."""


class Header(msgspec.Struct):
    cluster_id: int
    member_id: int


class StatusResponse(msgspec.Struct, rename="camel"):
    header: Header
    leader: int = 0
    is_learner: bool = False


class ListedMember(msgspec.Struct, rename="camel"):
    id: int = field(name="ID")
    name: str = ""
    peer_urls: tuple[str, ...] = field(default=(), name="peerURLs")
    client_urls: tuple[str, ...] = field(default=(), name="clientURLs")
    is_learner: bool = False


class MemberList(msgspec.Struct):
    header: Header
    members: list[ListedMember]


class _Anything(msgspec.Struct):
    message: str = ""


class Gateway:
    """Connections last for one pass, so that a renewed certificate is used at the next."""

    def __init__(self, tls: ssl.SSLContext | None, check_fence: Callable[[], None]) -> None:
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls or True))
        self._check_fence = check_fence

    async def aclose(self) -> None:
        await self._session.close()

    async def status(self, url: str) -> StatusResponse:
        return await self._post(url, "maintenance/status", {}, StatusResponse)

    async def read(self, url: str, *, needs_quorum: bool) -> None:
        request = {"key": _HEALTH_KEY, "count_only": True, "serializable": not needs_quorum}
        await self._post(url, "kv/range", request, _Anything)

    async def members(self, url: str) -> MemberList:
        return await self._post(url, "cluster/member/list", {}, MemberList)

    async def add_learner(self, url: str, peer_url: str) -> None:
        await self._change(url, "cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})

    async def promote(self, url: str, member: int) -> None:
        await self._change(url, "cluster/member/promote", {"ID": str(member)})

    async def remove(self, url: str, member: int) -> None:
        await self._change(url, "cluster/member/remove", {"ID": str(member)})

    async def move_leadership(self, url: str, to: int) -> None:
        await self._change(url, "maintenance/transfer-leadership", {"targetID": str(to)})

    async def _change(self, url: str, route: str, request: object) -> None:
        try:
            await self._post(url, route, request, _Anything, is_change=True)
        except EtcdError:
            self._check_fence()  # aiohttp reports the fence's refusal as a broken connection
            raise

    async def _post(
        self, url: str, route: str, request: object, reply: type[T], is_change: bool = False
    ) -> T:
        body = msgspec.json.encode(request)

        async def fenced() -> AsyncIterator[bytes]:
            self._check_fence()  # only now, since connecting can take long
            yield body

        try:
            async with self._session.post(
                f"{url}/v3/{route}",
                data=fenced() if is_change else body,
                headers={"Content-Type": "application/json", "Content-Length": str(len(body))},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(_CHANGE_TIMEOUT if is_change else _READ_TIMEOUT),
            ) as response:
                answer = await _bounded(response)
            if response.status == 200:
                return msgspec.json.decode(answer, type=reply, strict=False)
            raise EtcdError(
                msgspec.json.decode(answer, type=_Anything).message[:200] or f"HTTP {response.status}"
            )
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise EtcdError(f"what answers at {url} is not etcd's client port") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise EtcdError(f"{url} {_trouble(error)}") from None


async def _bounded(response: aiohttp.ClientResponse) -> bytes:
    answer = b""
    while len(answer) < _MOST_BYTES and (chunk := await response.content.read(_MOST_BYTES)):
        answer += chunk
    return answer


def _trouble(error: Exception) -> str:
    """In words that stay the same from one look to the next, or each look would cost a status write."""
    if isinstance(error, TimeoutError):
        return "does not answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        cause = getattr(error.certificate_error, "verify_message", "")
        return f"has a certificate that is not trusted ({cause}); check ca.crt in tls.secretName"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "has a host name that does not resolve"
    if isinstance(error, OSError) and error.errno in _NO_CONNECTION:
        return "refuses connections" if error.errno == errno.ECONNREFUSED else "is out of reach"
    return "hangs up; check http:// or https://, and the client certificate in tls.secretName"
