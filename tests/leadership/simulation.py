"""The real election rules on simulated clocks and a simulated network."""

import heapq
import itertools
import random
from datetime import UTC, datetime, timedelta

from standfast.leadership.lease.record import Record, lease_for
from standfast.leadership.lease.rules import Candidate, Read, Wait, Write
from standfast.leadership.lock import Grant, Lost, Timing

TIMING = Timing(15, 10, 2)
EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
REFUSED = object()


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0.0
        self.is_stormy = True
        self.lease = None
        self.grants = []
        self.creates_under_way = 0
        self.was_deleted = False
        self._events = []
        self._serial = itertools.count(1)
        self.replicas = [Replica(self) for _ in range(self.random.randint(2, 4))]

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self._serial), action))

    def run_until(self, end):
        while self._events and self._events[0][0] <= end:
            self.now, _, action = heapq.heappop(self._events)
            action()
            assert len(self.open_fences()) <= 1, f"two open fences at {self.now:.3f}"
        self.now = end

    def open_fences(self):
        return [grant for grant in self.grants if grant.fence.is_open]

    def name(self):
        return f"replica_{next(self._serial)}"

    def transmit(self, action):
        """Most messages are quick. In a storm, some are slow, very late or lost."""
        luck = self.random.random() if self.is_stormy else 1
        if luck >= 0.04:
            self.at(
                self.now + self.random.uniform(0, 25 if luck < 0.09 else 4 if luck < 0.2 else 0.02), action
            )

    def write(self, lease):
        stored = self.lease["metadata"] if self.lease else {}
        if any(lease["metadata"].get(field) != stored.get(field) for field in ("uid", "resourceVersion")):
            return REFUSED
        if (
            not self.lease or lease["spec"] != self.lease["spec"]
        ):  # the server ignores an update with no change
            version = str(next(self._serial))
            lease["metadata"] |= {"uid": stored.get("uid", version), "resourceVersion": version}
            self._store(lease, version)
        return self.lease

    def disturb(self):
        replica = self.random.choice(self.replicas)
        fault = self.random.choice(["pause", "pause", "stop", "crash", "delete", "wall clock"])
        if fault == "pause":
            replica.paused_until = self.now + self.random.uniform(0, 30)
        elif fault == "wall clock":
            replica.wall_offset = self.random.uniform(-3600, 3600)
            replica.wall_rate = self.random.choice([0, 1])
        elif fault == "delete":
            # A replica that has never seen the Lease cannot know of its holder: a documented limit.
            if (
                not self.was_deleted
                and not self.creates_under_way
                and all(r.candidate.record for r in self.replicas)
            ):
                self.was_deleted = True
                self._store(None, "")
        elif self.lease:
            if fault == "stop":
                replica.is_stopping = True
            else:
                replica.crash()
            self.replicas[self.replicas.index(replica)] = Replica(self)

    def _store(self, lease, version):
        self.lease = lease
        for replica in self.replicas:
            self.transmit(lambda replica=replica: replica.hinted(version))


class Replica:
    """Does what the real shell does: one request at a time, each with its deadline."""

    def __init__(self, world):
        self.world = world
        self.offset = world.random.uniform(0, 1e6)
        self.rate = world.random.uniform(0.85, 1.15)
        self.wall_offset, self.wall_rate = 0, 1
        self.candidate = Candidate(world.name(), TIMING, self.clock)
        self.paused_until = 0.0
        self.is_stopping = False
        self._is_dead = False
        self._grant = None
        self._awaited = None
        world.at(world.now, self._act)

    def clock(self):
        return self.offset + self.world.now * self.rate

    def crash(self):
        self._is_dead = True  # its fence stays as it is, as if its last writes were still leaving

    def hinted(self, version):
        def hint():
            self.candidate.hinted(version)
            if isinstance(self._awaited, Wait):
                self._act()

        self._when_awake(hint)

    def _when_awake(self, action):
        if self.world.now < self.paused_until:
            self.world.at(
                self.paused_until + self.world.random.random() / 100, lambda: self._when_awake(action)
            )
        elif not self._is_dead:
            action()

    def _act(self):
        candidate = self.candidate
        decide = candidate.to_hold if self._grant else candidate.to_acquire
        step = self._awaited = (candidate.to_release if self.is_stopping else decide)(self.clock())
        match step:
            case None:
                self._is_dead = True
            case Grant():
                assert all(step.token > earlier.token for earlier in self.world.grants), "a token went back"
                self.world.grants.append(step)
                self._grant = step
                self._act()
            case Lost():
                assert not self._grant.fence.is_open
                self._grant = None
                self._act()
            case Wait(until):
                self._at_local(until, step, lambda: None)
            case Read(deadline) | Write(deadline=deadline):
                self._at_local(deadline, step, lambda: candidate.failed(self.clock()))
                self._send(step)

    def _send(self, step):
        world, lease = self.world, None
        if isinstance(step, Write):
            wall = EPOCH + timedelta(seconds=self.wall_offset + self.wall_rate * world.now)
            lease = lease_for(step.purpose, step.base, self.candidate.identity, TIMING.lease_duration, wall)
            if not step.base:
                world.creates_under_way += 1
                world.at(
                    world.now + 25, lambda: setattr(world, "creates_under_way", world.creates_under_way - 1)
                )

        def arrive():
            answer = world.write(lease) if lease else world.lease
            world.transmit(lambda: self._conclude(step, lambda: self._take_answer(step, answer)))

        world.transmit(arrive)

    def _take_answer(self, step, answer):
        if answer is REFUSED:
            self.candidate.outrun(step, self.clock())
        elif isinstance(step, Write):
            self.candidate.wrote(step, Record.parse(answer), self.clock())
        else:
            self.candidate.saw(answer and Record.parse(answer), self.clock())

    def _at_local(self, time, step, action):
        when = max(self.world.now, (time - self.offset) / self.rate) + 1e-6
        self.world.at(when, lambda: self._conclude(step, action))

    def _conclude(self, step, action):
        def conclude():
            if self._awaited is step:
                action()
                self._act()

        self._when_awake(conclude)
