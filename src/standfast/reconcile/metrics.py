"""A controller's metrics, under controller-runtime's names so that existing dashboards work."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from standfast.reconcile.queue import Result
from standfast.reconcile.verdict import Verdict

_PREFIX = "controller_runtime_"
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ReconcileMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, ["controller", *labels], registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, ["controller", *labels], registry=registry)

        self.passes = counter(_PREFIX + "reconcile_total", "Passes, by how they ended.", "result")
        self.errors = counter(_PREFIX + "reconcile_errors_total", "Passes that failed.")
        self.stalls = counter(_PREFIX + "terminal_reconcile_errors_total", "Passes that stalled.")
        self.timeouts = counter(_PREFIX + "reconcile_timeouts_total", "Passes that ran out of time.")
        self.active = gauge(_PREFIX + "active_workers", "Passes that are running.")
        self.workers = gauge(_PREFIX + "max_concurrent_reconciles", "Passes that may run at once.")
        self.depth = gauge("workqueue_depth", "Objects that wait for a pass.", "name", "priority")
        self.retries = counter("workqueue_retries_total", "Retries that were scheduled.", "name")
        self.seconds = Histogram(
            _PREFIX + "reconcile_time_seconds",
            "How long passes took.",
            ["controller"],
            buckets=_SECONDS,
            registry=registry,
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
        self.active = metrics.active.labels(name)
        # controller-runtime's priorities for changed objects and for the start-up backlog.
        self.depths = [metrics.depth.labels(name, name, priority) for priority in ("0", "-100")]
        metrics.workers.labels(name).set(workers)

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
