"""One run of one container: from its start, through hooks and probes, to the end of its process group."""

import asyncio
import math
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

from standfast.kinds.core_v1 import Container, Lifecycle
from standfast.node.host import Host
from standfast.node.probes.actions import Actions
from standfast.node.probes.outcome import Result
from standfast.node.probes.schedule import ProbeKind, ProbeState
from standfast.process import ProcessGroup
from standfast.support import clock
from standfast.support.waiting import first_of, running

if TYPE_CHECKING:
    from standfast.node.pods.pod import PodWorker

_PASSED = {Result.SUCCESS: True, Result.FAILURE: False, Result.ERROR: None}
_METRIC_LABELS = {True: "successful", False: "failed", None: "unknown"}
_TICK = 0.25


def _on_tick(due: float) -> float:
    """Probes that wake together cost a third as much. One that began just late keeps its rhythm."""
    return math.ceil(due / _TICK - 0.2) * _TICK


class ContainerRun:
    def __init__(self, host: Host, worker: "PodWorker", spec: Container, actions: Actions) -> None:
        self.probes = ProbeState(spec, clock.now())
        self.is_past_post_start = False
        self.is_ending = False
        self._host = host
        self._worker = worker
        self._spec = spec
        self._lifecycle = spec.lifecycle or Lifecycle()
        self.actions = actions
        self._condemned_by = math.inf

    async def see_through(self, group: ProcessGroup, stop_by: Callable[[], float]) -> int:
        """The exit status. `stop_by` turns finite when the container is to stop, and may come forward."""

        def deadline() -> float:
            return min(stop_by(), self._condemned_by)

        async with running(self._tend()):
            await first_of(group.exited(), self._worker.changed.until(lambda: deadline() < math.inf))
        self.is_ending = True
        if group.status is None:
            self._worker.refresh()
            await first_of(self._pre_stop(), group.exited(), self._until(deadline))
            await group.stop(deadline, signal.Signals[self._lifecycle.stop_signal or "SIGTERM"])
        else:
            await group.stop(clock.now, signal.SIGKILL)  # as in a container, the rest end with the program
        await self.actions.end_all()
        return group.status or 0

    async def _tend(self) -> None:
        if self._lifecycle.post_start:
            outcome = await self.actions.hook(self._lifecycle.post_start)
            if outcome.result is not Result.SUCCESS:
                self._condemn("FailedPostStartHook", f"Its postStart hook failed: {outcome.message}", None)
                return
        self.is_past_post_start = True
        self._worker.refresh()
        async with asyncio.TaskGroup() as tasks:
            for kind in self.probes.probes:
                tasks.create_task(self._keep_probing(kind))

    async def _keep_probing(self, kind: ProbeKind) -> None:
        state, probe = self.probes, self.probes.probes[kind]
        while True:
            await self._worker.changed.until(lambda: state.due(kind) is not None)
            await asyncio.sleep(max(0.0, _on_tick(state.due(kind) or 0) - clock.now()))
            if state.due(kind) is None:
                continue
            ticket = state.begin(kind, clock.now())
            outcome = await self.actions.probe(probe)
            passed, before = _PASSED[outcome.result], (state.has_started, state.is_ready)
            self._host.metrics.probes.labels(kind, _METRIC_LABELS[passed]).inc()
            state.report(kind, ticket, passed, clock.now())
            said = f"Its {kind.lower()} probe failed: {outcome.message}"
            if state.killed_by == kind:
                self._condemn("Unhealthy", said, probe.termination_grace_period_seconds)
            elif passed is None or (before[1] and not state.is_ready):
                self._worker.warn("Unhealthy", f"{self._spec.name}: {said}")
            if before != (state.has_started, state.is_ready):
                self._worker.refresh()

    def _condemn(self, reason: str, cause: str, grace: float | None) -> None:
        self._worker.warn(reason, f"Stopping {self._spec.name}. {cause}")
        self._condemned_by = clock.now() + (self._worker.grace if grace is None else grace)
        self._worker.refresh()

    async def _pre_stop(self) -> None:
        if self._lifecycle.pre_stop:
            outcome = await self.actions.hook(self._lifecycle.pre_stop)
            if outcome.result is not Result.SUCCESS:
                self._worker.warn("FailedPreStopHook", f"{self._spec.name}: {outcome.message}")

    async def _until(self, deadline: Callable[[], float]) -> None:
        while (left := (due := deadline()) - clock.now()) > 0:
            await self._worker.changed.until(lambda: deadline() != due, min(left, 3600))
