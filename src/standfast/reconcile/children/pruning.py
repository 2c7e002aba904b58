"""Deleting the children that a pass did not ask for."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from standfast.cache.entry import Meta, meta_of
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Conflict, NotFound, Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.children.failures import Failures
from standfast.reconcile.fields import owners_of
from standfast.reconcile.made_by import is_spared
from standfast.reconcile.memory import Memory
from standfast.reconcile.primary import Primary
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


class Pruning:
    def __init__(
        self, tenure: Tenure, primary: Primary, memory: Memory, log: ObjectLog, failures: Failures
    ) -> None:
        self._tenure = tenure
        self._primary = primary
        self._owner = primary.meta
        self._memory = memory
        self._log = log
        self._failures = failures
        self._kept: set[tuple[str, Key]] = set()
        self._lookalikes: set[Key] = set()  # of any kind. An empty part stands for any

    def keep(self, kind: Kind, key: Key) -> None:
        self._kept.add((kind.resource, key))

    def keeps(self, kind: Kind, key: Key) -> bool:
        return (kind.resource, key) in self._kept

    def spare_lookalikes(self, obj: object) -> None:
        """Every child that may be meant by an object which cannot be sent."""
        self._lookalikes.add(_apparent_key(obj, self._owner.name))

    async def run(self, kinds: Iterable[Kind], skipped: Collection[str]) -> list[tuple[Kind, Key]] | None:
        """Those that were to go, or `None` where the owner is no longer as the pass saw it."""
        unwanted = [
            (view.kind, meta_of(raw))
            for view in (self._tenure.cluster.related[kind] for kind in kinds)
            for key, entry in view.controlled_by(self._owner.uid)
            if not self._is_wanted(view.kind, key) and self._may_prune(parse(raw := entry.raw), skipped)
        ]
        is_checked = False
        for kind, child in unwanted:
            if not (is_checked := is_checked or await self._primary.is_current(self._memory)):
                self._log.info("Pruning waits for the next pass, since this object has changed meanwhile.")
                return None
            try:
                await delete_unchanged(self._tenure.api, kind, child, {})
            except (NotFound, Conflict):
                continue  # its event brings another pass
            except ApiError as error:  # one namespace that refuses must not hold back the others
                self._failures.add(error)
                is_checked = not isinstance(error, Unavailable)  # an outage may have outlasted the check
            else:
                self._log.info("Pruned %s %s.", kind.name, child.key)
        return [(kind, child.key) for kind, child in unwanted]

    def _is_wanted(self, kind: Kind, key: Key) -> bool:
        return self.keeps(kind, key) or any(
            Key(namespace, name) in self._lookalikes
            for namespace in (key.namespace, "")
            for name in (key.name, "")
        )

    def _may_prune(self, child: Json, skipped: Collection[str]) -> bool:
        """Only if the owner reference is our doing: we may have written another's child's status."""
        if is_spared(child, skipped):
            return False
        metadata = child["metadata"]
        at = [each["uid"] for each in metadata["ownerReferences"]].index(self._owner.uid)
        managers = [each.get("manager") for each in owners_of(child, [("metadata", "ownerReferences", at)])]
        return self._tenure.api.field_manager in managers and not metadata.get("deletionTimestamp")


async def delete_unchanged(api: Api, kind: Kind, child: Meta, options: Json) -> None:
    """Call it just after the owner was read live."""
    # A retry could outlast an outage, and that check with it. The next pass checks again.
    once = dataclasses.replace(api, attempts=1)
    # With the version, so that a child which has just been given away is spared.
    unchanged = {"uid": child.uid, "resourceVersion": child.resource_version}
    await once.delete(kind, child.key, options | {"preconditions": unchanged})


def _apparent_key(obj: object, default_name: str) -> Key:
    metadata: object = None
    if isinstance(obj, Resource) and isinstance(meta := obj.metadata, ObjectMeta):
        metadata = {"namespace": meta.namespace, "name": meta.name}
    elif isinstance(obj, Mapping) and "items" not in obj:
        metadata = obj.get("metadata") or {}
    if not isinstance(metadata, Mapping):
        return Key("", "")
    parts = metadata.get("namespace"), metadata.get("name") or default_name
    return Key(*(each if isinstance(each, str) else "" for each in parts))
