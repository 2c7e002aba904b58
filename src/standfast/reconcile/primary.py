"""The runtime's own writes to the object of a pass: its status and its finalizer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from standfast.cache.entry import Entry, meta_of
from standfast.client.errors import Conflict, NotFound
from standfast.client.patches import merge_patch
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.schema import UNKNOWN
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.memory import IdleStatus, Memory
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.status_edit import StatusEdit
from standfast.support import clock
from standfast.support.errors import UsageError

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure

_ATTEMPTS = 8


class _WithStatus(msgspec.Struct, gc=False):
    status: object = None


_decode_status = msgspec.json.Decoder(_WithStatus).decode


def _status_in(raw: bytes) -> Json:
    status = _decode_status(raw).status
    return status if isinstance(status, dict) else {}


def _orders_in(raw: bytes) -> tuple[Json, dict[tuple[str, str], str]]:
    """All that others tell the handler: its content, and its labels and annotations.

    A generation would not do. Some kinds have none, and after a restore of etcd it can come round again.
    """
    obj = parse(raw)
    metadata = obj["metadata"]
    notes = {
        (part, key): text
        for part in ("labels", "annotations")
        for key, text in (metadata.get(part) or {}).items()
    }
    return obj | dict.fromkeys(("apiVersion", "kind", "status")) | {"metadata": metadata["uid"]}, notes


class Primary:
    """Each write has a precondition, and on a conflict is worked out again from the fresh object."""

    def __init__(self, tenure: Tenure, kind: Kind, raw: bytes, writes: OwnWrites) -> None:
        self.raw = raw
        self.meta = meta_of(raw)
        self.key = self.meta.key
        self._writes = writes
        self._written_version = -1
        self._tenure = tenure
        self._kind = kind

    @property
    def status(self) -> Json:
        return _status_in(self.raw)

    @property
    def has_finalizer(self) -> bool:
        return self._tenure.cluster.finalizer in (self.meta.finalizers or ())

    async def add_finalizer(self) -> bool:
        """Whether the object now holds it. `raw` is then the object as stored with it."""

        def patch(raw: bytes) -> Json:
            meta = meta_of(raw)
            finalizers = meta.finalizers or ()
            if meta.deletion_timestamp or self._tenure.cluster.finalizer in finalizers:
                return {}
            return {"metadata": {"finalizers": [*finalizers, self._tenure.cluster.finalizer]}}

        stored = await self._change(patch)
        if stored is None:
            return False
        self.raw, self.meta = stored, meta_of(stored)
        self._writes.saw_primary(self.meta.version)
        return self.has_finalizer

    async def remove_finalizer(self) -> None:
        def patch(raw: bytes) -> Json:
            finalizers = meta_of(raw).finalizers or ()
            others = [name for name in finalizers if name != self._tenure.cluster.finalizer]
            return {"metadata": {"finalizers": others}} if len(others) < len(finalizers) else {}

        await self._change(patch)

    async def is_current(self, memory: Memory) -> bool:
        """Whether the server holds the object that this pass works from, and is not deleting it.

        A cache is good enough to build from, never to destroy from.
        """
        live = await self._tenure.read_live(self._kind, self.key)
        if live is None or meta_of(live).deletion_timestamp:
            return False
        (content, notes), (our_content, our_notes) = _orders_in(live), _orders_in(self.raw)
        differing = {
            key: our_notes.get(key) for key in notes | our_notes if notes.get(key) != our_notes.get(key)
        }
        # A note that differed last time too, and that the cache has followed since, is a stamp and no order.
        earlier, memory.differing_notes = memory.differing_notes or {}, differing or None
        return content == our_content and all(
            earlier.get(key, text) != text for key, text in differing.items()
        )

    async def is_being_deleted(self) -> bool:
        """By the server's word. An object that is gone counts, unless another has its name by now."""
        live = await self._tenure.read_live(self._kind, self.key)
        return live is None or (
            (meta := meta_of(live)).uid == self.meta.uid and bool(meta.deletion_timestamp)
        )

    async def write_status(self, edit: StatusEdit, memory: Memory, resync: float) -> None:
        version = self.meta.version
        if edit.is_empty or (edit.is_stored and (entry := self._cached()) and entry.version == version):
            return
        known: Json = {}
        if (idle := memory.idle_status) and (idle.version, idle.edit) == (version, edit):
            # Sending it again is of use only once the CRD has gained one of its fields.
            schema = await self._tenure.cluster.schemas.of(self._kind, newer_than=resync / 4)
            known = schema.at("status").pruned(idle.patch)
            if known == idle.known and schema is not UNKNOWN:
                return
        sent: Json = {}

        def patch(raw: bytes) -> Json:
            nonlocal sent
            stored = _status_in(raw)
            sent = merge_patch(
                stored, edit.replayed_on(stored, clock.format_time(self._tenure.api.clock.wall_time()))
            )
            return {"status": sent} if sent else {}

        stored = await self._change(patch, "status")
        changed_nothing = sent and stored is not None and self._written_version == version
        memory.idle_status = IdleStatus(version, edit, sent, known) if changed_nothing else None

    def _cached(self) -> Entry | None:
        return self._tenure.cluster.primaries[self._kind].get(self.key)

    async def _change(self, patch_for: Callable[[bytes], Json], subresource: str = "") -> bytes | None:
        """The object afterwards, or `None` if it is gone."""
        entry = self._cached()
        raw: bytes | None = self.raw
        if entry and (
            entry.version != self.meta.version or not entry.version
        ):  # 0: the server's have no order
            raw = entry.raw
        for attempts_left in reversed(range(_ATTEMPTS)):
            if raw is None or not (patch := patch_for(raw)):
                break
            meta = self.meta if raw is self.raw else meta_of(raw)
            if meta.uid != self.meta.uid:
                return None
            patch.setdefault("metadata", {})["resourceVersion"] = meta.resource_version
            try:
                answer = await self._tenure.api.patch(self._kind, self.key, patch, subresource=subresource)
            except Conflict:
                if not attempts_left:
                    raise
                raw = await self._tenure.read_live(self._kind, self.key)
            except NotFound:
                if subresource:
                    await self._require_status_subresource()
                return None
            else:
                self._written_version = meta_of(answer).version
                self._writes.wrote_primary(meta.version, self._written_version)
                return answer
        return raw if raw is self.raw or (raw and meta_of(raw).uid == self.meta.uid) else None

    async def _require_status_subresource(self) -> None:
        """The server answers for a missing subresource just as for a missing object."""
        find = self._tenure.api.discovery.find
        for fresh in (False, True):
            if (await find(self._kind.api_version, self._kind.name, fresh=fresh)).has_status:
                return
        raise UsageError(
            f"The status of {self._kind.name} cannot be written: its CRD has no status subresource. "
            "Add `subresources: {status: {}}` to that version of the CRD."
        )
