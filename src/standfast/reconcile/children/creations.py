"""Creating a child only if it is absent, with a warning if that is the second time."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from standfast.cache.entry import meta_of
from standfast.client.address import Key
from standfast.client.errors import AlreadyExists
from standfast.client.events import Notice
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.children.created_once import CreatedOnce, label_of
from standfast.reconcile.children.ownership import Owner
from standfast.reconcile.fields import entries_of
from standfast.reconcile.made_by import MADE_BY, mark_of_found, marked
from standfast.reconcile.own_writes import OwnWrites
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


class Creations:
    def __init__(
        self, tenure: Tenure, owner: Owner, record: CreatedOnce, writes: OwnWrites, log: ObjectLog
    ) -> None:
        self._tenure = tenure
        self._api = tenure.api
        self._owner = owner
        self._record = record
        self._writes = writes
        self._log = log

    async def ensure(self, kind: Kind, key: Key, body: Json, live: bytes | None, *, owned: bool) -> bytes:
        record, label = self._record, self._label(kind, key)
        if live is None:
            try:
                created = await self._api.create(kind, key, marked(body) if owned else body)
            except AlreadyExists:
                live = await self._api.get(kind, key)
            else:
                was_made_before = label in record
                record.note(label, is_new=True)
                await self._report(kind, key, is_again=was_made_before)
                return created
        if label in record or self._has_written(live):
            record.note(label, is_new=False)
        return await self._mark_found(kind, live) if owned else live

    def forget_unasked(self, pruned: Iterable[tuple[Kind, Key]], *, keep_secrets: bool) -> None:
        """`keep_secrets` is for kinds with steps and timers, which ask for a lost password only later."""
        gone = {self._label(*each) for each in pruned}

        @functools.cache
        def existing() -> set[str]:
            return {
                self._label(view.kind, key)
                for view in self._tenure.cluster.related.values()
                for key, _ in view.controlled_by(self._owner.meta.uid)
            }

        def is_kept(label: str) -> bool:
            return label not in gone and (
                (keep_secrets and label.startswith("secrets/")) or label in existing()
            )

        self._record.forget_unasked(is_kept)

    def _label(self, kind: Kind, key: Key) -> str:
        return label_of(kind, key, self._owner.meta.namespace)

    def _has_written(self, child: bytes) -> bool:
        return any(each.get("manager") == self._api.field_manager for each in entries_of(parse(child)))

    async def _mark_found(self, kind: Kind, live: bytes) -> bytes:
        """Or `prune` would delete it in the next pass, which skips the step that has asked for it."""
        if not (mark := mark_of_found(live)) or not self._owner.controls(child := meta_of(live)):
            return live
        patch = {"metadata": {"uid": child.uid, "annotations": {MADE_BY: mark}}}
        answer = await self._api.patch(kind, child.key, patch)
        self._writes.applied(kind, meta_of(answer).version)
        return answer

    async def _report(self, kind: Kind, key: Key, *, is_again: bool) -> None:
        if not is_again:
            self._log.info("Created %s %s.", kind.name, key)
            return
        message = f"{kind.name} {key} was gone, and has been made again. What was generated for it is new."
        self._log.warning("%s", message)
        # At once: if this pass is cut short, no later one can tell.
        owner, notice = self._owner, Notice("CreatedAgain", message, warning=True)
        await self._tenure.events.post(owner.kind, owner.meta.key, owner.meta.uid, notice)
