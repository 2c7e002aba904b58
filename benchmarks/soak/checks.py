"""The promises, judged from what is seen outside the replicas. No I/O."""

import collections
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

AFTER_A_THAW = 1.0
AFTER_A_RESTORE = 4.5  # the renew deadline, and time for the API server to go down
MOST_MEMORY_GROWTH = 0.05
MOST_DESCRIPTOR_GROWTH = 8
_MOST_KEPT = 10


class Leaders:
    """Who holds the lock, by the Lease writes that the server has accepted, and who sends work.

    Where replicas share, the same goes for each bucket.
    """

    def __init__(self) -> None:
        self.changes = 0
        self.moves = 0  # of buckets
        self.writes: collections.Counter[str] = collections.Counter()
        self.tolerated = 0
        self.tolerated_at_restores = 0
        self.overlaps = 0
        self.first_overlaps: list[str] = []
        self._holders: dict[int | None, str] = {}  # by bucket, or `None` for the lock
        self._last_write: dict[tuple[int | None, str], tuple[float, str]] = {}
        self._thawed: dict[str, float] = {}
        self._erased: dict[tuple[int | None, str], float] = {}

    @property
    def holder(self) -> str | None:
        return self._holders.get(None)

    def held(self, replica: str, asked_at: float, bucket: int | None = None) -> None:
        if replica != (former := self._holders.get(bucket, "")):
            # A term counts from the request that won it, but that is known only with the answer.
            at, what = self._last_write.pop((bucket, former), (-math.inf, ""))
            self._holders[bucket] = replica
            self.changes += bucket is None
            self.moves += bucket is not None
            if at > asked_at:
                self._out_of_turn(former, at, what, bucket)

    def released(self, bucket: int | None = None) -> None:
        self._holders.pop(bucket, None)

    def thawed(self, replica: str, now: float) -> None:
        self._thawed[replica] = now

    def term_erased(self, now: float) -> None:
        """A restore takes the Lease back to before the holder's term, so others need not wait for it."""
        self._erased |= dict.fromkeys(self._holders.items(), now)

    def wrote(self, replica: str, at: float, what: str, bucket: int | None = None) -> None:
        self.writes[replica] += 1
        if replica == self._holders.get(bucket):
            self._last_write[bucket, replica] = (at, what)
        else:
            self._out_of_turn(replica, at, what, bucket)

    def _out_of_turn(self, replica: str, at: float, what: str, bucket: int | None) -> None:
        if 0 <= at - self._erased.get((bucket, replica), -math.inf) <= AFTER_A_RESTORE:
            self.tolerated_at_restores += 1
            return
        # A process can be frozen between the fence and the socket, but too seldom for two in one run.
        if not self.tolerated and 0 <= at - self._thawed.get(replica, -math.inf) <= AFTER_A_THAW:
            self.tolerated += 1
            return
        self.overlaps += 1
        if len(self.first_overlaps) < _MOST_KEPT:
            holder, held = self._holders.get(bucket, "nobody"), "the lock" if bucket is None else "its bucket"
            self.first_overlaps.append(f"At {at:.2f} s {replica} sent {what}, while {holder} held {held}.")


class Owner(NamedTuple):
    edit: int
    """As its status has it."""
    is_ready: bool


class Child(NamedTuple):
    uid: str
    is_owned: bool
    content: Mapping[str, str]


Family = Mapping[str, Child]  # by "ConfigMap", "Service", "Secret 0" and so on


@dataclass
class Wanted:
    edit: int = 0
    secrets: int = 0
    added_by_hand: dict[str, str] = field(default_factory=dict)
    uids: dict[str, str] = field(default_factory=dict)
    """Of the children that were seen in place, and have been wanted ever since."""
    unserved: list[tuple[int, float]] = field(default_factory=list)
    is_deleted: bool = False
    is_orphaning: bool = False
    is_finalized: bool = False
    problem: str = "it has not been looked at"

    @property
    def contents(self) -> dict[str, Mapping[str, str]]:
        data = {"edit": str(self.edit), f"only-in-{self.edit}": "yes"} | self.added_by_hand
        secrets: dict[str, Mapping[str, str]] = {f"Secret {number}": {} for number in range(self.secrets)}
        return {"ConfigMap": data, "Service": {"http": "80"}, **secrets}

    def problem_with(self, owner: Owner | None, family: Family) -> str:
        owned = {role: child.content for role, child in family.items() if child.is_owned}
        if self.is_orphaning:
            return "it was deleted, and is still there or still owns a child" if owner or owned else ""
        if self.is_deleted:
            if owner or "ConfigMap" in family:
                return "it was deleted, and it or its child is still there"
            return "" if self.is_finalized else "it went without its clean-up"
        agrees = owner == (self.edit, True) and owned == self.contents
        return "" if agrees else f"edit {self.edit}, but {owner} owns {owned}"


class Edits:
    """What each object was last told, against what its children and its status show."""

    def __init__(self) -> None:
        self.wanted: dict[str, Wanted] = {}
        self.waits: collections.Counter[float] = collections.Counter()  # rounded, to stay small
        self.strays: list[str] = []
        self.destroyed = 0
        self.first_destroyed: list[str] = []

    def edited(self, name: str, edit: int, secrets: int, now: float) -> None:
        wanted = self.wanted.setdefault(name, Wanted())
        wanted.edit, wanted.secrets, wanted.problem = edit, secrets, Wanted.problem
        wanted.uids = {role: uid for role, uid in wanted.uids.items() if role in wanted.contents}
        wanted.unserved.append((edit, now))

    def deleted(self, name: str, now: float, *, orphaning: bool = False) -> None:
        wanted = self.wanted[name]
        self.edited(name, wanted.edit + 1, wanted.secrets, now)
        wanted.is_deleted, wanted.is_orphaning = True, orphaning
        if not orphaning:
            wanted.uids.clear()

    def finalized(self, name: str) -> None:
        if name in self.wanted:
            self.wanted[name].is_finalized = True

    def saw(self, owners: Mapping[str, Owner], families: Mapping[str, Family], now: float) -> None:
        present = {*owners, *(name for name, family in families.items() if "ConfigMap" in family)}
        self.strays = sorted(present - self.wanted.keys())
        for name, wanted in list(self.wanted.items()):
            owner, family = owners.get(name), families.get(name, {})
            self._miss_children(name, family, now)
            wanted.problem = wanted.problem_with(owner, family)
            served = 0 if wanted.problem else wanted.edit
            if owner and not wanted.is_deleted:
                shown = family["ConfigMap"].content.get("edit", "") if "ConfigMap" in family else ""
                served = min(owner.edit, int(shown) if shown.isdecimal() else 0)
                if not wanted.problem:
                    wanted.uids = {role: family[role].uid for role in wanted.contents}
            self.waits.update(round(now - at, 1) for edit, at in wanted.unserved if edit <= served)
            wanted.unserved = [each for each in wanted.unserved if each[0] > served]
            if wanted.is_deleted and not wanted.is_orphaning and not wanted.problem:
                del self.wanted[name]

    def _miss_children(self, name: str, family: Family, now: float) -> None:
        uids = self.wanted[name].uids
        for role in [role for role, uid in uids.items() if role not in family or family[role].uid != uid]:
            del uids[role]
            self.destroyed += 1
            if len(self.first_destroyed) < _MOST_KEPT:
                self.first_destroyed.append(f"By {now:.1f} s, {role} of {name} was deleted.")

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
