"""A controller's metrics, under controller-runtime's names so that existing dashboards work."""

from collections.abc import Hashable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from standfast.reconcile.queue import Result
from standfast.reconcile.verdict import Verdict
from standfast.support import clock

_PREFIX = "controller_runtime_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_POWERS_OF_TEN = tuple(float(f"1e{power}") for power in range(-8, 4))


class ReconcileMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        # Prometheus would store each `_created` as one more series.
        disable_created_metrics()  # type: ignore[no-untyped-call]

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, ["controller", *labels], registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, ["controller", *labels], registry=registry)

        def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> Histogram:
            return Histogram(name, meaning, ["controller", *labels], buckets=buckets, registry=registry)

        self.passes = counter(_PREFIX + "reconcile_total", "Passes, by how they ended.", "result")
        self.errors = counter(_PREFIX + "reconcile_errors_total", "Passes that failed.")
        self.stalls = counter(_PREFIX + "terminal_reconcile_errors_total", "Passes that stalled.")
        self.timeouts = counter(_PREFIX + "reconcile_timeouts_total", "Passes that ran out of time.")
        self.panics = counter(_PREFIX + "reconcile_panics_total", "Passes ended by an unexpected exception.")
        self.active = gauge(_PREFIX + "active_workers", "Passes that are running.")
        self.workers = gauge(_PREFIX + "max_concurrent_reconciles", "Passes that may run at once.")
        self.depth = gauge("workqueue_depth", "Objects that wait for a pass.", "name", "priority")
        self.retries = counter("workqueue_retries_total", "Retries that were scheduled.", "name")
        self.seconds = histogram(_PREFIX + "reconcile_time_seconds", "How long passes took.", _SECONDS)
        self.adds = counter("workqueue_adds_total", "Objects that joined the queue.", "name")
        self.waited = histogram(
            "workqueue_queue_duration_seconds", "How long objects waited for a pass.", _POWERS_OF_TEN, "name"
        )
        self.worked = histogram(
            "workqueue_work_duration_seconds", "How long objects were worked on.", _POWERS_OF_TEN, "name"
        )
        self.unfinished = gauge(
            "workqueue_unfinished_work_seconds", "The ages of all running passes, added up.", "name"
        )
        self.longest = gauge(
            "workqueue_longest_running_processor_seconds", "The age of the oldest running pass.", "name"
        )


class ControllerMetrics:
    """Looks the labels up once, not on each pass."""

    def __init__(self, metrics: ReconcileMetrics, name: str, workers: int) -> None:
        results = ("success", "error", "requeue", "requeue_after")
        self._passes = {result: metrics.passes.labels(name, result) for result in results}
        self._errors = metrics.errors.labels(name)
        self._stalls = metrics.stalls.labels(name)
        self._timeouts = metrics.timeouts.labels(name)
        self._retries = metrics.retries.labels(name, name)
        self._seconds = metrics.seconds.labels(name)
        self._panics = metrics.panics.labels(name)
        self._waited = metrics.waited.labels(name, name)
        self._worked = metrics.worked.labels(name, name)
        self._began: dict[Hashable, float] = {}
        self.adds = metrics.adds.labels(name, name)
        self.active = metrics.active.labels(name)
        # controller-runtime's priorities for changed objects and for the start-up backlog.
        self.depths = [metrics.depth.labels(name, name, priority) for priority in ("0", "-100")]
        metrics.workers.labels(name).set(workers)
        metrics.unfinished.labels(name, name).set_function(lambda: sum(self._ages()))
        metrics.longest.labels(name, name).set_function(lambda: max(self._ages(), default=0.0))

    def begin_work(self, key: Hashable, waited: float) -> None:
        self._waited.observe(waited)
        self._began[key] = clock.now()

    def end_work(self, key: Hashable) -> None:
        self._worked.observe(clock.now() - self._began.pop(key))

    def _ages(self) -> list[float]:
        """Called from the probes' thread, also while a handler blocks the event loop."""
        began = self._began.copy()
        now = clock.now()
        return [now - since for since in began.values()]

    def count(self, verdict: Verdict, result: Result, seconds: float) -> None:
        self._seconds.observe(seconds)
        if not (result.failed or verdict.is_stall):
            self._passes["success" if result.after is None else "requeue_after"].inc()
            return
        self._passes["error"].inc()
        self._errors.inc()
        (self._retries if result.failed else self._stalls).inc()
        if verdict.is_timeout:
            self._timeouts.inc()
        if verdict.bug is not None:
            self._panics.inc()
