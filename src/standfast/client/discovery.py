"""Asking the server which kinds it serves."""

import asyncio
from dataclasses import dataclass

import msgspec

from standfast.client.errors import KindNotServed, NotFound, Unavailable
from standfast.client.http.request import Request
from standfast.client.http.transport import Transport
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse


class _Entry(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    short_names: tuple[str, ...] = ()


class _GroupVersion(msgspec.Struct):
    resources: list[_Entry] | None = None


@dataclass(frozen=True, slots=True)
class Served:
    kind: Kind
    subresources: frozenset[str]

    @property
    def has_status(self) -> bool:
        return "status" in self.subresources


class Discovery:
    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport = transport
        self._timeout = timeout
        self._known: dict[str, dict[str, Served]] = {}

    async def find(self, api_version: str, name: str, *, fresh: bool = False) -> Served:
        """Remembers what it found, and asks again for what it did not: CRDs come late."""
        if fresh or name not in self._known.get(api_version, ()):
            self._known[api_version] = await self._group_version(api_version)
        if served := self._known[api_version].get(name):
            return served
        raise KindNotServed(
            f"The server does not serve {name} in {api_version}. Install its CRD (`standfast run --dev` does "
            "so on a local cluster), or check the group and version.",
            status=404,
        )

    async def confirm(self, kind: Kind, subresource: str = "") -> None:
        """Raises where a class disagrees with the server about its kind."""
        served = await self.find(kind.api_version, kind.name, fresh=True)
        if (served.kind.plural, served.kind.scope) != (kind.plural, kind.scope):
            raise KindNotServed(
                f"The server serves {kind.name} differently from its class. Declare the class with "
                f'plural="{served.kind.plural}", scope="{served.kind.scope}".',
                status=404,
            )
        if subresource and subresource not in served.subresources:
            raise KindNotServed(
                f"{kind.name} has no {subresource} subresource. Add it to the CRD, or leave it out here.",
                status=404,
            )

    async def everything(self) -> list[Kind]:
        """Every kind in every version, leaving out groups whose extension server is down."""
        groups = parse(await self._get("/apis"))["groups"]
        versions = ["v1"] + [version["groupVersion"] for group in groups for version in group["versions"]]
        answers = await asyncio.gather(*map(self._group_version, versions), return_exceptions=True)
        kinds: list[Kind] = []
        for answer in answers:
            if not isinstance(answer, BaseException):
                kinds += (served.kind for served in answer.values())
            elif not (isinstance(answer, Unavailable) and answer.status == 503):
                raise answer
        return kinds

    async def _group_version(self, api_version: str) -> dict[str, Served]:
        group, _, version = api_version.rpartition("/")
        Kind(group, version, "apiVersion", "any").check()
        try:
            answer = await self._get(f"/apis/{api_version}" if group else f"/api/{version}")
        except (KindNotServed, NotFound):
            return {}
        entries = msgspec.json.decode(answer, type=_GroupVersion).resources or []
        paths = [entry.name.split("/", 1) for entry in entries if "/" in entry.name]
        return {
            entry.kind: Served(
                Kind(
                    group,
                    version,
                    entry.kind,
                    entry.name,
                    "Namespaced" if entry.namespaced else "Cluster",
                    entry.short_names,
                ),
                frozenset(subresource for plural, subresource in paths if plural == entry.name),
            )
            for entry in entries
            if "/" not in entry.name
        }

    async def _get(self, path: str) -> bytes:
        return await self._transport.send(Request("GET", path, f"discover {path}", self._timeout))
