"""For each object: one replica may write at a time, its work ends before another's turn, and terms grow."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from standfast.kinds.base.wire import parse
from standfast.leadership.fence import Fence
from standfast.leadership.lease.record import LEASE

from ..fleet import Claim, Fleet, Member, Onlooker, Work
from ..network import Exchange, Network, Tap
from ..timeline import LOCK, Timeline
from ..workload import object_of
from .lock_history import LockHistory, State

_LOOK = 0.02  # the election looks every 10 ms whether work has ended
_TIME_TO_CANCEL = 0.5


@dataclass(eq=False)
class Turn:
    member: Member
    claim: Claim
    origin: State  # the write that began it
    renewed_at: float = 0.0

    def __str__(self) -> str:
        return f"{self.member.name} (term {self.claim.term})"


class _Write(NamedTuple):
    turn: Turn
    name: str
    lands_by: float  # by its sender's clock


class Turns(Tap, Onlooker):
    def __init__(self, network: Network, fleet: Fleet, lock: LockHistory, timeline: Timeline) -> None:
        self.count = 0
        self._fleet = fleet
        self._lock = lock
        self._timeline = timeline
        self._turns: dict[Fence, Turn] = {}
        self._open: list[Turn] = []
        self._latest: dict[str, Turn] = {}
        self._turn_of: dict[Work, Turn] = {}
        self._unanswered: dict[Exchange, _Write] = {}
        self._excused: dict[frozenset[Turn], str] = {}
        network.taps.append(self)
        fleet.onlookers.append(self)

    @property
    def excused(self) -> Counter[str]:
        """How many pairs of turns have overlapped, by the exception that allows it."""
        return Counter(self._excused.values())

    def inspect(self) -> None:
        """Call it whenever anything has run. It looks at the fences, so it needs no write to find a fault."""
        were_open, self._open = (
            self._open,
            [each for each in self._open if each.member.is_alive and each.claim.fence.is_open],
        )
        for member in self._fleet.members:
            for claim in member.claims():
                if (turn := self._turns.get(claim.fence)) is None:
                    self._begin(member, claim)
                elif turn not in were_open and claim.fence.is_open:
                    self._timeline.fail("fence", f"The fence of {turn} has opened again.")
        for turn in self._open:
            turn.renewed_at = self._lock.known[turn.member].renewed_at
            if (
                late := turn.claim.fence.deadline - turn.renewed_at - self._fleet.timing.renew_deadline
            ) > 1e-9:
                self._timeline.fail("fence", f"The fence of {turn} stays open {late:.3f}s past its deadline.")
            for work, its_turn in self._turn_of.items():
                if its_turn is not turn and work.member.is_alive and work.name in turn.claim.names:
                    self._check_overrun(work, its_turn, turn)
        if len(self._open) > 1:
            for one, other in itertools.combinations(self._open, 2):
                self._check_overlap(one, other)

    def _begin(self, member: Member, claim: Claim) -> None:
        self.count += 1
        known = self._lock.known[member]
        turn = self._turns[claim.fence] = Turn(member, claim, known.written, known.renewed_at)
        self._open += [turn] if claim.fence.is_open else []
        self._timeline.note(member.name, f"may write, with term {claim.term}", LOCK)
        for name in claim.names:
            last, self._latest[name] = self._latest.get(name), turn
            if last and claim.term <= last.claim.term:
                # Where two may lead at once, the first to win may be the last to hear of it.
                was_first = turn.origin < last.origin and self._lock.excuse(turn.origin, last.origin)
                if not (was_first or self._lock.may_terms_go_back(last.origin, turn.origin)):
                    self._timeline.fail("terms", f"For {name}, {turn} follows {last}.")
        self._check_handover(turn)

    def _check_handover(self, turn: Turn) -> None:
        """A turn that begins before the last could have run out was handed over, so all must be settled."""
        for exchange, write in list(self._unanswered.items()):
            giver = write.turn.member
            if giver.now() >= write.lands_by:
                del self._unanswered[exchange]
            elif (
                giver is not turn.member
                and write.name in turn.claim.names
                and giver.now() < write.turn.renewed_at + self._fleet.timing.renew_deadline
                and not self._is_excused(write.turn, turn)
            ):
                text = f"{giver.name}'s {exchange.call} may still land, and it is the turn of {turn}."
                self._timeline.fail("drain", text, write.name)

    def _check_overlap(self, one: Turn, other: Turn) -> None:
        shared = [name for name in one.claim.names if name in other.claim.names]
        if shared and not self._is_excused(one, other):
            self._timeline.fail("overlap", f"{one} and {other} may both write for {shared[0]}.")

    def _is_excused(self, one: Turn, other: Turn) -> bool:
        return self._count(self._lock.excuse(one.origin, other.origin), one, other)

    def _count(self, excuse: str, one: Turn, other: Turn) -> bool:
        if excuse:
            self._excused.setdefault(frozenset((one, other)), excuse)
        return bool(excuse)

    def _check_overrun(self, work: Work, its_turn: Turn, turn: Turn) -> None:
        if work.member is turn.member or not self._count(self._why_overrun(its_turn, turn), its_turn, turn):
            self._timeline.fail("drain", f"{work} still runs, and it is the turn of {turn}.", work.name)

    def _why_overrun(self, old: Turn, new: Turn) -> str:
        """Why work of the old turn may still run, if it may."""
        member, timing = old.member, self._fleet.timing
        if (member.scheduler.now - member.thaws_at) * member.rate <= _TIME_TO_CANCEL + _LOOK:
            return "work in a frozen process, or one just thawed"
        since_renewal = member.now() - old.renewed_at
        if since_renewal > timing.stop_deadline + _LOOK:
            return ""
        if since_renewal / member.rate * self._fleet.drift >= timing.lease_duration:
            return "work that ends in time by its own clock, which is slow"
        return self._lock.excuse(old.origin, new.origin)

    def began(self, work: Work) -> None:
        self.inspect()
        for turn in reversed(self._turns.values()):
            if (turn.member, turn.claim.term) == (work.member, work.term) and work.name in turn.claim.names:
                self._turn_of[work] = turn
                break
        else:
            self._timeline.fail("terms", f"{work} has term {work.term}, which is not its own.", work.name)
        for other in self._fleet.work:
            if (other.member, other.name) == (work.member, work.name) and not _may_run_together(work, other):
                self._timeline.fail("drain", f"{work} begins beside its {other.role}.", work.name)

    def ended(self, work: Work, *, has_returned: bool) -> None:
        self.inspect()
        self._turn_of.pop(work, None)

    def sent(self, exchange: Exchange) -> None:
        call = exchange.call
        if not call.is_write or call.plural == LEASE.plural:
            return
        self.inspect()
        name = object_of(call.name or parse(call.body)["metadata"]["name"])
        turns = [turn for turn in self._open if turn.member is exchange.process and name in turn.claim.names]
        if not turns:
            self._timeline.fail("fence", f"{exchange.process.name} sends {call} out of turn.", name)
        elif "dryRun" not in call.query:
            limit = int(call.query["timeout"].removesuffix("ms")) / 1000
            self._unanswered[exchange] = _Write(turns[0], name, exchange.sent_at + limit)

    def answered(self, exchange: Exchange) -> None:
        if exchange.answer and exchange.answer.status != 504:  # after which it may yet be stored
            self._unanswered.pop(exchange, None)


def _may_run_together(one: Work, other: Work) -> bool:
    roles = {one.role, other.role}
    return "daemon" in roles and len(roles) == 2 and "finalize" not in roles
