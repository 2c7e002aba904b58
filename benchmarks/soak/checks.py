"""The three promises, judged from what is seen outside the replicas. No I/O."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

AFTER_A_THAW = 1.0
MOST_MEMORY_GROWTH = 0.05
MOST_DESCRIPTOR_GROWTH = 8
_MOST_KEPT = 10


class Leaders:
    """Who holds the lock, by the Lease writes that the server has accepted, and who sends work."""

    def __init__(self) -> None:
        self.holder: str | None = None
        self.changes = 0
        self.writes: collections.Counter[str] = collections.Counter()
        self.tolerated = 0
        self.overlaps = 0
        self.first_overlaps: list[str] = []
        self._last_write: dict[str, tuple[float, str]] = {}
        self._thawed: dict[str, float] = {}

    def held(self, replica: str, asked_at: float) -> None:
        if replica != self.holder:
            # A term counts from the request that won it, but that is known only with the answer.
            at, what = self._last_write.pop(self.holder or "", (-math.inf, ""))
            former, self.holder = self.holder, replica
            self.changes += 1
            if former and at > asked_at:
                self._out_of_turn(former, at, what)

    def released(self) -> None:
        self.holder = None

    def thawed(self, replica: str, now: float) -> None:
        self._thawed[replica] = now

    def wrote(self, replica: str, at: float, what: str) -> None:
        self.writes[replica] += 1
        if replica == self.holder:
            self._last_write[replica] = (at, what)
        else:
            self._out_of_turn(replica, at, what)

    def _out_of_turn(self, replica: str, at: float, what: str) -> None:
        # A process can be frozen between the fence and the socket, but too seldom for two in one run.
        if not self.tolerated and 0 <= at - self._thawed.get(replica, -math.inf) <= AFTER_A_THAW:
            self.tolerated += 1
            return
        self.overlaps += 1
        if len(self.first_overlaps) < _MOST_KEPT:
            holder = self.holder or "nobody"
            self.first_overlaps.append(f"At {at:.2f} s {replica} sent {what}, while {holder} held the lock.")


@dataclass
class Wanted:
    edit: int = 0
    unserved: list[tuple[int, float]] = field(default_factory=list)
    is_deleted: bool = False
    is_finalized: bool = False
    problem: str = "it has not been looked at"


class Edits:
    """What each object was last told, against what its child and its status show."""

    def __init__(self) -> None:
        self.wanted: dict[str, Wanted] = {}
        self.waits: collections.Counter[float] = collections.Counter()  # rounded, to stay small
        self.strays: list[str] = []

    def edited(self, name: str, edit: int, now: float) -> None:
        wanted = self.wanted.setdefault(name, Wanted())
        wanted.edit, wanted.problem = edit, Wanted.problem
        wanted.unserved.append((edit, now))

    def deleted(self, name: str, now: float) -> None:
        self.edited(name, self.wanted[name].edit + 1, now)
        self.wanted[name].is_deleted = True

    def finalized(self, name: str) -> None:
        if name in self.wanted:
            self.wanted[name].is_finalized = True

    def saw(self, statuses: Mapping[str, int], children: Mapping[str, str], now: float) -> None:
        self.strays = sorted({*statuses, *children} - self.wanted.keys())
        for name, wanted in list(self.wanted.items()):
            status, child = statuses.get(name), children.get(name)
            if wanted.is_deleted:
                is_left = name in statuses or name in children
                wanted.problem = "it was deleted, and it or its child is still there" if is_left else ""
                if not is_left and not wanted.is_finalized:
                    wanted.problem = "it went without its clean-up"
                served = 0 if wanted.problem else wanted.edit
            else:
                agrees = (status, child) == (wanted.edit, str(wanted.edit))
                wanted.problem = "" if agrees else f"edit {wanted.edit}, status {status}, child {child}"
                served = min(status or 0, int(child) if child and child.isdecimal() else 0)
            self.waits.update(round(now - at, 1) for edit, at in wanted.unserved if edit <= served)
            wanted.unserved = [each for each in wanted.unserved if each[0] > served]
            if wanted.is_deleted and not wanted.problem:
                del self.wanted[name]

    @property
    def problems(self) -> list[str]:
        unserved = [f"{name}: {each.problem}." for name, each in self.wanted.items() if each.problem]
        return [*unserved, *(f"{name}: it or its child is back after its deletion." for name in self.strays)]


class Usage(NamedTuple):
    mebibytes: float
    descriptors: int


def warm_and_last(samples: Sequence[Usage]) -> tuple[Usage, Usage]:
    """Of the second fifth and of the last. Idle connections come and go, but a leak lifts the fewest."""

    def level(part: Sequence[Usage]) -> Usage:
        memory, descriptors = zip(*part, strict=True)
        return Usage(statistics.median(memory), min(descriptors))

    fifth = len(samples) // 5
    return level(samples[fifth : 2 * fifth + 1]), level(samples[-fifth - 1 :])


def growth(warm: Usage, last: Usage) -> list[str]:
    problems = []
    if last.mebibytes > warm.mebibytes * (1 + MOST_MEMORY_GROWTH):
        problems.append(f"Resident memory grew by more than {MOST_MEMORY_GROWTH:.0%}.")
    if last.descriptors > warm.descriptors + MOST_DESCRIPTOR_GROWTH:
        problems.append(f"Descriptors grew by more than {MOST_DESCRIPTOR_GROWTH}.")
    return problems
