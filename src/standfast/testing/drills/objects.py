"""The objects that a check has applied or seen written, the operator's lock among them."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, KindNotServed, NotFound, Unavailable
from standfast.client.manifests import for_apply, locate
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import Record
from standfast.leadership.sharing.records import assignment_in, is_member_name
from standfast.reconcile.children.ownership import KEPT_FOR
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.testing.proxy import Exchange
from standfast.testing.replica import eventually

_CRDS = "customresourcedefinitions"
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
        self.prepare: Callable[[Json], Json] = dict

    async def install(self, prerequisites: Sequence[Json], *, anew: bool = False) -> None:
        for manifest in map(self.prepare, prerequisites):
            if anew and manifest["kind"] == "CustomResourceDefinition":
                address = Address.of(
                    "apiextensions.k8s.io", "v1", _CRDS, Key("", manifest["metadata"]["name"])
                )
                await self.delete(address)
                await eventually(functools.partial(self._is_gone, address), f"the CRD {address.key} to go")
            await self.apply(manifest)

    async def _is_gone(self, address: Address) -> bool:
        return await self.read(address) is None

    async def delete(self, address: Address) -> str:
        """As a user would. Returns its version if it stays for now."""
        with contextlib.suppress(NotFound):
            metadata = parse(await self.api.delete(*address))["metadata"]
            return str(metadata["resourceVersion"]) if metadata.get("finalizers") else ""
        return ""

    async def version(self) -> str:
        """That of the whole cluster."""
        namespaces = Collection(Address.of("", "v1", "namespaces", Key("", "")).kind)
        return max([page.metadata.resource_version async for page in self.api.pages(namespaces)])

    async def apply(self, manifest: Json) -> Address:
        return (await self.store(manifest))[0]

    async def store(self, manifest: Json) -> tuple[Address, Json]:
        give_up = clock.now() + _TIME_TO_BE_SERVED
        while True:
            try:
                kind, key, body = await locate(self.api, manifest, "default")
                for stale in ("uid", "resourceVersion"):  # from `kubectl get -o yaml`
                    body["metadata"].pop(stale, None)
                answer = parse(await self.api.apply(kind, key, for_apply(body)))
                return Address.of(kind.group, kind.version, kind.plural, key), answer
            except ApiError as error:
                is_early = isinstance(error, KindNotServed) or "calling webhook" in str(error)
                if isinstance(error, Unavailable) and not is_early:
                    raise
                if not is_early or clock.now() > give_up:
                    raise UsageError(f"{error} Check the files given to --apply.") from error
            await asyncio.sleep(0.2)

    async def read(self, address: Address) -> Json | None:
        with contextlib.suppress(NotFound, KindNotServed):
            return parse(await self.api.get(*address))
        return None

    async def read_all(self, addresses: Iterable[Address]) -> list[Json]:
        """Each once, though it may have been written in several versions."""
        return [obj for _, obj in (await self.locate_all(addresses)).values()]

    async def locate_all(self, addresses: Iterable[Address]) -> dict[str, tuple[Address, Json]]:
        """By UID."""
        ordered = sorted(addresses, key=lambda each: (each.kind.api_version, each.key))
        found = zip(ordered, await asyncio.gather(*map(self.read, ordered)), strict=True)
        return {each["metadata"]["uid"]: (address, each) for address, each in found if each}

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
        """Or one of the Leases that sharing replicas keep beside it."""
        is_named = exchange.name == self.name if exchange.name else self.name.encode() in exchange.body
        is_there = (exchange.resource, exchange.namespace) == (self.resource, self.namespace)
        return is_there and (is_named or is_of_a_member(exchange))

    def is_held_by(self, exchange: Exchange) -> bool:
        """Whether that request took or renewed it."""
        return self.is_touched_by(exchange) and _takes_some_lock(exchange)

    def is_released_by(self, exchange: Exchange) -> bool:
        is_stored = self.is_touched_by(exchange) and exchange.answer is not None
        return is_stored and not (_takes_some_lock(exchange) or is_of_a_member(exchange))

    def members_in(self, exchange: Exchange) -> list[str] | None:
        """The Pods that share, if that request stored their assignment."""
        if not (self.is_lease and exchange.answer and self.is_held_by(exchange)):
            return None
        assignment = assignment_in(Record.parse(exchange.answer))
        return [name.rpartition("_")[0] for name in assignment.members] if assignment else None


def is_work(exchange: Exchange, lock: Lock | None) -> bool:
    is_chatter = exchange.resource == "events" or exchange.resource.endswith("kopfpeerings")
    is_of_the_lock = is_of_a_member(exchange) or (lock and lock.is_touched_by(exchange))
    return exchange.is_write and not is_chatter and not is_of_the_lock


def is_kept(obj: Json) -> bool:
    """Whether it is marked to outlast what it was made for, as data that nobody could make again is."""
    annotations, labels = (obj["metadata"].get(part) or {} for part in ("annotations", "labels"))
    is_ours = KEPT_FOR in annotations or "standfast.dev/seed-of" in labels
    return is_ours or annotations.get("helm.sh/resource-policy") == "keep"


def has_run(obj: Json) -> bool:
    """Whether it is a Job or a Pod that has done its work, which nobody need do again."""
    kind, status = (obj["apiVersion"], obj["kind"]), obj.get("status") or {}
    if kind == ("batch/v1", "Job"):
        return "completionTime" in status  # set only on success
    return kind == ("v1", "Pod") and status.get("phase") == "Succeeded"


def is_of_a_member(exchange: Exchange) -> bool:
    return exchange.resource == "leases" and is_member_name(exchange.name)


def _takes_some_lock(exchange: Exchange) -> bool:
    stored = exchange.answer
    if stored is None or exchange.verb == "delete" or is_of_a_member(exchange):
        return False
    if exchange.resource == "leases":
        return bool(stored.get("spec", {}).get("holderIdentity")) and exchange.namespace != "kube-node-lease"
    owners = stored.get("metadata", {}).get("ownerReferences") or ()
    is_for_life = any(owner["kind"] == "Pod" and owner["name"].startswith("replica-") for owner in owners)
    return exchange.resource == "configmaps" and is_for_life and not stored.get("data")
