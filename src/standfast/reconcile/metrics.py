"""Controllers' metrics, under controller-runtime's names so that existing dashboards work.

A pass only adds to plain numbers. They become metrics when they are scraped, on the probes' thread.
"""

import bisect
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from standfast.reconcile.outcomes import Verdict
from standfast.reconcile.queue import Result
from standfast.support import clock

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_POWERS_OF_TEN = tuple(float(f"1e{power}") for power in range(-8, 4))
_MOST_NAMES = 200  # a step's may hold an object's
_PRIORITIES = ("0", "-100")  # controller-runtime's, for changed objects and for the backlog


class _Spread:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.total = 0.0
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)

    def observe(self, seconds: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, seconds)] += 1
        self.total += seconds

    @property
    def buckets(self) -> list[tuple[str, float]]:
        names = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        return list(zip(names, itertools.accumulate(self._counts.copy()), strict=True))


@dataclass(slots=True)
class _Run:
    result: str = "cancelled"


class ControllerMetrics:
    def __init__(self, name: str, workers: int) -> None:
        self.name = name
        self.workers = workers
        self.active = self.adds = self.retries = self.stalls = self.timeouts = self.panics = 0
        self.paused: set[Hashable] = set()
        self.depths: Callable[[], tuple[int, int]] = lambda: (0, 0)
        self.passes = dict.fromkeys(("success", "error", "requeue", "requeue_after"), 0)
        self.seconds, self.waited, self.worked = map(_Spread, (_SECONDS, _POWERS_OF_TEN, _POWERS_OF_TEN))
        self._began: dict[Hashable, float] = {}
        self.running: Counter[tuple[str, str]] = Counter()  # by role and name
        self.runs: Counter[tuple[str, str, str]] = Counter()  # and result

    @contextlib.contextmanager
    def long_work(self, role: str, name: str) -> Iterator[_Run]:
        """Counts one run of a step, a timer or a daemon. The block gives its result."""
        if role == "step" and (role, name) not in self.running and len(self.running) >= _MOST_NAMES:
            name = "(other)"
        run = _Run()
        self.running[role, name] += 1
        try:
            yield run
        finally:
            self.running[role, name] -= 1
            self.runs[role, name, run.result] += 1

    def count_add(self) -> None:
        self.adds += 1

    def begin_work(self, key: Hashable, waited: float) -> None:
        self.waited.observe(waited)
        self._began[key] = clock.now()

    def end_work(self, key: Hashable) -> None:
        self.worked.observe(clock.now() - self._began.pop(key))

    def count(self, verdict: Verdict, result: Result, seconds: float) -> None:
        self.seconds.observe(seconds)
        if not (result.failed or verdict.is_stalled):
            self.passes["success" if result.after is None else "requeue_after"] += 1
            return
        self.passes["error"] += 1
        self.retries += result.failed
        self.stalls += not result.failed
        self.timeouts += verdict.is_timeout
        self.panics += verdict.bug is not None

    @property
    def ages(self) -> list[float]:
        began = self._began.copy()
        now = clock.now()
        return [now - since for since in began.values()]


_Reading = Callable[[ControllerMetrics], float | _Spread]
_OF_PASSES: dict[str, tuple[str, _Reading]] = {
    "reconcile_errors_total": ("Passes that failed.", lambda each: each.passes["error"]),
    "terminal_reconcile_errors_total": ("Passes that stalled.", lambda each: each.stalls),
    "reconcile_timeouts_total": ("Passes that ran out of time.", lambda each: each.timeouts),
    "reconcile_panics_total": ("Passes ended by an unexpected exception.", lambda each: each.panics),
    "active_workers": ("Passes that are running.", lambda each: each.active),
    "max_concurrent_reconciles": ("Passes that may run at once.", lambda each: each.workers),
    "reconcile_time_seconds": ("How long passes took.", lambda each: each.seconds),
}
_OF_THE_QUEUE: dict[str, tuple[str, _Reading]] = {
    "adds_total": ("Objects that joined the queue.", lambda each: each.adds),
    "retries_total": ("Retries that were scheduled.", lambda each: each.retries),
    "queue_duration_seconds": ("How long objects waited for a pass.", lambda each: each.waited),
    "work_duration_seconds": ("How long objects were worked on.", lambda each: each.worked),
    "unfinished_work_seconds": ("The ages of all running passes, added up.", lambda each: sum(each.ages)),
    "longest_running_processor_seconds": (
        "The age of the oldest pass.",
        lambda each: max(each.ages, default=0),
    ),
}


class ReconcileMetrics(Collector):
    def __init__(self, controllers: Sequence[ControllerMetrics]) -> None:
        self._controllers = controllers

    def collect(self) -> Iterator[Metric]:
        if not self._controllers:
            return
        for name, (meaning, read) in _OF_PASSES.items():
            yield self._family(f"controller_runtime_{name}", meaning, read, ["controller"])
        for name, (meaning, read) in _OF_THE_QUEUE.items():
            yield self._family(f"workqueue_{name}", meaning, read, ["controller", "name"])
        passes = CounterMetricFamily(
            "controller_runtime_reconcile_total",
            "Passes, by how they ended.",
            labels=["controller", "result"],
        )
        depth = GaugeMetricFamily(
            "workqueue_depth", "Objects that wait for a pass.", labels=["controller", "name", "priority"]
        )
        for each in self._controllers:
            for result, count in each.passes.items():
                passes.add_metric([each.name, result], count)
            for priority, count in zip(_PRIORITIES, each.depths(), strict=True):
                depth.add_metric([each.name, each.name, priority], count)
        yield from (passes, depth)
        yield self._family(
            "standfast_paused_objects",
            "Objects that are paused.",
            lambda each: len(each.paused),
            ["controller"],
        )
        for role in ("step", "timer", "daemon"):
            yield from (family for family in self._of_long_work(role) if family.samples)

    def _of_long_work(self, role: str) -> tuple[Metric, Metric]:
        runs = CounterMetricFamily(
            f"standfast_{role}_runs_total", f"Runs of {role}s.", labels=["controller", "name", "result"]
        )
        running = GaugeMetricFamily(
            f"standfast_{role}s_running", f"The {role}s that are running.", labels=["controller", "name"]
        )
        for each in self._controllers:
            for family, counts in ((runs, dict(each.runs)), (running, dict(each.running))):
                for (of, *labels), count in counts.items():
                    if of == role:
                        family.add_metric([each.name, *labels], count)
        return runs, running

    def _family(self, name: str, meaning: str, read: _Reading, labels: list[str]) -> Metric:
        spreads = HistogramMetricFamily(name, meaning, labels=labels)
        numbers = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
            name, meaning, labels=labels
        )
        for each in self._controllers:
            if isinstance(value := read(each), _Spread):
                spreads.add_metric([each.name] * len(labels), value.buckets, value.total)
            else:
                numbers.add_metric([each.name] * len(labels), value)
        return spreads if spreads.samples else numbers
