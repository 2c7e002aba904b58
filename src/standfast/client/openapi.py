"""Asking the server for a kind's schema. Every account may, so it needs no right on CRDs."""

import asyncio
import logging

import msgspec

from standfast.client.api import Api
from standfast.client.errors import ApiError, Unavailable
from standfast.client.http.request import Request
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.schema import UNKNOWN, Schema, schemas_in

log = logging.getLogger("standfast.client")

_SHORTEST_LIFE = 1.0


class Schemas:
    """A document is large, so it is fetched only when a decision needs it."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: dict[str, tuple[float, dict[tuple[str, str, str], Schema]]] = {}
        self._fetching: dict[str, asyncio.Lock] = {}

    async def of(self, kind: Kind, *, newer_than: float = 60.0) -> Schema:
        """As it was at most that many seconds ago. `UNKNOWN` where the server publishes none."""
        address = (kind.group, kind.version, kind.name)
        async with self._fetching.setdefault(kind.api_version, asyncio.Lock()):
            fetched, schemas = self._known.get(kind.api_version, (None, {}))
            # A new CRD is published a moment after it is served.
            life = max(newer_than, _SHORTEST_LIFE) if address in schemas else _SHORTEST_LIFE
            if fetched is None or self._api.clock.now() - fetched > life:
                _, schemas = self._known[kind.api_version] = (self._api.clock.now(), await self._fetch(kind))
        return schemas.get(address, UNKNOWN)

    async def _fetch(self, kind: Kind) -> dict[tuple[str, str, str], Schema]:
        path = f"/openapi/v3/{'apis' if kind.group else 'api'}/{kind.api_version}"
        request = Request("GET", path, f"read the schema of {kind.name}", self._api.timeout)
        try:
            return schemas_in(await self._api.transport.send(request))
        except (ApiError, msgspec.DecodeError, RecursionError) as error:
            if isinstance(error, Unavailable) and not error.status:
                raise  # the server is out of reach, which says nothing about its schemas
            log.debug("Doing without the schema of %s. %s", kind.name, error)
            return {}
