"""The objects that one pass applies, creates and prunes."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from standfast.cache.entry import Meta, meta_of
from standfast.cache.view import Index
from standfast.client.address import Key
from standfast.client.errors import AlreadyExists, ApiError, Conflict, Invalid, NotFound, Unavailable
from standfast.client.events import Notice
from standfast.client.manifests import Manifest, for_apply, locate
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.children.applied import is_applied, without_nulls
from standfast.reconcile.children.created_once import CONDITION, CreatedOnce, label_of
from standfast.reconcile.children.failures import combined
from standfast.reconcile.children.recreate import delete_options, lingering, objection, refused
from standfast.reconcile.children.update import ChildUpdate
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.fields import entries_of, owners_of, value_at
from standfast.reconcile.made_by import MADE_BY, current_maker
from standfast.reconcile.memory import Applied, Memory
from standfast.reconcile.outcomes import Immutable, NotReady, Stalled, Waiting
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.primary import Primary
from standfast.reconcile.status_edit import StatusEdit
from standfast.support.errors import StandfastError, UsageError
from standfast.support.logs import ObjectLog
from standfast.support.versions import VERSION_ANNOTATION

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure

_APPLIES_IN_ONE_GO = 50  # those that send nothing would otherwise hold the event loop
_ATTEMPTS = 8
_RECORD = CONDITION.encode()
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
        self._owner_kind = declared.kind
        self._version = declared.version
        self._owner = primary.meta
        self._writes = writes
        self._memory = memory
        self._log = log
        self._followers = followers
        self._primary = primary
        self._status = status
        self._notices = notices
        self._keeps_ready = declared.keeps_ready
        self._spared: set[tuple[str, str, str]] = set()
        self._failures: list[tuple[str, StandfastError]] = []
        followers.file(primary.key, ())
        self._prepared = 0
        self._wanted: set[tuple[str, Key]] = set()

    async def apply(
        self, obj: Manifest, *, owned: bool, adopt: bool, recreate: bool = False, dry_run: bool = False
    ) -> bytes:
        kind, key, body = await self._prepare(obj, owned)
        live = _Live.of(await self._current(kind, key, has_labels=owned))
        if owned and live and not self._controls(live.meta):
            live = await self._look_again(kind, key)  # no refusal on the word of a cache that may lag
        attempts_left = _ATTEMPTS
        while True:
            try:
                return await self._apply_over(
                    live, kind, key, body, owned=owned, adopt=adopt, recreate=recreate, dry_run=dry_run
                )
            except Conflict:
                attempts_left -= 1
                if not attempts_left:
                    raise
                live = await self._look_again(kind, key)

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
                self._failed(error)
                self._spared.add(_identity(obj, self._owner))
        return applied

    def raise_failures(self, *, beside: NotReady | None = None, made_by: str | None = None) -> None:
        """Raises what `apply_each` and `prune` met, if anything. `beside` is what the handler raised."""
        if self._failures and (met := [error for maker, error in self._failures if made_by in (None, maker)]):
            self._failures = [each for each in self._failures if made_by not in (None, each[0])]
            raise combined([*met, *filter(None, [beside])])

    def _failed(self, error: StandfastError) -> None:
        self._log.debug("Going on after a failure: %s", error)
        self._failures.append((current_maker.get(), error))

    async def create_once(self, obj: Manifest, *, owned: bool) -> bytes:
        kind, key, body = await self._prepare(obj, owned)
        self._followers.add(self._owner.key, (kind, key))  # the one that exists may be anybody's
        record, label = self._created_once, label_of(kind, key, self._owner.namespace)
        live = await self._current(kind, key, has_labels=False)  # it keeps those that it was made with
        if live is None:
            try:
                created = await self._tenure.api.create(kind, key, _stamped(body, None) if owned else body)
            except AlreadyExists:
                live = await self._tenure.api.get(kind, key)
            else:
                was_made_before = label in record
                record.note(label, is_new=True)
                await self._report_creation(kind, key, is_again=was_made_before)
                return created
        if label in record or self._has_written(live):
            record.note(label, is_new=False)
        return live

    @functools.cached_property
    def _created_once(self) -> CreatedOnce:
        edit = self._status if self._keeps_ready and not self._owner.deletion_timestamp else None
        return CreatedOnce(self._memory, self._primary.status, self._owner.generation, edit)

    def _has_written(self, child: bytes) -> bool:
        return any(each.get("manager") == self._tenure.api.field_manager for each in entries_of(parse(child)))

    async def _report_creation(self, kind: Kind, key: Key, *, is_again: bool) -> None:
        if not is_again:
            self._log.info("Created %s %s.", kind.name, key)
            return
        message = f"{kind.name} {key} was gone, and has been made again. What was generated for it is new."
        self._log.warning("%s", message)
        # At once: if this pass is cut short, no later one can tell.
        notice = Notice("CreatedAgain", message, warning=True)
        await self._tenure.events.post(self._owner_kind, self._owner.key, self._owner.uid, notice)

    async def prune(self, kinds: Iterable[Kind], skipped: Collection[str] = ()) -> bool:
        """Deletes what this operator made for this owner, and this pass did not ask for.

        It spares what a timer, a daemon or one of the `skipped` steps made.
        False where it has held back, because the owner is no longer as the pass saw it.
        """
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
                return False
            try:
                await self._delete(kind, child, {})
            except (NotFound, Conflict):
                continue  # its event brings another pass
            except ApiError as error:  # one namespace that refuses must not hold back the others
                self._failed(error)
                is_checked = not isinstance(error, Unavailable)  # an outage may have outlasted the check
            else:
                self._log.info("Pruned %s %s.", kind.name, child.key)
        if unwanted:
            self._forget_created_once(
                {label_of(kind, child.key, self._owner.namespace) for kind, child in unwanted}
            )
        return True

    async def _delete(self, kind: Kind, child: Meta, options: Json) -> None:
        """Call it just after the owner was read live."""
        # A retry could outlast an outage, and that check with it. The next pass checks again.
        once = dataclasses.replace(self._tenure.api, attempts=1)
        # With the version, so that a child which has just been given away is spared.
        unchanged = {"uid": child.uid, "resourceVersion": child.resource_version}
        await once.delete(kind, child.key, options | {"preconditions": unchanged})

    def _is_wanted(self, kind: Kind, key: Key) -> bool:
        return (kind.resource, key) in self._wanted or any(
            (kind_name, namespace, key.name) in self._spared
            for kind_name in (kind.name, "")
            for namespace in (key.namespace, "")
        )

    def _may_prune(self, child: Json, skipped: Collection[str]) -> bool:
        """Only if the owner reference is our doing: we may have written another's child's status."""
        metadata = child["metadata"]
        maker = _maker_of(child)
        if maker is not None and (maker in skipped or not maker.startswith("step/")):
            return False
        at = [each["uid"] for each in metadata["ownerReferences"]].index(self._owner.uid)
        managers = [each.get("manager") for each in owners_of(child, [("metadata", "ownerReferences", at)])]
        return self._tenure.api.field_manager in managers and not metadata.get("deletionTimestamp")

    def _forget_created_once(self, pruned: Collection[str]) -> None:
        if not (self._memory.created_once or _RECORD in self._primary.raw):
            return
        related, owner = self._tenure.cluster.related, self._owner

        @functools.cache
        def existing() -> set[str]:
            return {
                label_of(view.kind, key, owner.namespace)
                for view in related.values()
                for key, _ in view.controlled_by(owner.uid)
            }

        self._created_once.forget_unasked(lambda label: label not in pruned and label in existing())

    def forget_unwanted(self) -> None:
        self._forget_created_once(())
        if not (applied := self._memory.applied):
            return
        for kind, key in [child for child in applied if (child[0].resource, child[1]) not in self._wanted]:
            del applied[kind, key]

    async def _prepare(self, obj: Manifest, owned: bool) -> tuple[Kind, Key, Json]:
        self._prepared += 1
        if self._prepared % _APPLIES_IN_ONE_GO == 0:
            await asyncio.sleep(0)
        owner = self._owner
        kind, key, manifest = await locate(self._tenure.api, obj, owner.namespace)
        body = without_nulls(for_apply(manifest))
        metadata = body["metadata"]
        if not key.name and metadata.get("generateName"):
            raise UsageError(
                f"{kind.name} with generateName would be a new object in each pass. Give it a name, or use "
                "ctx.client.create."
            )
        key = Key(key.namespace, metadata.setdefault("name", owner.name))
        for field in ("uid", "resourceVersion"):
            metadata.pop(field, None)
        for label in (
            self._tenure.cluster.inherited_labels if owned else ()
        ):  # owners would fight over the rest
            if owner.labels and label in owner.labels:
                metadata["labels"] = (metadata.get("labels") or {}) | {label: owner.labels[label]}
        if self._version:
            metadata["annotations"] = (metadata.get("annotations") or {}) | {
                VERSION_ANNOTATION: self._version
            }
        if kind.namespaced and not key.namespace:
            raise Stalled(
                "NamespaceMissing", f"{kind.name} {key} needs metadata.namespace: its owner has none."
            )
        if owned and owner.namespace and key.namespace != owner.namespace:
            raise Stalled(
                "OwnerInOtherNamespace",
                f"{kind.name} {key} cannot be owned from namespace {owner.namespace}: the garbage collector "
                "does not look across namespaces. Pass owned=False, and delete it in a finalize handler.",
            )
        if owned:
            others = [each for each in metadata.get("ownerReferences") or () if each.get("uid") != owner.uid]
            metadata["ownerReferences"] = [*others, self._owner_reference()]
        else:
            self._followers.add(self._owner.key, (kind, key))
        self._wanted.add((kind.resource, key))
        return kind, key, body

    async def _current(self, kind: Kind, key: Key, *, has_labels: bool) -> bytes | None:
        """Where children are split, the cache may lack an object that does not have its owner's labels."""
        view = self._tenure.cluster.related.get(kind)
        if view is None or not view.covers(key.namespace):
            return await self._tenure.read_live(kind, key)
        entry = view.get(key)
        may_be_hidden = bool(self._tenure.cluster.inherited_labels) and not has_labels
        if view.kind.caching == "metadata" if entry else may_be_hidden:
            return await self._tenure.read_live(kind, key)
        return entry.raw if entry else None

    async def _look_again(self, kind: Kind, key: Key) -> _Live | None:
        self._followers.add(self._owner.key, (kind, key))  # first, so that no change falls in between
        return _Live.of(await self._tenure.read_live(kind, key))

    def _controls(self, child: Meta) -> bool:
        return (controller := child.controller) is not None and controller.uid == self._owner.uid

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
        dry_run: bool,
    ) -> bytes:
        """Each write carries what was checked as a precondition, so it cannot land on anything else."""
        last = self._memory.applied.get((kind, key))
        if owned:
            body = _stamped(body, live)
        if owned and live and not self._controls(live.meta):
            was_ours = last is not None and last.child_uid == live.meta.uid  # as after `kubectl replace`
            self._check_control(kind, live.meta, adopt or was_ours)
            if self._owner.deletion_timestamp:  # adopting it now would only have it collected
                references = body["metadata"]["ownerReferences"][:-1]
                body, owned = body | {"metadata": body["metadata"] | {"ownerReferences": references}}, False
            elif not await self._primary.is_current(self._memory):
                raise Waiting(
                    "OwnerChanged", f"{kind.name} {key} is not adopted for an outdated owner.", after=1
                )
        if recreate and owned and live and live.meta.deletion_timestamp:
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
                self._remember(kind, live.meta, digest, owned)
                return live.raw
            try:
                answer = await update.send(is_owned=owned, may_repair=not is_as_before, dry_run=dry_run)
            except Invalid as error:
                self._remember(kind, live.meta, digest, owned, is_refused=True)
                if recreate and isinstance(error, Immutable):
                    await self._make_way(kind, live, body, error, owned=owned)
                    raise Conflict(
                        f"Cannot make {kind.name} {key} again: it keeps coming back.", status=409
                    ) from None
                raise
        if dry_run:
            return answer
        self._remember(kind, meta := meta_of(answer), digest, owned)
        if recreate and live is None and not is_applied(body, parse(answer), self._tenure.api.field_manager):
            self._memory.applied[kind, key] = replace(self._memory.applied[kind, key], rewritten_from=digest)
        self._writes.applied(kind, meta.version)
        self._log.info("%s %s %s.", "Created" if live is None else "Applied", kind.name, key)
        return answer

    async def _make_way(self, kind: Kind, live: _Live, body: Json, cause: Immutable, *, owned: bool) -> None:
        """Deletes the child, or says why not. Nothing is noted: a pass that finds none makes one anyway."""
        key = live.meta.key
        if self._owner.deletion_timestamp:
            raise refused(cause, "its owner is being deleted.")
        if not owned:
            raise refused(cause, "with owned=False it may be anybody's.")
        if (last := self._memory.applied[kind, key]).rewritten_from == last.digest:
            raise refused(cause, "it was made from this very object, and a webhook or the like changed it.")
        if why := await objection(self._tenure.api, kind, key, body, parse(live.raw)):
            raise refused(cause, why)
        if not await self._primary.is_current(self._memory):
            raise Waiting("OwnerChanged", f"{kind.name} {key} is not deleted for an outdated owner.", after=1)
        with contextlib.suppress(NotFound):
            await self._delete(kind, live.meta, delete_options(kind))
            message = f"Deleted {kind.name} {key} to make it again, since an immutable field differs."
            self._log.info("%s", message)
            self._notices.append(Notice("Recreating", message, warning=False))

    def _remember(
        self, kind: Kind, child: Meta, digest: bytes, owned: bool, *, is_refused: bool = False
    ) -> None:
        last = self._memory.applied.get((kind, child.key))
        uid = child.uid if owned and self._controls(child) else last.child_uid if last else ""
        origin = last.rewritten_from if last and last.child_uid == child.uid else b""
        self._memory.applied[kind, child.key] = Applied(
            digest, child.resource_version, uid, is_refused, origin
        )

    def _check_control(self, kind: Kind, child: Meta, adopt: bool) -> None:
        if child.controller is None and adopt:
            return
        if other := child.controller:
            is_namesake = (other.kind, other.name) == (self._owner_kind.name, self._owner.name)
            whose = f"belongs to {'an earlier ' if is_namesake else ''}{other.kind} {other.name}"
            fix = "Delete it, or use another name."
        else:
            whose, fix = "has no owner", "Delete it, use another name, or pass adopt=True to take it over."
        raise Stalled("NotOwned", f"{kind.name} {child.key} already exists and {whose}. {fix}")

    def _owner_reference(self) -> Json:
        return {
            "apiVersion": self._owner_kind.api_version,
            "kind": self._owner_kind.name,
            "name": self._owner.name,
            "uid": self._owner.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }


def _identity(obj: object, owner: Meta) -> tuple[str, str, str]:
    """Kind, namespace and name, also of an object that cannot be sent. An empty one stands for any."""
    if isinstance(obj, Resource):
        return kind_of(type(obj)).name, obj.metadata.namespace, obj.metadata.name or owner.name
    given = dict(obj) if isinstance(obj, Mapping) else {}
    kind, namespace, name = (
        each if isinstance(each := value_at(given, path), str) else ""
        for path in (("kind",), ("metadata", "namespace"), ("metadata", "name"))
    )
    return kind, namespace, name or owner.name


def _maker_of(child: Json) -> str | None:
    maker: str | None = (child["metadata"].get("annotations") or {}).get(MADE_BY)
    return maker


def _stamped(body: Json, live: _Live | None) -> Json:
    """A timer or daemon leaves a child of the handler's unmarked, so that the two do not fight over it."""
    if not (maker := current_maker.get()):
        return body
    if live and not maker.startswith("step/") and _maker_of(parse(live.raw)) is None:
        return body
    annotations = (body["metadata"].get("annotations") or {}) | {MADE_BY: maker}
    return body | {"metadata": body["metadata"] | {"annotations": annotations}}


def _digest(body: Json) -> bytes:
    return hashlib.blake2b(_encode_sorted(body), digest_size=16).digest()
