"""The rules of a Lease election, with no I/O.

A candidate has one request out at a time, and believes only the answers. A watch merely hints that it is
time to read, so events that come late, twice or never cannot mislead it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from standfast.leadership.fence import Fence
from standfast.leadership.lease.record import Purpose, Record
from standfast.leadership.lock import LONGEST_LEASE, Grant, Lost, Timing
from standfast.support import clock


@dataclass(frozen=True, slots=True)
class Read:
    deadline: float


@dataclass(frozen=True, slots=True)
class Write:
    purpose: Purpose
    base: Record | None  # with none, the Lease is created
    sent_at: float
    deadline: float


@dataclass(frozen=True, slots=True)
class Wait:
    until: float


Step = Read | Write | Wait


class Candidate:
    def __init__(self, identity: str, timing: Timing, fence_clock: Callable[[], float] = clock.now) -> None:
        self.identity = identity
        self.record: Record | None = None
        self._timing = timing
        self._fence_clock = fence_clock
        self._grant: Grant | None = None
        self._last_fence: Fence | None = None
        self._loss = Lost("", math.inf)
        self._renewed_at = -math.inf  # when the last good renewal was sent, not answered
        self._free_at = -math.inf  # from when the Lease, as last seen, may be taken
        self._seen_at = -math.inf
        self._paused_until = -math.inf
        self._must_read = True
        self._may_hold = False
        self._hint: str | None = None
        self._found_free: Record | None = None
        self._free_since = math.inf  # it has been just so ever since

    # What to do next

    def to_acquire(self, now: float) -> Step | Grant:
        if self._grant:
            return self._grant
        if now < self._paused_until:
            return Wait(self._paused_until)
        deadline = now + self._timing.request_timeout
        # In case the watch is dead. And an old version is no safe precondition: a restore gives it out again.
        poll_at = self._seen_at + self._timing.retry_period
        if self._has_news() or now >= poll_at:
            return self._read(deadline)
        if now >= self._free_at:
            self._may_hold = True
            return Write(Purpose.ACQUIRE, self.record, now, deadline)
        return Wait(min(poll_at, self._free_at))

    def to_hold(self, now: float) -> Step | Lost:
        give_up = self._renewed_at + self._timing.renew_deadline
        if now >= give_up:
            self._lose(f"it was not renewed within {self._timing.renew_deadline:g}s")
        if self._grant is None:
            return self._loss
        if now < self._paused_until:
            return Wait(min(self._paused_until, give_up))
        deadline = min(now + self._timing.request_timeout, give_up)
        if self._has_news():
            return self._read(deadline)
        due = self._renewed_at + self._timing.retry_period
        return Write(Purpose.RENEW, self.record, now, deadline) if now >= due else Wait(due)

    def to_release(self, now: float) -> Step | None:
        """`None` once the Lease is not ours. To be asked only when the term's work has ended."""
        self._lose("it was released")
        if not self._may_hold:
            return None
        if now < self._paused_until:
            return Wait(self._paused_until)
        deadline = now + self._timing.request_timeout
        if self._must_read or not self._is_ours(self.record):
            return self._read(deadline)
        return Write(Purpose.RELEASE, self.record, now, deadline)

    # What happened

    def hinted(self, version: str) -> None:
        self._hint = version

    def looked(self, record: Record | None, now: float) -> None:
        """The answer to a read before the campaign, which may be long in coming and reads again."""
        self.saw(record, now)
        self._must_read = True
        if not (record and record.holder):
            self._found_free, self._free_since = record, now

    def saw(self, record: Record | None, now: float) -> None:
        """The answer to a `Read`."""
        previous, self.record = self.record, record
        self._seen_at, self._must_read = now, False
        self._may_hold = self._is_ours(record)
        if record != self._found_free:
            self._free_since = math.inf
        if record is None:
            self._saw_none(previous, now)
            return
        if not (previous and self._is_ours(record) and record.uid == previous.uid):
            self._lose(
                f"{record.holder} holds it" if record.holder else "someone else released it", stop_by=now
            )
        if not record.holder or self._is_ours(record):
            self._free_at = now
        elif record != previous:
            # By our own clock, from now: the holder's clock may say anything.
            self._free_at = now + (record.duration or self._timing.lease_duration)

    def wrote(self, write: Write, record: Record, now: float) -> None:
        self.record, self._seen_at, self._free_at = record, now, now
        self._may_hold = write.purpose is not Purpose.RELEASE
        deadline = write.sent_at + self._timing.renew_deadline
        if write.purpose is Purpose.ACQUIRE and now < deadline:
            fence = self._last_fence = Fence(deadline, now=self._fence_clock, after=self._last_fence)
            self._grant = Grant(int(record.version), fence, self._free_since)
            self._renewed_at, self._free_since = write.sent_at, math.inf
        elif write.purpose is Purpose.RENEW and self._grant:
            if self._grant.fence.extend(deadline):
                self._renewed_at = write.sent_at
            else:
                self._lose("its renewal was answered too late")

    def holder_ended(self, now: float) -> None:
        """There is proof that the process which holds `record` has ended, so its fence is closed."""
        self._free_at = min(self._free_at, now)

    def outrun(self, write: Write, now: float) -> None:
        """The write was refused because the Lease is no longer as it was seen."""
        self._must_read, self._free_since = True, math.inf
        if write.base is None:
            self._free_at = now + self._timing.lease_duration  # someone holds it, even if it vanishes next

    def failed(self, now: float) -> None:
        """No usable answer came. A write may have landed, which the next one finds out by its conflict."""
        self._paused_until = now + self._timing.retry_period / 4

    def _saw_none(self, previous: Record | None, now: float) -> None:
        if self._grant and self._grant.fence.is_open:
            self._free_at = now  # nobody else can have led
        elif previous:
            # Deleted is not released: its holder may not know yet.
            # But deleting is also how people get rid of a Lease that would never expire.
            promised = previous.duration if previous.duration <= LONGEST_LEASE else 0
            self._free_at = now + max(promised, self._timing.lease_duration)
        self._lose("it was deleted")

    def _lose(self, reason: str, stop_by: float = math.inf) -> None:
        if self._grant:
            self._grant.fence.close()
            self._grant = None
            self._loss = Lost(reason, min(stop_by, self._renewed_at + self._timing.stop_deadline))

    def _has_news(self) -> bool:
        return self._must_read or self._hint not in (None, self.record.version if self.record else None)

    def _read(self, deadline: float) -> Read:
        self._hint, self._must_read = None, True
        return Read(deadline)

    def _is_ours(self, record: Record | None) -> bool:
        return record is not None and record.holder == self.identity
