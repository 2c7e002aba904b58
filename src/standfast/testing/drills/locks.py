"""Telling an operator's lock from its work, by its requests alone. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from standfast.testing.proxy import Exchange


@dataclass(frozen=True)
class Lock:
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
