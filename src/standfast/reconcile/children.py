"""The objects that one pass applies, creates and prunes."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable

import msgspec

from standfast.cache.entry import Meta, meta_of
from standfast.client.address import Key
from standfast.client.errors import AlreadyExists, Conflict, Invalid, NotFound
from standfast.client.manifests import Manifest, for_apply, locate
from standfast.kinds._kind import Kind
from standfast.kinds._wire import Json, parse
from standfast.reconcile.applied import is_applied, without_nulls
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.memory import Memory
from standfast.reconcile.object_log import ObjectLog
from standfast.reconcile.outcomes import Stalled
from standfast.reconcile.runtime import Runtime
from standfast.support.errors import UsageError
from standfast.support.versions import VERSION_ANNOTATION

_ATTEMPTS = 8
# No object has this version. The server ignores it when creating, so it means "only if absent".
_IF_ABSENT = {"resourceVersion": "1"}


class _Live(msgspec.Struct, gc=False):
    raw: bytes
    meta: Meta

    @classmethod
    def of(cls, raw: bytes | None) -> "_Live | None":
        return cls(raw, meta_of(raw)) if raw else None


class Children:
    def __init__(
        self,
        runtime: Runtime,
        declared: Declaration,
        owner: Meta,
        memory: Memory,
        log: ObjectLog,
        follow: Callable[[Key, Kind, Key], None],
    ) -> None:
        """`follow` asks for a pass when an object changes that does not name this owner."""
        self.written: list[tuple[Kind, int]] = []  # by `apply`, with the version that each write gave
        self._runtime = runtime
        self._owner_kind = declared.kind
        self._version = declared.version
        self._owner = owner
        self._memory = memory
        self._log = log
        self._follow = follow
        self._wanted: set[tuple[str, Key]] = set()

    async def apply(self, obj: Manifest, *, owned: bool, adopt: bool, dry_run: bool = False) -> bytes:
        kind, key, body = await self._prepare(obj, owned)
        live = _Live.of(await self._current(kind, key, has_labels=owned))
        if owned and live and not self._controls(live.meta):
            live = await self._look_again(kind, key)  # no refusal on the word of a cache that may lag
        attempts_left = _ATTEMPTS
        while True:
            try:
                return await self._apply_over(
                    live, kind, key, body, owned=owned, adopt=adopt, dry_run=dry_run
                )
            except (Conflict, Invalid) as error:
                attempts_left -= 1
                if not attempts_left or (isinstance(error, Invalid) and "metadata.uid" not in str(error)):
                    raise
                live = await self._look_again(kind, key)

    async def create_once(self, obj: Manifest, *, owned: bool) -> bytes:
        kind, key, body = await self._prepare(obj, owned)
        self._follow(self._owner.key, kind, key)  # the one that exists may be anybody's
        if live := await self._current(kind, key, has_labels=False):  # it keeps those that it was made with
            return live
        try:
            created = await self._runtime.api.create(kind, key, body)
        except AlreadyExists:
            return await self._runtime.api.get(kind, key)
        self._log.info("Created %s %s.", kind.name, key)
        return created

    async def prune(self, kinds: Iterable[Kind]) -> None:
        """Deletes what this operator made for this owner, and this pass did not ask for."""
        api = self._runtime.api
        for view in (self._runtime.related[kind] for kind in kinds):
            kind = view.kind
            for key, entry in view.controlled_by(self._owner.uid):
                if (kind.resource, key) in self._wanted:
                    continue
                metadata = parse(entry.raw)["metadata"]
                managers = [each.get("manager") for each in metadata.get("managedFields") or ()]
                if api.field_manager in managers and not metadata.get("deletionTimestamp"):
                    # With the version, so that a child which has just been given away is spared.
                    unchanged = {"uid": entry.uid, "resourceVersion": metadata["resourceVersion"]}
                    with contextlib.suppress(NotFound, Conflict):  # its event brings another pass
                        await api.delete(kind, key, {"preconditions": unchanged})
                        self._log.info("Pruned %s %s.", kind.name, key)

    def forget_unwanted(self) -> None:
        applied = self._memory.applied
        for kind, key in [child for child in applied if (child[0].resource, child[1]) not in self._wanted]:
            del applied[kind, key]

    async def _prepare(self, obj: Manifest, owned: bool) -> tuple[Kind, Key, Json]:
        owner = self._owner
        kind, key, manifest = await locate(self._runtime.api, obj, owner.namespace)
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
        for label in self._runtime.inherited_labels if owned else ():  # owners would fight over the rest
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
            self._follow(self._owner.key, kind, key)
        self._wanted.add((kind.resource, key))
        return kind, key, body

    async def _current(self, kind: Kind, key: Key, *, has_labels: bool) -> bytes | None:
        """Where children are split, the cache may lack an object that does not have its owner's labels."""
        view = self._runtime.related.get(kind)
        if view is None or not view.covers(key.namespace):
            return await self._runtime.read_live(kind, key)
        entry = view.get(key)
        may_be_hidden = bool(self._runtime.inherited_labels) and not has_labels
        if view.kind.caching == "metadata" if entry else may_be_hidden:
            return await self._runtime.read_live(kind, key)
        return entry.raw if entry else None

    async def _look_again(self, kind: Kind, key: Key) -> _Live | None:
        self._follow(self._owner.key, kind, key)  # first, so that no change falls in between
        return _Live.of(await self._runtime.read_live(kind, key))

    def _controls(self, child: Meta) -> bool:
        return (controller := child.controller) is not None and controller.uid == self._owner.uid

    async def _apply_over(
        self, live: _Live | None, kind: Kind, key: Key, body: Json, *, owned: bool, adopt: bool, dry_run: bool
    ) -> bytes:
        """The write carries what was checked as a precondition, so it cannot land on anything else."""
        api = self._runtime.api
        precondition, digest = _IF_ABSENT, _digest(body)
        if live is not None:
            meta = live.meta
            precondition = {"uid": meta.uid}
            if owned:
                self._check_control(kind, meta, adopt)
                precondition["resourceVersion"] = meta.resource_version  # it may have been given away since
            as_it_is = (digest, meta.resource_version)
            is_remembered = meta.resource_version and self._memory.applied.get((kind, key)) == as_it_is
            if is_remembered or is_applied(body, parse(live.raw), api.field_manager):
                self._memory.applied[kind, key] = as_it_is
                return live.raw
        answer = await api.apply(
            kind, key, body | {"metadata": body["metadata"] | precondition}, dry_run=dry_run
        )
        if dry_run:
            return answer
        stored = meta_of(answer)
        self._memory.applied[kind, key] = (digest, stored.resource_version)
        if stored.version:  # one that is no number cannot be told from someone else's write
            self.written.append((kind, stored.version))
        self._log.info("%s %s %s.", "Created" if live is None else "Applied", kind.name, key)
        return answer

    def _check_control(self, kind: Kind, child: Meta, adopt: bool) -> None:
        if self._controls(child) or (child.controller is None and adopt):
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


def _digest(body: Json) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(body, order="sorted"), digest_size=16).digest()
