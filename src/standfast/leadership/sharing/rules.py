"""The rules of one sharing replica, with no I/O: what it does with the lock, and until when it may write.

All safety rests on the assignment, which is written with the lock and under its precondition. A member may
write until the renew deadline after it sent the beat that the assignment repeats. That beat came before the
lock's renewal, so a replica that does not share cannot lead sooner. It also came before anyone heard of it,
so no member takes its buckets sooner. Who holds the lock therefore matters little among members: any may
take it from one that is slow.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from standfast.leadership.lease.record import Purpose, Record
from standfast.leadership.lease.rules import Read, Wait
from standfast.leadership.lock import LONGEST_LEASE, Timing
from standfast.leadership.sharing.assigning import Heard, reassigned
from standfast.leadership.sharing.buckets import Buckets
from standfast.leadership.sharing.records import Assignment, Part, Report, assignment_in
from standfast.support.errors import UsageError

_OVERDUE = 2  # retry periods without a renewal
_LEAST_PAUSE = 0.02  # between reports, so that buckets which drain together move together
_WAKE_PAUSE = 0.1


@dataclass(frozen=True, slots=True)
class Write:
    purpose: Purpose
    base: Record | None
    members: dict[str, Part]


class Acceptance(NamedTuple):
    """A write of ours that was sent in the knowledge that these buckets are ours.

    Its version is their term. The lock's own may be an old one, after a restore of etcd.
    """

    buckets: Buckets
    version: int
    sent_at: float


def check_timing(timing: Timing) -> None:
    """A beat waits one period for the holder, and a dead holder is replaced after two more."""
    if timing.renew_deadline < (_OVERDUE + 2) * timing.retry_period:
        raise UsageError(
            f"With --share, the renew deadline ({timing.renew_deadline:g}s) must be at least 4 times the "
            f"retry period ({timing.retry_period:g}s), or one replica's crash would stop the others. Raise "
            "the first or lower the second."
        )


class Member:
    """Like a candidate, it has one request for the lock out at a time, and believes only the answers."""

    def __init__(self, identity: str, timing: Timing) -> None:
        self.identity = identity
        self.lock: Record | None = None
        self.assignment: Assignment | None = None
        self.heard: dict[str, Heard] = {}
        self.report = Report(0)  # the last that was sent
        self.acceptance = Acceptance(frozenset(), 0, -math.inf)
        self._timing = timing
        self._beats: dict[int, float] = {}  # when the recent ones were sent
        self._seen_at = self._changed_at = self._free_at = self._wrote_at = self._paused_until = -math.inf
        self._must_read = True
        self._hint: str | None = None

    @property
    def version(self) -> int:
        return int(self.lock.version) if self.lock else 0

    @property
    def part(self) -> Part | None:
        return self.assignment.members.get(self.identity) if self.assignment else None

    @property
    def serves(self) -> Buckets:
        return part.serves if (part := self.part) else frozenset()

    @property
    def deadline(self) -> float:
        """Until when it may write for the buckets of its part."""
        sent_at = self._beats.get(part.beat, -math.inf) if (part := self.part) else -math.inf
        return sent_at + self._timing.renew_deadline

    @property
    def has_successor(self) -> bool:
        others = self.assignment.members.items() if self.assignment else ()
        return any(name != self.identity and part.state == "serving" for name, part in others)

    @property
    def is_out(self) -> bool:
        return self.report.state == "left" and not self._must_read and self.part is None

    def is_overdue(self, name: str, now: float) -> bool:
        since = self.heard[name].at if name in self.heard else self._changed_at
        return now >= since + 1.25 * self._timing.retry_period

    # What to do next

    def to_report(self, report: Report, now: float) -> Report | Wait:
        """`report` is how things stand. One that is returned counts as sent."""
        last, timing = self.report, self._timing
        if now >= self._seen_at + timing.renew_deadline:
            return Wait(math.inf)  # its fences have closed, and silence is what frees its buckets
        is_news = replace(report, beat=last.beat, woken=last.woken, wakes=last.wakes) != last
        pause = _WAKE_PAUSE if report.woken != last.woken else timing.retry_period
        due = self._beats.get(last.beat, -math.inf) + (_LEAST_PAUSE if is_news else pause)
        if now < due:
            return Wait(due)
        self.report = replace(report, beat=last.beat + 1)
        self._beats = {beat: at for beat, at in self._beats.items() if now < at + timing.renew_deadline}
        self._beats[self.report.beat] = now
        self.hear(self.identity, self.report.beat, math.ceil(timing.lease_duration), now, self.report)
        return self.report

    def to_keep_lock(self, now: float) -> Read | Write | Wait:
        if now < self._paused_until:
            return Wait(self._paused_until)
        # In case the watch is dead. And an old version is no safe precondition: a restore gives it out again.
        poll_at = self._seen_at + self._timing.retry_period
        has_news = self._must_read or self._hint not in (None, self.lock.version if self.lock else None)
        if not has_news and now < poll_at:
            if not isinstance(step := self._to_write(now), Write):
                return Wait(min(step, poll_at))
            self._wrote_at, self._must_read = now, True  # unless it is answered
            return step
        self._hint, self._must_read = None, True
        return Read(now + self._timing.request_timeout)

    def _to_write(self, now: float) -> Write | float:
        """Or else when to think again."""
        if now < (may_take_at := self._may_take_at()):
            return may_take_at
        old = self.assignment.members if self.assignment else {}
        new = reassigned(old, self.identity, self.heard, self.version, now)
        if self.identity not in new and not (self.identity in old and self.report.state == "left"):
            return math.inf
        if not new:
            return Write(Purpose.RELEASE, self.lock, new)
        if not (self.assignment and self.assignment.holder == self.identity):
            return Write(Purpose.ACQUIRE, self.lock, new)
        due = self._wrote_at + self._timing.retry_period
        if now >= due or _orders(new) != _orders(old):
            return Write(Purpose.RENEW, self.lock, new)
        turns = (at for name in new for at in (self.heard[name].suspect_at, self.heard[name].expires_at))
        return min([due, *(at for at in turns if at > now)])

    def _may_take_at(self) -> float:
        if self.assignment is None:
            return self._free_at
        holder = self.assignment.members.get(self.assignment.holder)
        if self.assignment.holder == self.identity or holder is None:
            return -math.inf
        if holder.state != "serving" and self.report.state == "serving":
            return -math.inf
        return self._changed_at + _OVERDUE * self._timing.retry_period

    # What happened

    def hinted(self, version: str) -> None:
        self._hint = version

    def saw(self, lock: Record | None, now: float) -> None:
        """The answer to a read or a write."""
        previous, self.lock, self.assignment = self.lock, lock, assignment_in(lock)
        self._seen_at, self._must_read = now, False
        self.accept(self.acceptance)
        if lock is None and previous:  # deleted is not released
            promised = previous.duration if previous.duration <= LONGEST_LEASE else 0
            self._free_at = now + max(promised, self._timing.lease_duration)
        elif lock and not lock.holder:
            self._free_at = now
        elif lock and lock != previous:
            self._changed_at, self._free_at = now, now + (lock.duration or self._timing.lease_duration)
        for name, part in self.assignment.members.items() if self.assignment else ():
            self.hear(name, part.beat, part.seconds, now)
        if (own := self.part) and own.beat > self.report.beat:  # by hand. It would never be heard again.
            self.report = replace(self.report, beat=own.beat)

    def accept(self, acceptance: Acceptance) -> None:
        self.acceptance = acceptance._replace(buckets=acceptance.buckets & self.serves)

    def hear(self, name: str, beat: int, seconds: int, now: float, report: Report | None = None) -> None:
        """In any order, and as often as it comes."""
        heard = self.heard.setdefault(name, Heard(beat, now, seconds))
        heard.seconds = max(heard.seconds, seconds)
        if beat > heard.beat:
            heard.beat, heard.at = beat, now
        if report and (heard.report is None or report.beat > heard.report.beat):
            heard.report = report

    def holder_ended(self, lock: Record, now: float) -> None:
        """There is proof that this holder, which does not share, has ended."""
        if lock == self.lock:
            self._free_at = min(self._free_at, now)

    def outrun(self, write: Write, now: float) -> None:
        if write.base is None:
            self._free_at = now + self._timing.lease_duration  # someone holds it, even if it vanishes next

    def failed(self, now: float) -> None:
        self._paused_until = now + self._timing.retry_period / 4


def _orders(members: dict[str, Part]) -> dict[str, object]:
    """What cannot wait for the next renewal."""
    return {name: (part.state, part.serves, part.gives, part.awaits) for name, part in members.items()}
