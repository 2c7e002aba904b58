"""Which of the changes that come during a pass are its own doing. No I/O."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NoReturn

from msgspec.structs import replace

from standfast.kinds.base.kind import Kind
from standfast.reconcile.brake import Change, Target
from standfast.reconcile.outcomes import Paused
from standfast.reconcile.why.records import MOST_WRITES, Write, write_of

current_writes: ContextVar["OwnWrites | None"] = ContextVar("current_writes", default=None)

_GONE = -1  # in place of a version
_MOST_HEARD = 10_000
_MOST_WITH_MANAGERS = 32


class OwnWrites:
    """A change earns another pass, unless the pass made it and it can teach the handler nothing.

    That holds for our write of the status or the finalizer. It also holds for an `apply` in a pass that
    succeeded, if the handler has had no other look at that kind.
    """

    pause: str | None = None  # the annotation's text, once one has been seen during the pass
    refusal: Paused | None = None  # it stands to the end, or the pass would go on with a gap in its work
    sent: tuple[Write, ...] = ()  # the first few
    more_sent = 0
    last_read: tuple[Target, bytes] | None = None  # live

    def __init__(self, primary: Target) -> None:
        self.causes: dict[Target, Change] = {}  # what woke the pass
        self.left: dict[
            Target, bytes | None
        ] = {}  # those and the primary as last written, or None if deleted
        self._primary = primary
        self._written: list[tuple[Target, int]] = []
        self._known: set[int] = (
            set()
        )  # versions of the primary with nothing that the pass neither saw nor made
        self._applied: list[tuple[Kind, int]] = []
        self._kinds_read: set[Kind] = set()
        self._has_used_client = False
        self._heard: list[Change] = []
        self._compacted = 0

    @property
    def primary(self) -> bytes | None:
        return self.left.get(self._primary) if self.left else None

    def check_pause(self, target: Target | None = None, subresource: str = "") -> None:
        """The status may still be written, so that a step which has ended is stored."""
        if (self.refusal or self.pause is not None) and (target, subresource) != (self._primary, "status"):
            self.refuse(self.pause or "")

    def refuse(self, text: str) -> NoReturn:
        self.refusal = self.refusal or Paused(text)
        raise Paused(self.refusal.message)

    def note_sent(self, *write: Any) -> None:
        """Takes what `write_of` does."""
        if len(self.sent) < MOST_WRITES:
            self.sent += (write_of(*write),)
        else:
            self.more_sent += 1

    def wrote(self, target: Target, version: int, answer: bytes | None) -> None:
        """Any write of the pass. A delete has no answer."""
        self._written += [(target, version)] if answer else [(target, version), (target, _GONE)]
        if target == self._primary or (self.causes and target in self.causes):
            self.left[target] = answer

    def saw_primary(self, version: int) -> None:
        self._known.add(version)

    def wrote_primary(self, over: int, version: int) -> None:
        if over in self._known:
            self._known.add(version)

    def applied(self, kind: Kind, version: int) -> None:
        if version:  # one that is no number cannot be told from someone else's write
            self._applied.append((kind, version))

    def read_cache(self, kind: Kind) -> None:
        self._kinds_read.add(kind)

    def used_client(self) -> None:
        self._has_used_client = True

    def heard(self, change: Change) -> None:
        if len(self._heard) >= 2 * self._compacted + _MOST_HEARD:  # a long pass must not keep every version
            self._heard = list(_merged(self._heard).values())
            self._compacted = len(self._heard)
        self._heard.append(change)
        if (older := len(self._heard) - _MOST_WITH_MANAGERS) >= 0:
            self._heard[older] = self._heard[older].untold()

    def news(self, *, has_succeeded: bool) -> list[Change]:
        """The changes that earn another pass."""
        if not self._heard:
            return []
        applied = {version: kind for kind, version in self._applied} if has_succeeded else {}

        def is_known(change: Change) -> bool:
            version, kind = change.new.version if change.new else _GONE, change.target[0]
            if not change.is_to_child:
                return version in self._known and change.target == self._primary
            has_had_a_look = self._has_used_client or (self._kinds_read and kind in self._kinds_read)
            return applied.get(version) == kind and not has_had_a_look

        news = [change for change in self._heard if self._compacted or not is_known(change)]
        written = set(self._written) if news and not self._compacted else ()
        own = (
            replace(each, is_own=(each.target, each.new.version if each.new else _GONE) in written)
            for each in news
        )
        return list(_merged(own).values()) if news else []


def _merged(changes: Iterable[Change]) -> dict[Target, Change]:
    merged: dict[Target, Change] = {}
    for change in changes:
        change.add_to(merged)
    return merged
