"""What goes wrong. Each run has a mix of its own, since an even one hides what takes a rare fault twice."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from random import Random

from standfast.leadership.lease.record import LEASE

from .checks.lock_history import LockHistory, State
from .fleet import Fleet, Member
from .network import Exchange, Fate, Link, Network
from .server import Backup, Refused
from .timeline import ALL, LOCK, Timeline
from .workload import object_of

_MEAN_PAUSE = 1.2
_MOST_REPLICAS = 4
_BUSY = Refused(429, "TooManyRequests").answer
_TIMED_OUT = Refused(504, "Timeout").answer


class Faults:
    """A fault is counted when it strikes. After `count` of them no more do, and those that last run out."""

    def __init__(
        self,
        network: Network,
        fleet: Fleet,
        lock: LockHistory,
        timeline: Timeline,
        random: Random,
        count: int,
    ) -> None:
        self.struck: Counter[str] = Counter()
        self.left = count
        self._network = network
        self._scheduler = network.scheduler
        self._fleet = fleet
        self._lock = lock
        self._timeline = timeline
        self._random = random
        self._has_backup = False
        self._odds = random.uniform(0.02, 0.2)  # of a request, and of one for the Lease
        self._odds_for_lease = random.uniform(0.02, 0.3)
        weights: dict[Callable[[], None], float] = {
            functools.partial(self._to_replica, self._freeze): 5,
            functools.partial(self._to_replica, self._block_loop): 2,
            functools.partial(self._to_replica, self._cut_off): 4,
            functools.partial(self._to_replica, self._crash): 1.5,
            functools.partial(self._to_replica, self._stop): 3,
            functools.partial(self._to_replica, self._step_wall_clock): 1,
            self._join: 1,
            functools.partial(self._to_watch, self._silence): 6,
            functools.partial(self._to_watch, self._lag): 12,
            functools.partial(self._to_watch, self._expire): 6,
            functools.partial(self._to_watch, self._lose_event): 6,
            functools.partial(self._to_watch, self._break): 6,
            self._delete_lease: 1.5,
            self._restart_server: 0.5,
            self._back_up: 1.5,
        }
        self._kinds = list(weights)
        self._weights = [weight * random.choice((0.1, 1, 1, 2)) for weight in weights.values()]
        network.fate_of = self._fate_of
        self._go_on()

    def _go_on(self) -> None:
        if self.left:
            self._scheduler.after(self._random.expovariate(1 / _MEAN_PAUSE), self._go_on)
            self._random.choices(self._kinds, self._weights)[0]()

    def _strikes(self, kind: str, detail: str, about: str = ALL) -> bool:
        if not self.left:
            return False
        self.left -= 1
        self.struck[kind] += 1
        self._timeline.note("fault", f"{kind}: {detail}", about)
        return True

    def _seconds(self) -> float:
        """Mostly short, or else near the lock's own deadlines."""
        timing = self._fleet.timing
        near = self._random.uniform(timing.renew_deadline / 2, timing.lease_duration * 1.5)
        return self._random.choices((self._random.uniform(0, 3), near, 40.0), (13, 6, 1))[0]

    # Requests and answers

    def _fate_of(self, exchange: Exchange) -> Fate:
        call = exchange.call
        is_lease = call.plural == LEASE.plural
        if not self.left or self._random.random() >= (self._odds_for_lease if is_lease else self._odds):
            return Fate()
        late = self._seconds()
        fates = [
            ("lost request", Fate(arrives=False)),
            ("lost answer", Fate(answer_delay=math.inf)),
            *[("late request", Fate(request_delay=late)), ("late answer", Fate(answer_delay=late))] * 2,
            *[("reset connection", Fate(resets=True))] * 2,
            ("429", Fate(refusal=_BUSY, arrives=False)),
            ("504", Fate(refusal=_TIMED_OUT, arrives=not call.is_watch, request_delay=min(late, 3))),
        ]
        kind, fate = self._random.choice(fates)
        detail = f"{exchange.process.name}'s {call}" + (
            f", by {late:.1f}s" if kind.startswith("late") else ""
        )
        self._strikes(kind, detail, LOCK if is_lease else object_of(call.name))
        return fate

    # Replicas

    def _to_replica(self, fault: Callable[[Member], None]) -> None:
        """Mostly one that serves, and after a few more of its steps, so also in the midst of its work."""
        if member := self._victim():
            member.traps.append(
                (self._random.randrange(60), lambda: fault(member) if member.is_alive else None)
            )

    def _victim(self) -> Member | None:
        members = self._fleet.members
        if self._random.random() < 0.5:
            members = [each for each in members if each.is_serving] or members
        return self._random.choice(members) if members else None

    def _freeze(self, member: Member) -> None:
        if self._strikes("freeze", f"{member.name}, for {(seconds := self._seconds()):.1f}s"):
            member.freeze(seconds)

    def _block_loop(self, member: Member) -> None:
        if self._strikes("blocked event loop", f"{member.name}, for {(seconds := self._seconds()):.1f}s"):
            member.main.pause(seconds)

    def _cut_off(self, member: Member) -> None:
        seconds, for_good = self._seconds(), self._random.random() < 0.5
        which = self._random.choice(("all", "main", "election"))
        detail = f"{member.name}, {which} connections, for {seconds:.1f}s{', and they stay dead' * for_good}"
        if self._strikes("cut-off", detail):
            for loop in member.loops:
                if which in ("all", loop.name):
                    self._network.cut(loop, seconds, for_good=for_good)

    def _crash(self, member: Member) -> None:
        if self._strikes("crash", member.name):
            self._fleet.crash(member)

    def _stop(self, member: Member) -> None:
        """It is replaced, as in a rolling update, or else it leaves."""
        if not member.is_stopping and self._strikes("stop", member.name):
            self._fleet.wanted -= self._fleet.wanted > 1 and self._random.random() < 0.3
            self._fleet.stop(member)

    def _join(self) -> None:
        if self._fleet.wanted < _MOST_REPLICAS and self._strikes("join", "one more replica"):
            self._fleet.scale(self._fleet.wanted + 1)

    def _step_wall_clock(self, member: Member) -> None:
        step = self._random.choice((5, 3600)) * self._random.uniform(-1, 1)
        if self._strikes("wall clock step", f"{member.name}, by {step:.1f}s"):
            member.wall_offset += step

    # Watches

    def _to_watch(self, fault: Callable[[Link, Callable[[str], bool]], None]) -> None:
        member = self._victim()
        watches = [
            (link, link.watch.call)
            for link in self._network.links
            if link.loop.process is member and link.watch
        ]
        if member and watches:
            link, call = self._random.choice(watches)
            about = LOCK if call.plural == LEASE.plural else ALL
            fault(link, lambda kind: self._strikes(kind, f"{member.name}'s {call}", about))

    def _silence(self, link: Link, strikes: Callable[[str], bool]) -> None:
        if strikes("silent watch"):
            link.stall(math.inf)

    def _lag(self, link: Link, strikes: Callable[[str], bool]) -> None:
        if strikes("lagging watch"):
            link.stall(self._scheduler.now + self._seconds())

    def _expire(self, link: Link, strikes: Callable[[str], bool]) -> None:
        if link.watch and strikes("expired watch"):
            self._network.server.compact()
            self._network.server.expire(link.watch)

    def _lose_event(self, link: Link, strikes: Callable[[str], bool]) -> None:
        link.loses_event = functools.partial(strikes, "lost event")

    def lose_next_events(self) -> None:
        """On the watches of those that serve."""
        serving = [member.main for member in self._fleet.members if member.is_serving]
        for link in self._network.links:
            if link.watch and link.loop in serving:
                detail = f"{link.loop.process.name}'s {link.watch.call}"
                link.loses_event = functools.partial(self._strikes, "lost event", detail)

    def _break(self, link: Link, strikes: Callable[[str], bool]) -> None:
        if strikes("broken watch"):
            link.reset()

    # The server

    def _delete_lease(self) -> None:
        objects = self._network.server.objects
        leases = [each for each in objects if each.plural == LEASE.plural]
        if leases and self._strikes("deleted Lease", (lease := self._random.choice(leases)).name):
            self._network.server.delete(lease)

    def _restart_server(self) -> None:
        if self._strikes("server restart", f"for {(seconds := self._random.uniform(0, 4)):.1f}s"):
            self._network.restart_server(seconds)

    def _back_up(self) -> None:
        if not self._has_backup:
            self._has_backup, backup = True, self._network.server.back_up()
            self._timeline.note("someone", f"backs etcd up at version {backup.revision}")
            self._scheduler.after(self._random.uniform(0, 30), self._restore, backup, self._lock.latest)

    def _restore(self, backup: Backup, lease: State) -> None:
        self._has_backup, bump = False, self._random.choice((0, 0, 1_000_000))
        if self._strikes("etcd restore", f"to version {backup.revision}, with a bump of {bump}"):
            self._network.restart_server(self._random.uniform(0, 2))
            self._network.server.restore(backup, bump)
            self._lock.restored(lease, is_bumped=bool(bump))
