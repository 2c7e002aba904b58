"""The objects that one pass asks for, and how each is applied."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from standfast.cache.entry import Meta, meta_of
from standfast.cache.view import Index
from standfast.client.address import Key
from standfast.client.errors import Conflict, Invalid, NotFound
from standfast.client.events import Notice
from standfast.client.manifests import Manifest, for_apply, locate
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.children.applied import is_applied, without_nulls
from standfast.reconcile.children.created_once import CreatedOnce
from standfast.reconcile.children.creations import Creations
from standfast.reconcile.children.failures import Failures
from standfast.reconcile.children.ownership import Owner
from standfast.reconcile.children.pruning import Pruning, delete_unchanged
from standfast.reconcile.children.recreate import delete_options, lingering, objection, refused
from standfast.reconcile.children.update import ChildUpdate
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.made_by import current_maker, marked
from standfast.reconcile.memory import Applied, Memory
from standfast.reconcile.outcomes import Immutable, NotReady, Waiting
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.primary import Primary
from standfast.reconcile.status_edit import CREATED_ONCE, StatusEdit
from standfast.support.errors import StandfastError
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure

_APPLIES_IN_ONE_GO = 50  # those that send nothing would otherwise hold the event loop
_ATTEMPTS = 8
_RECORD = CREATED_ONCE.encode()
# No object has this version. The server ignores it when creating, so it means "only if absent".
_IF_ABSENT = {"resourceVersion": "1"}

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class _Live(msgspec.Struct, gc=False):
    raw: bytes
    meta: Meta

    @classmethod
    def of(cls, raw: bytes | None) -> _Live | None:
        return cls(raw, meta_of(raw)) if raw else None


class Children:
    def __init__(
        self,
        tenure: Tenure,
        declared: Declaration,
        primary: Primary,
        writes: OwnWrites,
        memory: Memory,
        log: ObjectLog,
        followers: Index[tuple[Kind, Key]],
        status: StatusEdit,
        notices: list[Notice],
    ) -> None:
        """`followers` brings a pass when an object changes that does not name this owner.

        `status` and `notices` are written after the pass.
        """
        self._tenure = tenure
        self._owner = primary.meta
        self._writes = writes
        self._memory = memory
        self._log = log
        self._followers = followers
        self._primary = primary
        self._status = status
        self._notices = notices
        self._declared = declared
        self._ownership = Owner(
            declared.kind, primary.meta, declared.version, tenure.cluster.inherited_labels
        )
        self._failures = Failures(log, current_maker.get)
        self._pruning = Pruning(tenure, primary, memory, log, self._failures)
        self._prepared = 0

    async def apply(
        self,
        obj: Manifest,
        *,
        owned: bool,
        adopt: bool,
        recreate: bool = False,
        keep: bool = False,
        dry_run: bool = False,
    ) -> bytes:
        """With `keep`, an owned child outlasts both `prune` and its owner."""
        kind, key, body = await self._prepare(obj, owned)
        if keep := keep and owned:
            self._ownership.keep(body, self._tenure.api.field_manager)
            self._followers.add(self._owner.key, (kind, key))
        live = _Live.of(await self._current(kind, key, has_labels=owned))
        if owned and live and not self._holds(live, keep):
            live = await self._look_again(kind, key)  # no refusal on the word of a cache that may lag
        attempts_left = _ATTEMPTS
        while True:
            try:
                return await self._apply_over(
                    live,
                    kind,
                    key,
                    body,
                    owned=owned,
                    adopt=adopt,
                    recreate=recreate,
                    keep=keep,
                    dry_run=dry_run,
                )
            except Conflict:
                attempts_left -= 1
                if not attempts_left:
                    raise
                live = await self._look_again(kind, key)

    async def spare(self, obj: Manifest) -> None:
        """From `prune`, with no write."""
        await self._prepare(obj, owned=True)

    async def apply_each(
        self, objects: Iterable[Manifest], *, owned: bool, adopt: bool
    ) -> list[tuple[Manifest, bytes]]:
        """Each that was applied, with the answer. The rest is kept for `raise_failures`."""
        applied = []
        for obj in objects:
            try:
                applied.append((obj, await self.apply(obj, owned=owned, adopt=adopt)))
            except LeadershipLost:
                raise
            except StandfastError as error:
                self._failures.add(error)
        return applied

    def raise_failures(self, *, beside: NotReady | None = None, made_by: str | None = None) -> None:
        """Raises what `apply_each` and `prune` met, if anything. `beside` is what the handler raised."""
        self._failures.raise_any(beside, made_by)

    async def create_once(self, obj: Manifest, *, owned: bool) -> bytes:
        kind, key, body = await self._prepare(obj, owned)
        self._followers.add(self._owner.key, (kind, key))  # the one that exists may be anybody's
        live = await self._current(kind, key, has_labels=False)  # it keeps those that it was made with
        return await self._creations.ensure(kind, key, body, live, owned=owned)

    @functools.cached_property
    def _creations(self) -> Creations:
        edit = self._status if self._declared.keeps_ready and not self._owner.deletion_timestamp else None
        record = CreatedOnce(self._memory, self._primary.status, self._owner.generation, edit)
        return Creations(self._tenure, self._ownership, record, self._writes, self._log)

    async def prune(self, kinds: Iterable[Kind], skipped: Collection[str] = ()) -> bool:
        """Deletes what this operator made for this owner, and this pass did not ask for.

        It spares what a timer, a daemon or one of the `skipped` steps made.
        False where it has held back, because the owner is no longer as the pass saw it.
        """
        if (pruned := await self._pruning.run(kinds, skipped)) is None:
            return False
        if pruned:
            self._forget_created_once(pruned)
        return True

    def _forget_created_once(self, pruned: Iterable[tuple[Kind, Key]]) -> None:
        if self._memory.created_once or _RECORD in self._primary.raw:
            self._creations.forget_unasked(pruned, keep_secrets=self._declared.keeps_progress)

    def forget_unwanted(self) -> None:
        self._forget_created_once(())
        if not (applied := self._memory.applied):
            return
        for kind, key in [child for child in applied if not self._pruning.keeps(*child)]:
            del applied[kind, key]

    async def _prepare(self, obj: Manifest, owned: bool) -> tuple[Kind, Key, Json]:
        self._prepared += 1
        if self._prepared % _APPLIES_IN_ONE_GO == 0:
            await asyncio.sleep(0)
        try:
            kind, key, manifest = await locate(self._tenure.api, obj, self._owner.namespace)
            body = without_nulls(for_apply(manifest))
            key = self._ownership.complete(kind, key, body, owned=owned)
        except Exception:
            self._pruning.spare_lookalikes(obj)
            raise
        if not owned:
            self._followers.add(self._owner.key, (kind, key))
        self._pruning.keep(kind, key)
        return kind, key, body

    async def _current(self, kind: Kind, key: Key, *, has_labels: bool) -> bytes | None:
        """Where children are split, the cache may lack an object that does not have its owner's labels."""
        view = self._tenure.cluster.related.get(kind)
        if view is None or not view.covers(key.namespace):
            return await self._tenure.read_live(kind, key)
        entry = view.get(key)
        may_be_hidden = bool(self._tenure.cluster.inherited_labels) and not has_labels
        if (view.kind.caching == "metadata" or entry.is_stub) if entry else may_be_hidden:
            return await self._tenure.read_live(kind, key)
        return entry.raw if entry else None

    async def _look_again(self, kind: Kind, key: Key) -> _Live | None:
        self._followers.add(self._owner.key, (kind, key))  # first, so that no change falls in between
        return _Live.of(await self._tenure.read_live(kind, key))

    def _holds(self, live: _Live, keep: bool) -> bool:
        return self._ownership.controls(live.meta) or (keep and self._has_kept(live))

    def _has_kept(self, live: _Live) -> bool:
        return self._ownership.has_kept(live.meta, live.raw, self._tenure.api.field_manager)

    async def _apply_over(
        self,
        live: _Live | None,
        kind: Kind,
        key: Key,
        body: Json,
        *,
        owned: bool,
        adopt: bool,
        recreate: bool,
        keep: bool,
        dry_run: bool,
    ) -> bytes:
        """Each write carries what was checked as a precondition, so it cannot land on anything else."""
        last = self._memory.applied.get((kind, key))
        if owned:
            body = marked(body, live.raw if live else None)
        if owned and live and not self._holds(live, keep):
            was_ours = last is not None and last.child_uid == live.meta.uid  # as after `kubectl replace`
            self._ownership.check_control(kind, live.meta, adopt or was_ours or self._has_kept(live))
            if self._owner.deletion_timestamp and not keep:  # adopting it now would only have it collected
                references = body["metadata"]["ownerReferences"][:-1]
                body, owned = body | {"metadata": body["metadata"] | {"ownerReferences": references}}, False
            elif not await self._primary.is_current(self._memory):
                raise Waiting(
                    "OwnerChanged", f"{kind.name} {key} is not adopted for an outdated owner.", after=1
                )
        if recreate and owned and live and live.meta.deletion_timestamp:
            if dry_run:
                return live.raw
            raise lingering(kind, live.meta)
        digest = _digest(body)

        if live is None:
            manifest = body | {"metadata": body["metadata"] | _IF_ABSENT}
            answer = await self._tenure.api.apply(kind, key, manifest, dry_run=dry_run)
        else:
            version = live.meta.resource_version
            is_as_before = last is not None and version and (last.digest, last.version) == (digest, version)
            if is_as_before and last and not last.is_refused:
                return live.raw
            update = ChildUpdate(self._tenure, self._log, kind, key, body, parse(live.raw))
            if not await update.is_needed(may_be_same=last is None or last.digest == digest):
                self._remember(kind, live.meta, digest, owned, keep)
                return live.raw
            try:
                answer = await update.send(is_owned=owned, may_repair=not is_as_before, dry_run=dry_run)
            except Invalid as error:
                self._remember(kind, live.meta, digest, owned, keep, is_refused=True)
                if recreate and isinstance(error, Immutable):
                    await self._check_way(kind, live, body, error, owned=owned)
                    if dry_run:
                        return live.raw
                    await self._make_way(kind, live)
                    raise Conflict(
                        f"Cannot make {kind.name} {key} again: it keeps coming back.", status=409
                    ) from None
                raise
        if dry_run:
            return answer
        self._remember(kind, meta := meta_of(answer), digest, owned, keep)
        if recreate and live is None and not is_applied(body, parse(answer), self._tenure.api.field_manager):
            self._memory.applied[kind, key] = replace(self._memory.applied[kind, key], rewritten_from=digest)
        self._writes.applied(kind, meta.version)
        self._log.info("%s %s %s.", "Created" if live is None else "Applied", kind.name, key)
        return answer

    async def _check_way(self, kind: Kind, live: _Live, body: Json, cause: Immutable, *, owned: bool) -> None:
        """Says why the child may not be deleted, if so."""
        key = live.meta.key
        if self._owner.deletion_timestamp:
            raise refused(cause, "its owner is being deleted.")
        if not owned:
            raise refused(cause, "with owned=False it may be anybody's.")
        if (last := self._memory.applied[kind, key]).rewritten_from == last.digest:
            raise refused(cause, "it was made from this very object, and a webhook or the like changed it.")
        if why := await objection(self._tenure.api, kind, key, body, parse(live.raw)):
            raise refused(cause, why)

    async def _make_way(self, kind: Kind, live: _Live) -> None:
        """Nothing is noted: a pass that finds no child makes one anyway."""
        key = live.meta.key
        if not await self._primary.is_current(self._memory):
            raise Waiting("OwnerChanged", f"{kind.name} {key} is not deleted for an outdated owner.", after=1)
        with contextlib.suppress(NotFound):
            await delete_unchanged(self._tenure.api, kind, live.meta, delete_options(kind))
            message = f"Deleted {kind.name} {key} to make it again, since an immutable field differs."
            self._log.info("%s", message)
            self._notices.append(Notice("Recreating", message, warning=False))

    def _remember(
        self, kind: Kind, child: Meta, digest: bytes, owned: bool, keep: bool, *, is_refused: bool = False
    ) -> None:
        last = self._memory.applied.get((kind, child.key))
        is_ours = keep or (owned and self._ownership.controls(child))
        uid = child.uid if is_ours else last.child_uid if last else ""
        origin = last.rewritten_from if last and last.child_uid == child.uid else b""
        self._memory.applied[kind, child.key] = Applied(
            digest, child.resource_version, uid, is_refused, origin
        )


def _digest(body: Json) -> bytes:
    return hashlib.blake2b(_encode_sorted(body), digest_size=16).digest()
