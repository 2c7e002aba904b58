"""Which of the changes that come during a pass are its own doing. No I/O."""

from contextvars import ContextVar

from standfast.cache.entry import meta_of
from standfast.client.address import key_for
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.reconcile.brake import Change, Target

current_writes: ContextVar["OwnWrites | None"] = ContextVar("current_writes", default=None)

_GONE = -1  # in place of a version


class OwnWrites:
    """A change earns another pass, unless the pass made it and it can teach the handler nothing.

    That holds for our write of the status or the finalizer. It also holds for an `apply` in a pass that
    succeeded, if the handler has had no other look at that kind.
    """

    def __init__(self, primary: Target) -> None:
        self.causes: dict[Target, Change] = {}  # what woke the pass
        self.left: dict[
            Target, bytes | None
        ] = {}  # those and the primary as last written, or None if deleted
        self._primary = primary
        self._written: dict[Target, set[int]] = {}
        self._known: set[int] = (
            set()
        )  # versions of the primary with nothing that the pass neither saw nor made
        self._applied: set[tuple[Kind, int]] = set()
        self._kinds_read: set[Kind] = set()
        self._has_used_client = False
        self._changes: dict[Target, Change] = {}
        self._heard: dict[Target, set[int]] = {}  # the versions in those changes
        self._has_heard_of_others = False  # than the primary and its children

    @property
    def primary(self) -> bytes | None:
        return self.left.get(self._primary)

    def wrote(self, kind: Kind, namespace: str, answer: bytes, by_delete: bool) -> None:
        """Any write of the pass."""
        meta = meta_of(answer)
        name = meta.name or parse(answer).get("details", {}).get("name", "")
        target = (kind, key_for(kind, namespace, name))
        self._written.setdefault(target, set()).update(
            (meta.version, _GONE) if by_delete else (meta.version,)
        )
        if target == self._primary or target in self.causes:
            self.left[target] = None if by_delete else answer

    def saw_primary(self, version: int) -> None:
        self._known.add(version)

    def wrote_primary(self, over: int, version: int) -> None:
        if over in self._known:
            self._known.add(version)

    def applied(self, kind: Kind, version: int) -> None:
        if version:  # one that is no number cannot be told from someone else's write
            self._applied.add((kind, version))

    def read_cache(self, kind: Kind) -> None:
        self._kinds_read.add(kind)

    def used_client(self) -> None:
        self._has_used_client = True

    def heard(self, change: Change) -> None:
        change.add_to(self._changes)
        self._heard.setdefault(change.target, set()).add(change.new.version if change.new else _GONE)
        self._has_heard_of_others |= not change.is_to_child and change.target != self._primary

    def news(self, *, has_succeeded: bool) -> list[Change]:
        """The changes that earn another pass."""
        may_skip = has_succeeded and not (self._has_used_client or self._has_heard_of_others)
        found = []
        for target, change in self._changes.items():
            kind, versions = target[0], self._heard[target]
            if target == self._primary:
                is_news = not (change.new and change.new.version in self._known)
            else:
                is_applied = all((kind, version) in self._applied for version in versions)
                is_news = not (may_skip and is_applied and kind not in self._kinds_read)
            if is_news:
                found.append(change._replace(is_own=versions <= self._written.get(target, set())))
        return found
