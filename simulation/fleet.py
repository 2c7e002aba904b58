"""The replicas, each in a process of its own, and what keeps their number up."""

import asyncio
import contextlib
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from standfast.client.address import Key
from standfast.leadership.fence import Fence
from standfast.leadership.lock import Timing
from standfast.leadership.settings import LockSettings
from standfast.leadership.sharing.buckets import TASKS, bucket_of
from standfast.leadership.sharing.membership import Membership
from standfast.operator.operator import declarations_of
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from standfast.support.errors import StandfastError

from .network import NAMESPACE, Network
from .scheduler import Process
from .timeline import Timeline
from .workload import NAMES, OPERATOR, TASK, Crate, operator_for

_BUCKETS = {name: bucket_of(Key(NAMESPACE, name)) for name in NAMES} | {TASK: TASKS}
assert len(set(_BUCKETS.values())) == len(_BUCKETS)  # or two claims would have one fence


def ours_among(buckets: Collection[int]) -> list[str]:
    return [name for name, bucket in _BUCKETS.items() if bucket in buckets]


class Claim(NamedTuple):
    """A replica's own word that it may write for these objects while this fence is open."""

    fence: Fence
    term: int
    names: Collection[str]


class Member(Process):
    replica: Replica | None = None
    life: asyncio.Task[None]
    is_stopping = shares = False

    def claims(self) -> Collection[Claim]:
        """All that the checks know of how the work is divided."""
        election = self.replica.election if self.replica else None
        if isinstance(election, Membership):
            turns = [(election.turns.latest.get(bucket), name) for name, bucket in _BUCKETS.items()]
            return [Claim(turn.term.fence, turn.term.token or 0, [name]) for turn, name in turns if turn]
        term = election.term if election else None
        return [Claim(term.fence, term.token or 0, _BUCKETS)] if term else ()

    @property
    def is_serving(self) -> bool:
        return any(claim.fence.is_open for claim in self.claims())


@dataclass(eq=False)
class Work:
    member: Member
    role: str
    name: str
    uid: str
    edit: int
    term: int | None

    def __str__(self) -> str:
        return f"{self.member.name}'s {self.role} for {self.name}"


class Onlooker:
    """Hears of each piece of work."""

    def began(self, work: Work) -> None: ...
    def ended(self, work: Work, *, has_returned: bool) -> None: ...


class Fleet:
    def __init__(
        self, network: Network, timeline: Timeline, random: Random, timing: Timing, drift: float = 1.0
    ) -> None:
        """The fastest clock runs `drift` times as fast as the slowest."""
        self.timing = timing
        self.drift = drift
        self.members: list[Member] = []  # that are alive
        self.departed: list[Member] = []
        self.work: list[Work] = []
        self.onlookers: list[Onlooker] = []
        self.wanted = 0
        self.odds_of_sharing = 0.0  # of each new replica
        self._network = network
        self._timeline = timeline
        self._random = random

    def scale(self, count: int) -> None:
        """Starts those that are missing. It stops none."""
        self.wanted = count
        self._top_up()

    def stop(self, member: Member) -> None:
        """As SIGTERM does."""
        member.is_stopping = True
        member.main.call_soon(lambda: member.replica.stop.request() if member.replica else None)
        self._replace_soon()

    def crash(self, member: Member) -> None:
        if member.is_alive:
            member.end()
            self.members.remove(member)
            self.departed.append(member)
            self.work = [work for work in self.work if work.member is not member]
            self._network.forget(member)
            self._replace_soon()

    def _replace_soon(self) -> None:
        self._network.scheduler.after(self._random.choice((0.5, 10)) * self._random.random(), self._top_up)

    def _top_up(self) -> None:
        while sum(not member.is_stopping for member in self.members) < self.wanted:
            name, random = f"replica-{len(self.members) + len(self.departed) + 1}", self._random
            rate = random.choice((1.0, self.drift, random.uniform(1.0, self.drift)))
            member = Member(self._network.scheduler, name, Random(random.getrandbits(64)), rate)
            member.shares = random.random() < self.odds_of_sharing
            member.life = member.main.create_task(self._live(member))
            self.members.append(member)
            self._timeline.note(
                name, f"starts{' to share' * member.shares}, and its clock runs at {rate:.2f}"
            )

    async def _live(self, member: Member) -> None:
        def leave(text: str) -> None:
            if member.is_alive:
                self._timeline.note(member.name, text)
                self.crash(member)

        def on_fatal(reason: str) -> None:
            leave(f"exits 1: {reason.partition(' in ')[0]}")  # less the place in the code

        operator = operator_for(functools.partial(self._witness, member), member.random)
        lock = LockSettings(OPERATOR, identity=member.name, timing=self.timing)
        settings = ReplicaSettings(lock, shares=member.shares)
        member.replica = Replica(
            declarations_of(operator), settings, self._network.environment(member, on_fatal)
        )
        try:
            await member.replica.run()
        except StandfastError as error:
            leave(f"exits 1: {error}")
        except Exception as error:
            member.main.call_exception_handler({"message": f"{member.name} has failed.", "exception": error})
        else:
            leave("exits 0")

    @contextlib.contextmanager
    def _witness(self, member: Member, role: str, crate: Crate | None, term: int | None) -> Iterator[None]:
        about = (crate.metadata.name, crate.metadata.uid or "", crate.spec.edit) if crate else (TASK, "", 0)
        work, has_returned = Work(member, role, *about, term), False
        self._timeline.note(member.name, f"begins a {role} for {work.name} at edit {work.edit}", work.name)
        for onlooker in self.onlookers:
            onlooker.began(work)
        self.work.append(work)
        try:
            yield
            has_returned = True
        finally:
            if member.is_alive:
                for onlooker in self.onlookers:
                    onlooker.ended(work, has_returned=has_returned)
                self.work.remove(work)
                self._timeline.note(member.name, f"ends its {role} for {work.name}", work.name)
