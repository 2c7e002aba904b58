"""The objects that a check has applied or seen written, the operator's lock among them."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Lock:
    """Told from an operator's work by its requests alone."""

    resource: str
    namespace: str
    name: str

    @property
    def is_lease(self) -> bool:
        return self.resource == "leases"

    @classmethod
    def first_taken(cls, exchanges: Iterable[Exchange]) -> "Lock | None":
        taking = next((each for each in exchanges if _takes_some_lock(each)), None)
        return cls(taking.resource, taking.namespace, taking.name) if taking else None

    def is_touched_by(self, exchange: Exchange) -> bool:
        is_named = exchange.name == self.name if exchange.name else self.name.encode() in exchange.body
        return is_named and (exchange.resource, exchange.namespace) == (self.resource, self.namespace)

    def is_held_by(self, exchange: Exchange) -> bool:
        """Whether that request took or renewed it."""
        return self.is_touched_by(exchange) and _takes_some_lock(exchange)

    def is_released_by(self, exchange: Exchange) -> bool:
        return self.is_touched_by(exchange) and exchange.answer is not None and not _takes_some_lock(exchange)


def is_work(exchange: Exchange, lock: Lock | None) -> bool:
    is_chatter = exchange.resource == "events" or exchange.resource.endswith("kopfpeerings")
    return exchange.is_write and not is_chatter and not (lock and lock.is_touched_by(exchange))


def _takes_some_lock(exchange: Exchange) -> bool:
    stored = exchange.answer
    if stored is None or exchange.verb == "delete":
        return False
    if exchange.resource == "leases":
        return bool(stored.get("spec", {}).get("holderIdentity")) and exchange.namespace != "kube-node-lease"
    owners = stored.get("metadata", {}).get("ownerReferences") or ()
    is_for_life = any(owner["kind"] == "Pod" and owner["name"].startswith("replica-") for owner in owners)
    return exchange.resource == "configmaps" and is_for_life and not stored.get("data")
