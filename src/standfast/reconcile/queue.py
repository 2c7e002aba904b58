"""Which object is looked at next. No I/O: the time is passed in."""

import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import msgspec

from standfast.support.backoff import backoff

K = TypeVar("K", bound=Hashable)

_BACKLOG_SHARE = 10  # one slot in ten
_RESYNC_BATCHES = 60
_PROMPT_RETRIES = 3  # later retries wait in the backlog, so that broken objects cannot crowd out edits


class Result(msgspec.Struct, frozen=True):
    failed: bool = False
    after: float | None = None  # look again this soon
    gone: bool = False


class _Running(msgspec.Struct):
    since: float
    waited: float
    changed: bool = False
    wanted_at: float = math.inf


class WorkQueue(Generic[K]):
    """A key is in one place at a time: in a lane, with a worker, or on a timer, until it is gone."""

    def __init__(
        self, resync: float, rng: random.Random | None = None, on_add: Callable[[], None] = lambda: None
    ) -> None:
        self._on_add = on_add
        self._resync = resync
        self._rng = rng or random.Random()
        self._changed: OrderedDict[K, float] = OrderedDict()  # each with the time since which it waits
        self._backlog: OrderedDict[K, float] = OrderedDict()
        self._running: dict[K, _Running] = {}
        self._timers: dict[K, tuple[float, int, K, bool]] = {}
        self._heap: list[tuple[float, int, K, bool]] = []  # also holds timers that were replaced
        self._failures: dict[K, int] = {}
        self._unspread: set[K] = set()
        self._timers_set = 0
        self._changed_in_a_row = 0

    @property
    def depths(self) -> tuple[int, int]:
        """How many changed keys wait, and how many in the backlog."""
        return len(self._changed), len(self._backlog)

    def is_running(self, key: K) -> bool:
        return key in self._running

    def waited(self, key: K) -> float:
        """How long a running key had waited for its worker."""
        return self._running[key].waited

    def add(self, key: K, now: float = 0.0) -> None:
        """Something changed. Changes during a pass earn one more pass."""
        if key in self._running:
            self._running[key].changed = True
        elif key in self._backlog:
            self._changed[key] = self._backlog.pop(key)
        elif key not in self._changed:
            self._timers.pop(key, None)
            self._enter(self._changed, key, now)

    def add_later(self, key: K, due: float) -> None:
        """Something changed that can wait until then."""
        if run := self._running.get(key):
            run.wanted_at = min(run.wanted_at, due)
        elif (
            key not in self._changed
            and key not in self._backlog
            and due < self._timers.get(key, (math.inf,))[0]
        ):
            self._set_timer(key, due, prompt=True)

    def add_at_start(self, key: K, now: float = 0.0) -> None:
        if key not in self._running and key not in self._changed:
            self._timers.pop(key, None)
            self._enter(self._backlog, key, now)
            self._unspread.add(key)

    def take(self, now: float) -> K | None:
        self._release_timers(now)
        if self._backlog and (not self._changed or self._changed_in_a_row >= _BACKLOG_SHARE - 1):
            lane, self._changed_in_a_row = self._backlog, 0
        elif self._changed:
            lane = self._changed
            self._changed_in_a_row = self._changed_in_a_row + 1 if self._backlog else 0
        else:
            return None
        key, since = lane.popitem(last=False)
        self._running[key] = _Running(now, waited=now - since)
        return key

    def put_back(self, key: K) -> None:
        """Undoes `take`. It is the next to be taken."""
        run = self._running.pop(key)
        self._changed[key] = run.since - run.waited
        self._changed.move_to_end(key, last=False)

    def forget(self, key: K) -> None:
        """Undoes `add_later`."""
        self._timers.pop(key, None)

    def done(self, key: K, result: Result, now: float) -> None:
        run = self._running.pop(key)
        failures = self._failures.pop(key, 0) + 1
        if result.failed and not result.gone:
            self._failures[key] = failures
        # All objects start together, so their first resyncs are spread widely.
        spread = 0.5 if key in self._unspread else 0.05
        self._unspread.discard(key)
        if run.changed:
            self._enter(self._changed, key, now)
        elif not result.gone:
            due = run.since + self._resync * (1 - spread * self._rng.random())
            # Passes that run back to back cost a third of those that each wake the process.
            timers = [(due - due % (self._resync / _RESYNC_BATCHES), False), (run.wanted_at, True)]
            if result.failed:
                timers.append((now + backoff(failures, first=0.05, limit=300.0), failures <= _PROMPT_RETRIES))
            if result.after is not None:
                timers.append((now + result.after, True))
            self._set_timer(key, *min(timers))

    def next_due(self) -> float | None:
        while self._heap and self._timers.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def _enter(self, lane: OrderedDict[K, float], key: K, now: float) -> None:
        lane[key] = now
        self._on_add()

    def _set_timer(self, key: K, due: float, prompt: bool) -> None:
        self._timers_set += 1
        timer = self._timers[key] = (due, self._timers_set, key, prompt)
        heapq.heappush(self._heap, timer)
        if len(self._heap) > 2 * len(self._timers) + 1024:
            self._heap = sorted(self._timers.values())

    def _release_timers(self, now: float) -> None:
        while (due := self.next_due()) is not None and due <= now:
            _, _, key, prompt = heapq.heappop(self._heap)
            del self._timers[key]
            self._enter(self._changed if prompt else self._backlog, key, due)
