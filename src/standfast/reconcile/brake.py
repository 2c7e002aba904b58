"""Slowing down an object whose passes keep writing what wakes them. No I/O: the time is passed in.

There are two such loops. In one, our own write wakes the next pass. In the other, another writer answers
each write of ours at once. A change that is no such answer is someone's edit, and does not wait.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from standfast.cache.entry import Entry
from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.fields import ABSENT, Path, changed_paths, value_at

Target = tuple[Kind, Key]

_FREE_ROUNDS = 8
_PAUSES = (0.25, 0.5, 1.0, 4.0, 25.0)  # the last one stays. Two writers then make under one write in 10 s.
_REACTION = 2.0  # a later change is no answer to our write
_SLOWEST_ROUND = 10.0  # beyond its pause
MOST_CAUSES = 5  # that are told of one pass
_MOST_PATHS = 32  # that are looked at in one change
_MOST_PATHS_SEEN = 256
_MOST_WITH_MANAGERS = 100  # objects that wait. managedFields is often half of what has changed.
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "uid", "creationTimestamp")


class Change(msgspec.Struct, frozen=True, gc=False):
    """What wakes a pass."""

    target: Target
    old: Entry | None
    new: Entry | None
    is_to_child: bool = False  # which the woken object controls
    is_own: bool = False  # the woken object's last pass made it
    managed_fields: bytes = b""  # of `new`, with those that the cache drops
    theirs: "Change | None" = None  # where several count as one: from the first to the last that others made

    def add_to(self, changes: dict[Target, "Change"]) -> None:
        """Several changes to one object count as one."""
        if (earlier := changes.get(self.target)) is None:
            changes[self.target] = self
            return
        first, last = (None if each.is_own else each.theirs or each for each in (earlier, self))
        theirs = replace(last, old=first.old) if first and last else first or last
        changes[self.target] = replace(self, old=earlier.old, is_own=theirs is None, theirs=theirs)

    def untold(self) -> "Change":
        """Without what only `standfast why` needs."""
        return replace(self, managed_fields=b"", theirs=None)


@dataclass(slots=True)
class Loop:
    """Passes in a row that were woken by what they write."""

    rounds: int = 0
    wrote_at: float = 0.0
    # What the last round changed, with a hash of each value.
    written: dict[Target, dict[Path, int]] = field(default_factory=dict)
    is_own: bool = False  # no other writer takes part
    is_undone: bool = False  # a round had to do again what the one before had done
    is_reported: bool = False
    seen: Counter[tuple[Kind, Path]] = field(default_factory=Counter)  # in others' answers

    @property
    def pause(self) -> float:
        stage = self.rounds - _FREE_ROUNDS
        return _PAUSES[min(stage, len(_PAUSES) - 1)] if stage >= 0 else 0.0

    @property
    def is_certain(self) -> bool:
        """A writer that does not answer us would have shown itself in a pause as long as this."""
        return self.pause > _REACTION

    def is_over(self, now: float) -> bool:
        return now > self.wrote_at + self.pause + _SLOWEST_ROUND


class Brake:
    """For the objects of one controller."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._loops: dict[Key, Loop] = {}
        self._causes: dict[Key, dict[Target, Change]] = {}  # of each object's next pass

    def earliest(self, key: Key, change: Change, now: float) -> float:
        """When the pass that this change earns may begin."""
        is_primary = change.target == (self._kind, key)
        if is_primary and change.old is None:
            return now  # a new object is nobody's answer
        causes = self._causes.setdefault(key, {})
        is_crowded = len(self._causes) > _MOST_WITH_MANAGERS or len(causes) > MOST_CAUSES
        (change.untold() if is_crowded else change).add_to(causes)
        loop = self._loops.get(key)
        if loop and loop.rounds > 1 and (change.is_own or _is_answer(loop, change, is_primary, now)):
            return max(now, loop.wrote_at + loop.pause)
        return now

    def begin_pass(self, key: Key) -> dict[Target, Change]:
        """What woke it."""
        return self._causes.pop(key, None) or {}

    def to_report(self, key: Key, causes: Mapping[Target, Change]) -> Loop | None:
        """A loop that has just held this pass back. In a fight, the other writer's version then stands."""
        loop = self._loops.get(key)
        if loop is None or loop.is_reported or not (loop.pause and causes):
            return None
        is_own = all(each.is_own for each in causes.values())
        return loop if not is_own or (loop.is_own and not loop.is_undone) else None

    def end_pass(
        self,
        key: Key,
        causes: Mapping[Target, Change],
        left: Mapping[Target, bytes | None],
        news: Collection[Change],
        now: float,
    ) -> None:
        """`left` has the causes that the pass wrote, as it left them. `news` is what will wake the next."""
        loop = self._loops.get(key)
        if loop is None or loop.is_over(now):
            self._loops.pop(key, None)
            if not causes:
                return
            loop = Loop()
        is_own = all(each.is_own for each in causes.values())
        if is_own:
            written = {each.target: _values(each.old, each.new) for each in news if each.is_own}
        else:
            rewritten = {
                target: _values(each.new, left[target]) for target, each in causes.items() if target in left
            }
            written = {target: values for target, values in rewritten.items() if values}
        for target, each in causes.items():
            if not each.is_own and (
                (target not in written and target not in loop.written)
                or (target == (self._kind, key) and _is_edit(_paths(each), written.get(target, ())))
            ):
                return  # it had a reason of its own to write
        if causes and written:
            loop.is_undone |= written == loop.written and not is_own
            loop.rounds, loop.wrote_at, loop.written, loop.is_own = loop.rounds + 1, now, written, is_own
            self._loops[key] = loop
        elif causes and loop.rounds > 1 and not loop.is_undone:
            del self._loops[key]  # as in a rollout, where only some changes call for the next step

    def loop_of(self, key: Key, now: float) -> Loop | None:
        """One that is being slowed down."""
        loop = self._loops.get(key)
        return loop if loop and loop.pause and not loop.is_over(now) else None

    def forget(self, key: Key) -> None:
        self._loops.pop(key, None)
        self._causes.pop(key, None)


def _is_answer(loop: Loop, change: Change, is_primary: bool, now: float) -> bool:
    if change.target not in loop.written:
        return False
    paths = _paths(change)
    if is_primary and _is_edit(paths, loop.written[change.target]):
        return False
    if not is_primary and all(path[:1] == ("status",) for path in paths):
        return True  # a workload takes its time to answer
    if now > loop.wrote_at + _REACTION:
        loop.rounds = loop.rounds if loop.is_reported else 1
        return False
    places = [(change.target[0], path) for path in paths]
    if len(loop.seen) < _MOST_PATHS_SEEN:
        loop.seen.update(places)
    return len(loop.seen) >= _MOST_PATHS_SEEN or all(loop.seen[place] > 2 for place in places)


def _is_edit(paths: list[Path], written: Collection[Path]) -> bool:
    """Whether a change to the handler's own object is surely no answer to what we wrote."""
    return any(
        path[:1] != ("status",) and (path[:1] != ("metadata",) or path not in written) for path in paths
    )


def _paths(change: Change) -> list[Path]:
    return list(_values(change.old, change.new))


def _values(old: Entry | None, new: Entry | bytes | None) -> dict[Path, int]:
    """The places that differ, each with a hash of its new value."""
    after = _content(new)
    paths = (path for path in changed_paths(_content(old), after) if path[-1:] != ("lastTransitionTime",))
    values = {path: value_at(after, path) for path in itertools.islice(paths, _MOST_PATHS)}
    return {path: 0 if each is ABSENT else hash(msgspec.json.encode(each)) for path, each in values.items()}


def _content(state: Entry | bytes | None) -> Json | None:
    if state is None:
        return None
    whole = parse(state.raw if isinstance(state, Entry) else state)
    metadata = {name: each for name, each in whole["metadata"].items() if name not in _BOOKKEEPING}
    # The status goes last, so that an edit is among the first places that differ.
    rest = {name: each for name, each in whole.items() if name not in ("apiVersion", "kind", "status")}
    return rest | {"metadata": metadata, "status": whole.get("status") or {}}
