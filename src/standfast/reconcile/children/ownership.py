"""What makes an object an owner's child, and when it may not become one. No I/O."""

from collections.abc import Iterable

from standfast.cache.entry import Meta
from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.outcomes import Stalled
from standfast.support.errors import UsageError
from standfast.support.versions import VERSION_ANNOTATION

KEPT_FOR = "standfast.dev/kept-for"

_KEPT_FOR_BYTES = KEPT_FOR.encode()


class Owner:
    def __init__(self, kind: Kind, meta: Meta, version: str | None, inherited_labels: Iterable[str]) -> None:
        self.kind = kind
        self.meta = meta
        self._version = version
        self._inherited_labels = inherited_labels

    def complete(self, kind: Kind, key: Key, body: Json, *, owned: bool) -> Key:
        """Fills in the metadata of `body`, with the owner's reference last. Returns its key."""
        owner, metadata = self.meta, body["metadata"]
        if not key.name and metadata.get("generateName"):
            raise UsageError(
                f"{kind.name} with generateName would be a new object in each pass. Give it a name, or use "
                "ctx.client.create."
            )
        key = Key(key.namespace, metadata.setdefault("name", owner.name))
        for field in ("uid", "resourceVersion"):
            metadata.pop(field, None)
        for label in self._inherited_labels if owned else ():  # owners would fight over the rest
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
            metadata["ownerReferences"] = [*others, self._reference()]
        return key

    def keep(self, body: Json, operator: str) -> None:
        """Trades the reference for a mark, which neither `prune` nor the garbage collector acts on."""
        metadata = body["metadata"]
        if others := metadata.pop("ownerReferences")[:-1]:
            metadata["ownerReferences"] = others
        metadata["annotations"] = (metadata.get("annotations") or {}) | {KEPT_FOR: self._mark(operator)}

    def has_kept(self, child: Meta, raw: bytes, operator: str) -> bool:
        """An earlier owner of the same name counts."""
        if child.controller or _KEPT_FOR_BYTES not in raw:
            return False
        return bool((parse(raw)["metadata"].get("annotations") or {}).get(KEPT_FOR) == self._mark(operator))

    def _mark(self, operator: str) -> str:
        return f"{operator}/{self.kind.name}/{self.meta.key}"

    def controls(self, child: Meta) -> bool:
        return (controller := child.controller) is not None and controller.uid == self.meta.uid

    def check_control(self, kind: Kind, child: Meta, adopt: bool) -> None:
        if child.controller is None and adopt:
            return
        if other := child.controller:
            is_namesake = (other.kind, other.name) == (self.kind.name, self.meta.name)
            whose = f"belongs to {'an earlier ' if is_namesake else ''}{other.kind} {other.name}"
            fix = "Delete it, or use another name."
        else:
            whose, fix = "has no owner", "Delete it, use another name, or pass adopt=True to take it over."
        raise Stalled("NotOwned", f"{kind.name} {child.key} already exists and {whose}. {fix}")

    def _reference(self) -> Json:
        return {
            "apiVersion": self.kind.api_version,
            "kind": self.kind.name,
            "name": self.meta.name,
            "uid": self.meta.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
