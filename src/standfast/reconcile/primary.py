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


def status_in(raw: bytes) -> Json:
    status = _decode_status(raw).status
    return status if isinstance(status, dict) else {}


def orders_in(raw: bytes) -> tuple[Json, dict[tuple[str, str], str]]:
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
        self._written = raw
        self._tenure = tenure
        self._kind = kind

    @property
    def status(self) -> Json:
        return status_in(self.raw)

    @property
    def latest(self) -> bytes:
        """The newest that we know of it."""
        return entry.raw if (entry := self._cached()) and entry.uid == self.meta.uid else self._written

    @property
    def has_finalizer(self) -> bool:
        return self._tenure.cluster.finalizer in (self.meta.finalizers or ())

    @property
    def has_inherited_finalizer(self) -> bool:
        return not self._inherited.isdisjoint(self.meta.finalizers or ())

    @property
    def needs_finalizer(self) -> bool:
        return not self.has_finalizer or self.has_inherited_finalizer

    @property
    def _inherited(self) -> frozenset[str]:
        """Only a finalize handler can do what a predecessor's finalizer stands for."""
        cluster = self._tenure.cluster
        return cluster.inherited_finalizers if cluster.kinds[self._kind].finalize else frozenset()

    async def add_finalizer(self) -> bool:
        """In place of those that we inherit. False if it is too late. Else `raw` is the object as stored."""

        def patch(raw: bytes) -> Json:
            meta = meta_of(raw)
            held = list(meta.finalizers or ())
            wanted = [name for name in held if name not in self._inherited]
            wanted += [] if (ours := self._tenure.cluster.finalizer) in held else [ours]
            return {} if meta.deletion_timestamp or wanted == held else {"metadata": {"finalizers": wanted}}

        stored = await self._change(patch)
        if stored is None or meta_of(stored).deletion_timestamp:
            return False
        self.raw, self.meta = stored, meta_of(stored)
        self._writes.saw_primary(self.meta.version)
        return self.has_finalizer

    async def remove_finalizer(self) -> tuple[str, ...]:
        """With those that we inherit. Returns the others."""
        ours = self._inherited | {self._tenure.cluster.finalizer}

        def others_in(raw: bytes) -> tuple[str, ...]:
            return tuple(name for name in meta_of(raw).finalizers or () if name not in ours)

        def patch(raw: bytes) -> Json:
            is_done = ours.isdisjoint(meta_of(raw).finalizers or ())
            return {} if is_done else {"metadata": {"finalizers": others_in(raw)}}

        return others_in(stored) if (stored := await self._change(patch)) else ()

    async def is_current(self, memory: Memory) -> bool:
        """Whether the server holds the object that this pass works from, and is not deleting it.

        A cache is good enough to build from, never to destroy from.
        """
        live = await self._tenure.read_live(self._kind, self.key)
        if live is None or meta_of(live).deletion_timestamp:
            return False
        (content, notes), (our_content, our_notes) = orders_in(live), orders_in(self.raw)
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
        stored = await self.change_status(edit)
        changed_nothing = self._sent and stored is not None and self._written_version == version
        memory.idle_status = IdleStatus(version, edit, self._sent, known) if changed_nothing else None

    async def change_status(
        self, edit: StatusEdit, check: Callable[[bytes], None] | None = None, *, dry_run: bool = False
    ) -> bytes | None:
        """`check` is given the very version that is the write's precondition, and may raise."""
        self._sent: Json = {}

        def patch(raw: bytes) -> Json:
            if check:
                check(raw)
            stored, now = status_in(raw), clock.format_time(self._tenure.api.clock.wall_time())
            self._sent = merge_patch(stored, edit.replayed_on(stored, now))
            return {"status": self._sent} if self._sent else {}

        return await self._change(patch, "status", dry_run)

    def _cached(self) -> Entry | None:
        return self._tenure.cluster.primaries[self._kind].get(self.key)

    async def _change(
        self, patch_for: Callable[[bytes], Json], subresource: str = "", dry_run: bool = False
    ) -> bytes | None:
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
                answer = await self._tenure.api.patch(
                    self._kind, self.key, patch, subresource=subresource, dry_run=dry_run
                )
            except Conflict:
                if not attempts_left:
                    raise
                raw = await self._tenure.read_live(self._kind, self.key)
            except NotFound:
                if subresource:
                    await self._require_status_subresource()
                return None
            else:
                if dry_run:
                    return answer
                self._written, self._written_version = answer, meta_of(answer).version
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
