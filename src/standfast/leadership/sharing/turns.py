"""A member's terms, one for each bucket. They begin and end as its part in the assignment says."""

import math
from dataclasses import dataclass, field

from standfast.leadership.fence import Fence
from standfast.leadership.lock import Grant, Timing
from standfast.leadership.sharing.buckets import Buckets
from standfast.leadership.sharing.records import Part, Versions, merged
from standfast.leadership.sharing.rules import Acceptance
from standfast.leadership.stop import Stop
from standfast.leadership.term import TIME_TO_CANCEL, Term
from standfast.support.clock import Clock


@dataclass(eq=False)
class Turn:
    bucket: int
    term: Term
    stop: Stop  # of this bucket alone
    began_at: float
    after: Versions  # what its last owner knew
    knew: Versions = field(default_factory=dict)  # the same for the next, once the work has ended
    is_outdated: bool = False  # others may have worked on the bucket since
    exit_at: float = math.inf  # after a loss, if the work still runs

    @property
    def is_held(self) -> bool:
        return self.term.is_working or not self.term.fence.is_settled

    @property
    def word(self) -> Versions:
        """A write that got no answer may be in no cache yet."""
        return {} if self.is_outdated or self.term.fence.doubt_until else self.knew


class Turns:
    """Changed on the election's thread only."""

    def __init__(self, timing: Timing, stop: Stop, clock: Clock) -> None:
        self.latest: dict[int, Turn] = {}
        self._timing = timing
        self._stop = stop
        self._clock = clock
        self._owned: Buckets = frozenset()
        self._after: dict[int, Versions] = {}  # for the first turn after a move

    @property
    def working(self) -> list[Turn]:
        return [each for each in self.latest.copy().values() if each.term.is_working]

    @property
    def holds(self) -> Buckets:
        return frozenset(bucket for bucket, turn in self.latest.items() if turn.is_held)

    def knew(self, drained: Buckets) -> Versions:
        return merged(each.word if each else {} for each in map(self.latest.get, drained))

    def keep(self, part: Part | None, deadline: float, *, may_be_taken: bool) -> list[Turn]:
        """Extends the fences, and recalls what is to be given. Returns the turns that are lost just now."""
        lost, now, owns = [], self._clock.now(), part.owns if part else frozenset()
        for turn in (each for each in self.working if not each.term.loss):
            term, fence = turn.term, turn.term.fence
            term.stop_by = fence.deadline - self._timing.renew_deadline + self._timing.stop_deadline
            if part is None or turn.bucket not in owns:
                term.loss = "they are no longer assigned to this replica"
                term.stop_by = min(term.stop_by, now if may_be_taken else math.inf)
            elif not fence.extend(max(deadline, fence.deadline)):
                term.loss = f"they were not renewed within {self._timing.renew_deadline:g}s"
            elif turn.bucket in part.gives and not turn.stop.is_requested:
                turn.stop.request()
            if term.loss:
                fence.close()
                turn.exit_at = max(term.stop_by, now + TIME_TO_CANCEL)
                lost.append(turn)
        for bucket in (self._owned - owns) & self.latest.keys():
            self.latest[bucket].is_outdated = True
        self._after |= dict.fromkeys(owns - self._owned, part.after if part else {})
        self._owned = owns
        return lost

    def begin(self, accepted: Acceptance, deadline: float) -> list[Turn]:
        begun, now = [], self._clock.now()
        for bucket in sorted(accepted.buckets) if now < deadline else ():
            last = self.latest.get(bucket)
            if last and (last.term.is_working or accepted.sent_at <= last.began_at):
                continue
            doubts = last.term.fence if last and last.is_held else None
            grant = Grant(accepted.version, Fence(deadline, now=self._clock.now, after=doubts))
            term = Term(grant, stop := self._stop.part(), self._clock)
            self.latest[bucket] = turn = Turn(bucket, term, stop, now, self._after.pop(bucket, {}))
            begun.append(turn)
        return begun
