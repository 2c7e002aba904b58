"""One run: a storm of faults, a calm in which all must come to rest, and a handover with nothing to do."""

import math
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from standfast.leadership.lock import Timing

from .checks.lock_history import LockHistory
from .checks.losses import Losses
from .checks.rest import Rest
from .checks.turns import Turns
from .faults import Faults
from .fleet import Fleet
from .people import People
from .timeline import ALL, LOCK, Failure
from .workload import NAMES
from .world import World, in_world

FAULTS_IN_A_RUN = 250

_TIMINGS = (Timing(), Timing(), Timing(6, 4, 1.5))
_TIMINGS_TO_SHARE = (Timing(), Timing(), Timing(9, 6, 1.5))
_QUIET = 35.0  # longer than a resync period, and than the time limit of a request that was lost
# The longest fault, a request's time limit, a lease, two checks of the cache, and the quiet.
_PATIENCE = 190.0
_LINES = 40


@dataclass(frozen=True)
class Outcome:
    seed: int
    share: bool
    failure: Failure | None
    timeline: list[str]
    digest: str
    faults: Counter[str]
    excused: Counter[str]
    totals: Counter[str]

    @property
    def report(self) -> str:
        """Of a failure."""
        assert self.failure
        command = f"./dev simulate --seed {self.seed} --faults 1 --timeline{' --share' * self.share}"
        return "\n".join(
            [
                f"Seed {self.seed} fails the check on {self.failure.check}: {self.failure.text}",
                f"Repeat it, and see all that happens: {command}",
                *self.timeline,
            ]
        )


def simulate(seed: int, *, share: bool = False, whole_timeline: bool = False) -> Outcome:
    return in_world(seed, lambda world: _Run(world, share).outcome(seed, whole_timeline))


class _Run:
    def __init__(self, world: World, share: bool) -> None:
        self._world, self._share = world, share
        network, timeline, random = world.network, world.timeline, world.random
        timing = random.choice(_TIMINGS_TO_SHARE if share else _TIMINGS)
        # None, as much as the drain is promised to bear, or as much as the fence is.
        drift = timing.lease_duration / random.choice(
            (timing.lease_duration, timing.stop_deadline + 0.05, timing.renew_deadline)
        )
        timeline.note("run", f"has {timing}, and clocks up to {drift:.2f} times as fast", LOCK)
        self._fleet = fleet = Fleet(network, timeline, random, timing, drift)
        if share:  # some runs are a rolling update that never ends, to and from one leader
            fleet.odds_of_sharing = random.choice((1.0, 1.0, 0.7))
        lock = LockHistory(network, timeline)
        self._turns = Turns(network, fleet, lock, timeline)
        self._rest = Rest(network, fleet)
        Losses(network, fleet, timeline)
        self._people = people = People(world.server, timeline, random)
        for name in NAMES:
            people.create(name)
        fleet.scale(random.randint(2, 3))
        self._faults = faults = Faults(network, fleet, lock, timeline, random, FAULTS_IN_A_RUN)
        world.every(lambda: random.expovariate(0.6), lambda: people.act() if faults.left else None)
        world.every(lambda: random.uniform(0, 6), people.collect_garbage)

    def outcome(self, seed: int, whole_timeline: bool) -> Outcome:
        world, timeline = self._world, self._world.timeline
        try:
            self._storm()
            self._come_to_rest()
            self._hand_over()
        except _Failed:
            pass
        except Exception:
            timeline.fail("bug", traceback.format_exc())
        failure = timeline.failure
        lines = timeline.lines if whole_timeline else []
        if failure and not whole_timeline:
            lines = timeline.last(_LINES, {ALL, LOCK, failure.about})
        totals = {
            "simulated seconds": round(world.scheduler.now),
            "requests": world.requests,
            "overtaken requests": world.network.overtaken,
            "turns": self._turns.count,
        }
        return Outcome(
            seed,
            self._share,
            failure,
            list(map(str, lines)),
            timeline.digest,
            self._faults.struck,
            self._turns.excused,
            Counter(totals),
        )

    def _go(self, seconds: float, is_done: Callable[[], bool] = bool) -> None:
        scheduler, timeline = self._world.scheduler, self._world.timeline

        def look() -> object:
            self._turns.inspect()
            return timeline.failure or scheduler.errors or is_done()

        scheduler.run(seconds, look)
        for error in scheduler.errors:
            trace = traceback.format_exception(error["exception"]) if "exception" in error else []
            timeline.fail("bug", "".join([error["message"], "\n", *trace]))
        if timeline.failure:
            raise _Failed

    def _storm(self) -> None:
        """It mostly ends with a change whose event is lost, since any later one would make up for that."""
        faults = self._faults
        self._go(math.inf, lambda: faults.left <= 1)
        if faults.left:
            faults.lose_next_events()
            self._people.act()
            self._go(math.inf, lambda: not faults.left)

    def _come_to_rest(self) -> None:
        scheduler, rest = self._world.scheduler, self._rest
        self._world.timeline.note("run", "has no more faults")
        since, give_up, writes = scheduler.now, scheduler.now + _PATIENCE, rest.writes
        while scheduler.now < since + _QUIET:
            self._go(1.0)
            if unrest := rest.unserved() or (rest.last_write if rest.writes > writes else None):
                since, writes = scheduler.now, rest.writes
                if since + _QUIET > give_up:
                    self._fail("rest", f"{_PATIENCE - _QUIET:g}s after the last fault", unrest)

    def _hand_over(self) -> None:
        scheduler, rest = self._world.scheduler, self._rest
        self._world.timeline.note("run", "is at rest, and stops those that serve")
        leaving, writes = [each for each in self._fleet.members if each.is_serving], rest.writes
        for member in leaving:
            self._fleet.stop(member)
        give_up, served = scheduler.now + _PATIENCE, 0
        while served < 5:
            self._go(1.0)
            if rest.writes > writes:
                self._fail("rest", "With nothing to do", rest.last_write)
            unrest = next((("", f"{each.name} has not ended") for each in leaving if each.is_alive), None)
            unrest = unrest or rest.unserved()
            served = 0 if unrest else served + 1
            if unrest and scheduler.now > give_up:
                self._fail("rest", f"{_PATIENCE:g}s after a clean stop", unrest)

    def _fail(self, check: str, when: str, unrest: tuple[str, str]) -> None:
        self._world.timeline.fail(check, f"{when}, {unrest[1]}.", unrest[0])
        raise _Failed


class _Failed(Exception):
    """The timeline says why."""
