"""Slowing down an object whose passes keep writing what wakes them. No I/O: the time is passed in."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from standfast.cache.entry import Entry
from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.fields import ABSENT, Path, changed_paths, owners_of, value_at

Target = tuple[Kind, Key]

_FREE_ROUNDS = 8
_PAUSES = (0.5, 1.0, 2.0, 4.0, 25.0)  # the last one stays. Two writers then make under one write in 10 s.
_SLOWEST_ROUND = 10.0  # beyond its pause. A slower exchange is no loop.
_MOST_VALUES = 4  # a field that has had so many may have any
_MOST_PATHS = 256
_MOST_CAUSES = 64
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "uid", "creationTimestamp")


class Change(NamedTuple):
    """What wakes a pass."""

    target: Target
    old: Entry | None
    new: Entry | None
    is_to_child: bool = False  # which the woken object controls

    def add_to(self, changes: dict[Target, "Change"]) -> None:
        """Several changes to one object count as one."""
        earlier = changes.get(self.target)
        changes[self.target] = self._replace(old=earlier.old) if earlier else self


@dataclass(slots=True)
class Loop:
    """Passes in a row that were woken by one object, and wrote it."""

    target: Target
    is_primary: bool
    rounds: int = 0
    wrote_at: float = 0.0
    written: dict[Path, int] = field(default_factory=dict)  # what the last write changed, with hashes
    is_undone: bool = False  # a write had to do again what the one before had done
    is_reported: bool = False
    values: dict[Path, set[int]] = field(default_factory=dict)

    @property
    def pause(self) -> float:
        return (
            _PAUSES[min(self.rounds - _FREE_ROUNDS, len(_PAUSES) - 1)] if self.rounds >= _FREE_ROUNDS else 0.0
        )

    def is_over(self, now: float) -> bool:
        return now > self.wrote_at + self.pause + _SLOWEST_ROUND

    def has_seen(self, change: Change) -> bool:
        """Whether the change is more of the same. Anything else is someone's edit, and must not wait."""
        old, new = _content(change.old), _content(change.new)
        is_same = True
        for path in changed_paths(old, new):
            if self.is_primary and _is_edit(path, self.written):
                return False
            known = self.values.setdefault(path if len(self.values) < _MOST_PATHS else (), set())
            if len(known) < _MOST_VALUES and (value := _hash(value_at(new, path))) not in known:
                known.add(value)
                is_same = False
        return is_same


class Brake:
    """For the objects of one controller."""

    def __init__(self, kind: Kind, field_manager: str) -> None:
        self._kind = kind
        self._manager = field_manager
        self._loops: dict[Key, dict[Target, Loop]] = {}
        self._causes: dict[Key, dict[Target, Change]] = {}  # of each object's next pass

    def earliest(self, key: Key, change: Change, now: float) -> float:
        """When the pass that this change earns may begin."""
        if change.old is None and change.target == (self._kind, key):
            return now  # a new object is nobody's echo
        causes = self._causes.setdefault(key, {})
        if len(causes) < _MOST_CAUSES:
            change.add_to(causes)
        loop = self._loops.get(key, {}).get(change.target)
        return (
            max(now, loop.wrote_at + loop.pause)
            if loop and loop.rounds > 1 and loop.has_seen(change)
            else now
        )

    def begin_pass(self, key: Key) -> dict[Target, Change]:
        """What woke it."""
        return self._causes.pop(key, None) or {}

    def end_pass(
        self, key: Key, causes: dict[Target, Change], writes: dict[Target, bytes | None], now: float
    ) -> None:
        """`writes` has the state in which the pass left each object that it wrote."""
        loops = {target: each for target, each in self._loops.pop(key, {}).items() if not each.is_over(now)}
        for target, change in causes.items():
            loop = loops.get(target) or Loop(target, target == (self._kind, key))
            if target in writes and (written := _paths_written(loop, change, writes[target], self._manager)):
                loop.is_undone |= written == loop.written
                loop.rounds, loop.wrote_at, loop.written = loop.rounds + 1, now, written
                loops[target] = loop
            elif loop.rounds > 1 and not loop.is_undone:
                del loops[target]  # as in a rollout, where only some changes call for the next step
        if loops:
            self._loops[key] = loops

    def unreported(self, key: Key) -> list[Loop]:
        return [each for each in self._loops.get(key, {}).values() if each.pause and not each.is_reported]

    def forget(self, key: Key) -> None:
        self._loops.pop(key, None)
        self._causes.pop(key, None)


def _paths_written(loop: Loop, change: Change, left: bytes | None, manager: str) -> dict[Path, int]:
    """With a hash of each new value. None for a write that merely follows an edit of the handler's object."""
    found, after = _content(change.new), _content(left)
    paths = list(changed_paths(found, after))
    if left and found:  # the answer to our write also shows what others have changed since the pass began
        whole = parse(left)
        paths = [
            path
            for path in paths
            if any(each.get("manager") == manager for each in owners_of(whole, [path]))
            or (value_at(after, path) is ABSENT and not (loop.is_primary and _is_edit(path, [])))
        ]
    if loop.is_primary and any(_is_edit(path, paths) for path in changed_paths(_content(change.old), found)):
        return {}
    paths = [path for path in paths if path[-1:] != ("lastTransitionTime",)] or paths
    return {path: _hash(value_at(after, path)) for path in paths}


def _is_edit(path: Path, written: Collection[Path]) -> bool:
    """Whether a change to the handler's own object is surely no answer to what we wrote."""
    return path[:1] != ("status",) and path not in written


def _content(state: Entry | bytes | None) -> Json | None:
    if state is None:
        return None
    raw = state.raw if isinstance(state, Entry) else state
    content = {name: each for name, each in parse(raw).items() if name not in ("apiVersion", "kind")}
    content["metadata"] = {
        name: each for name, each in content["metadata"].items() if name not in _BOOKKEEPING
    }
    return content


def _hash(value: Any) -> int:
    return 0 if value is ABSENT else hash(msgspec.json.encode(value, order="sorted"))
