"""Which object is looked at next. No I/O: the time is passed in."""

import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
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
    reason: str
    changed: bool = False
    wanted_at: float = math.inf
    wanted_for: str = ""


_Timer = tuple[float, int, K, bool, str]  # when, a serial number, the key, whether it is prompt, and why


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
        self._timers: dict[K, _Timer[K]] = {}
        self._heap: list[_Timer[K]] = []  # also holds timers that were replaced
        self._failures: dict[K, int] = {}
        self._reasons: dict[K, str] = {}  # of those in a lane, where the lane does not tell
        self._unspread: set[K] = set()
        self._timers_set = 0
        self._changed_in_a_row = 0

    @property
    def depths(self) -> tuple[int, int]:
        """How many changed keys wait, and how many in the backlog."""
        return len(self._changed), len(self._backlog)

    def __iter__(self) -> Iterator[K]:
        """The keys that are not running."""
        return iter([*self._changed, *self._backlog, *self._timers])

    def is_running(self, key: K) -> bool:
        return key in self._running

    def waited(self, key: K) -> float:
        """How long a running key had waited for its worker."""
        return self._running[key].waited

    def reason(self, key: K) -> str:
        """Of a running key: change, start, resync, retry, requeue, or what `add_later` was told."""
        return self._running[key].reason

    def coming(self, key: K) -> tuple[str, float] | None:
        """Why and when it is next due."""
        if key in self._running:
            return "running", -math.inf
        if key in self._changed or key in self._backlog:
            return self._reason_to_wait(key, is_changed=key in self._changed), -math.inf
        return (timer[4], timer[0]) if (timer := self._timers.get(key)) else None

    def add(self, key: K, now: float = 0.0) -> None:
        """Something changed. Changes during a pass earn one more pass."""
        if key in self._running:
            self._running[key].changed = True
        elif key in self._backlog:
            self._changed[key] = self._backlog.pop(key)
            self._reasons.pop(key, None)
        elif key not in self._changed:
            self._timers.pop(key, None)
            self._enter(self._changed, key, now)

    def add_later(self, key: K, due: float, reason: str = "change") -> None:
        """Something changed that can wait until then."""
        if run := self._running.get(key):
            run.wanted_at, run.wanted_for = min((run.wanted_at, run.wanted_for), (due, reason))
        elif (
            key not in self._changed
            and key not in self._backlog
            and due < self._timers.get(key, (math.inf,))[0]
        ):
            self._set_timer(key, due, True, reason)

    def add_at_start(self, key: K, now: float = 0.0) -> None:
        if key not in self._running and key not in self._changed:
            self._timers.pop(key, None)
            self._enter(self._backlog, key, now)
            self._unspread.add(key)

    def take(self, now: float) -> K | None:
        if self._heap and self._heap[0][0] <= now:
            self._release_timers(now)
        if self._backlog and (not self._changed or self._changed_in_a_row >= _BACKLOG_SHARE - 1):
            lane, self._changed_in_a_row = self._backlog, 0
        elif self._changed:
            lane = self._changed
            self._changed_in_a_row = self._changed_in_a_row + 1 if self._backlog else 0
        else:
            return None
        key, since = lane.popitem(last=False)
        self._running[key] = _Running(now, now - since, self._reason_to_wait(key, lane is self._changed))
        if self._reasons:
            self._reasons.pop(key, None)
        return key

    def put_back(self, key: K) -> None:
        """Undoes `take`. It is the next to be taken."""
        run = self._running.pop(key)
        self._changed[key], self._reasons[key] = run.since - run.waited, run.reason
        self._changed.move_to_end(key, last=False)

    def forget(self, key: K) -> None:
        """For a key that is not running."""
        for each in (self._timers, self._changed, self._backlog, self._failures, self._reasons):
            each.pop(key, None)
        self._unspread.discard(key)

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
            first = due - due % (self._resync / _RESYNC_BATCHES), False, "resync"
            if run.wanted_for:
                first = min(first, (run.wanted_at, True, run.wanted_for))
            if result.failed:
                pause = backoff(failures, first=0.05, limit=300.0)
                first = min(first, (now + pause, failures <= _PROMPT_RETRIES, "retry"))
            if result.after is not None:
                first = min(first, (now + result.after, True, "requeue"))
            self._set_timer(key, *first)

    def next_due(self) -> float | None:
        while self._heap and self._timers.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def _reason_to_wait(self, key: K, is_changed: bool) -> str:
        return self._reasons.get(key) or (
            "change" if is_changed else "start" if key in self._unspread else "resync"
        )

    def _enter(self, lane: OrderedDict[K, float], key: K, now: float) -> None:
        lane[key] = now
        self._on_add()

    def _set_timer(self, key: K, due: float, prompt: bool, reason: str) -> None:
        self._timers_set += 1
        timer = self._timers[key] = (due, self._timers_set, key, prompt, reason)
        heapq.heappush(self._heap, timer)
        if len(self._heap) > 2 * len(self._timers) + 1024:
            self._heap = sorted(self._timers.values())

    def _release_timers(self, now: float) -> None:
        while (due := self.next_due()) is not None and due <= now:
            _, _, key, prompt, reason = heapq.heappop(self._heap)
            if reason != "resync":
                self._reasons[key] = reason
            del self._timers[key]
            self._enter(self._changed if prompt else self._backlog, key, due)
