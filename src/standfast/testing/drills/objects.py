"""The objects that a check has put in the cluster or seen written, and how to take them out again."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Invalid, KindNotServed, NotFound
from standfast.client.manifests import for_apply, locate
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.testing.proxy import Exchange

_TIME_TO_BE_SERVED = 5.0  # for a CRD that the operator installs itself


class Address(NamedTuple):
    kind: Kind
    key: Key

    @classmethod
    def written_by(cls, exchange: Exchange) -> "Address":
        # Requests go by the plural alone, so that also stands for the name.
        return cls.of(
            exchange.group, exchange.version, exchange.resource, Key(exchange.namespace, exchange.name)
        )

    @classmethod
    def of(cls, group: str, version: str, plural: str, key: Key) -> "Address":
        return cls(Kind(group, version, plural, plural, "Namespaced" if key.namespace else "Cluster"), key)


class Objects:
    def __init__(self, api: Api) -> None:
        self.api = api

    async def apply(self, manifest: Json) -> Address:
        give_up = clock.now() + _TIME_TO_BE_SERVED
        while True:
            try:
                kind, key, body = await locate(self.api, manifest, "default")
                for stale in ("uid", "resourceVersion"):  # from `kubectl get -o yaml`
                    body["metadata"].pop(stale, None)
                await self.api.apply(kind, key, for_apply(body))
                return Address.of(kind.group, kind.version, kind.plural, key)
            except (Invalid, KindNotServed, NotFound) as error:
                if not isinstance(error, KindNotServed) or clock.now() > give_up:
                    raise UsageError(f"{error} Check the files given to --apply.") from None
            await asyncio.sleep(0.2)

    async def read(self, address: Address) -> Json | None:
        with contextlib.suppress(NotFound, KindNotServed):
            return parse(await self.api.get(*address))
        return None

    async def read_all(self, addresses: Iterable[Address]) -> list[Json]:
        """Each once, though it may have been written in several versions."""
        found = await asyncio.gather(
            *map(self.read, sorted(addresses, key=lambda each: (each.kind.api_version, each.key)))
        )
        return list({each["metadata"]["uid"]: each for each in found if each}.values())

    async def remove(self, addresses: Sequence[Address]) -> None:
        """At once, whatever their finalizers."""
        for kind, key in sorted(addresses, key=lambda each: each.kind.plural == "namespaces"):
            with contextlib.suppress(NotFound):
                await self.api.patch(kind, key, {"metadata": {"finalizers": None}})
                gone = parse(await self.api.delete(kind, key, {"gracePeriodSeconds": 0}))
                if kind.plural == "namespaces" and gone.get("kind") == "Namespace":
                    with contextlib.suppress(ApiError):  # a controller manager may have been quicker
                        await self.api.replace(kind, key, gone | {"spec": {}}, subresource="finalize")
