"""One Pod: the order in which its containers start and stop."""

import asyncio
import logging
import math

from msgspec.structs import replace

from standfast.client.events import Notice
from standfast.kinds.core_v1 import ContainerStatus, Pod
from standfast.node.host import Host
from standfast.node.pods.container import ContainerWorker, timestamp, waiting
from standfast.node.pods.status import OVERDUE, Progress, Verdict, exit_code, status_of
from standfast.support import clock
from standfast.support.logs import ObjectLog
from standfast.support.waiting import Notifier, first_of, running

_DEFAULT_GRACE = 30
_SHARE_FOR_PUBLISHING = 0.25  # of the time that a Pod has to stop


class PodWorker:
    def __init__(self, host: Host, pod: Pod) -> None:
        self.pod = pod
        self.status = pod.status
        self.changed = Notifier()
        self.was_stopped = False
        self._host = host
        self._log = ObjectLog(kind="Pod", namespace=pod.metadata.namespace, name=pod.metadata.name)
        self._progress = Progress(pod.status.start_time or timestamp(), [], [])
        self._is_spared = False
        self._stop_grace = self._stop_by = math.inf
        self._stop_began: float | None = None
        self._last_warning = ""
        policy = pod.spec.restart_policy or "Always"
        init_policy = "Never" if policy == "Never" else "OnFailure"
        self._init = [
            ContainerWorker(host, self, each, each.restart_policy or init_policy)
            for each in pod.spec.init_containers or ()
        ]
        self._main = [ContainerWorker(host, self, each, policy) for each in pod.spec.containers]
        self.containers = (*self._init, *self._main)

    @property
    def grace(self) -> float:
        given = self.pod.spec.termination_grace_period_seconds
        return _DEFAULT_GRACE if given is None else given

    @property
    def is_spared(self) -> bool:
        """Then nothing starts, and no probe kills."""
        return self._is_spared or self._progress.is_stopping

    @property
    def is_over(self) -> bool:
        return self._progress.is_over

    @property
    def verdict(self) -> Verdict | None:
        return self._progress.verdict

    async def ended(self) -> None:
        await self.changed.until(lambda: self.is_over)

    def refuse(self, verdict: Verdict) -> None:
        """Instead of `live`."""
        self._progress.verdict, self._progress.is_over = verdict, True
        self.warn(verdict.reason, verdict.message)
        self.refresh()

    def spare(self, is_spared: bool) -> None:
        self._is_spared = is_spared
        self.refresh()

    def stop(self, grace: float, by: float = math.inf, verdict: Verdict | None = None) -> None:
        """It gets `grace` from when it is seen not to be ready, but not past `by`. Later calls hasten."""
        if self.is_over:
            if self.verdict and self.verdict.phase == "Pending":  # a Job may wait for a last phase
                self._progress.verdict = self.verdict._replace(phase="Failed")
                self.refresh()
            return
        self.was_stopped = self._progress.is_stopping = True
        self._progress.verdict = self._progress.verdict or verdict
        self._stop_by = min(self._stop_by, by, math.inf if self._stop_began is None else clock.now() + grace)
        if self._stop_began is None:
            self._stop_grace = min(self._stop_grace, grace)
        self.refresh()

    def refresh(self) -> None:
        for container in self.containers:
            container.spare(self.is_spared)
        progress = self._progress
        progress.init, progress.main = (
            [self.shown(each) for each in part] for part in (self._init, self._main)
        )
        self.status = status_of(self.pod, progress, self.status, timestamp())
        self.changed.notify()

    def warn(self, reason: str, message: str) -> None:
        self._log.log(logging.DEBUG if message == self._last_warning else logging.WARNING, "%s", message)
        self._last_warning = message
        self._host.source.tell(self.pod, Notice(reason, message, warning=True))

    async def live(self) -> None:
        self._log.info("Starting. Its logs are in %s.", self._host.state.logs_of(self.pod))
        try:
            async with asyncio.TaskGroup() as tasks, running(self._keep_deadline()):
                await first_of(self._bring_up(tasks), self.changed.until(lambda: self._progress.is_stopping))
                await self._bring_down()
        except Exception as error:  # a fault here must not take the other Pods along
            self._log.exception("The agent cannot run this Pod.")
            self._progress.verdict = Verdict(
                "Failed", "AgentError", f"See the agent's log: {type(error).__name__}."
            )
        self._progress.is_over = True
        self.refresh()
        self._log.info("Ended: %s.", self.status.phase)

    async def _bring_up(self, tasks: asyncio.TaskGroup) -> None:
        """Returns when the Pod's work is done, or cannot be."""
        for container in self._init:
            self._launch(container, tasks)
            if container.policy == "Always":
                await self._started(container)
            else:
                await self._ended([container])
                if exit_code(container.status) != 0:
                    return
        self._progress.is_initialized = True
        for container in self._main:
            self._launch(container, tasks)
        await self._ended(self._main)

    async def _bring_down(self) -> None:
        self._progress.is_stopping = True
        self._stop_grace = min(self._stop_grace, math.inf if self.was_stopped else self.grace)
        self.refresh()
        allowed = min(self._stop_grace, self._stop_by - clock.now())
        await self._host.source.published(self.pod, clock.now() + allowed * _SHARE_FOR_PUBLISHING)
        self._stop_began = clock.now()
        self._stop_by = min(self._stop_by, self._stop_began + self._stop_grace)
        sidecars = [each for each in self._init if each.policy == "Always"]
        others = [each for each in self.containers if each not in sidecars]
        for turn in (others, *([each] for each in reversed(sidecars))):
            for container in turn:
                container.stop_by = lambda: self._stop_by
            self.changed.notify()
            await self._ended(turn)

    async def _keep_deadline(self) -> None:
        def is_edited() -> bool:  # a running Pod's may be set, or lowered
            return self.pod.spec.active_deadline_seconds != limit

        while True:
            limit = self.pod.spec.active_deadline_seconds
            age = (clock.wall_time() - self._progress.start_time).total_seconds()
            if not await self.changed.until(is_edited, limit - age if limit else None):
                break
        self.stop(self.grace, verdict=OVERDUE)

    async def _started(self, sidecar: ContainerWorker) -> None:
        await self.changed.until(lambda: sidecar.status.started)

    async def _ended(self, containers: list[ContainerWorker]) -> None:
        await self.changed.until(lambda: not any(each.is_active for each in containers))

    def _launch(self, container: ContainerWorker, tasks: asyncio.TaskGroup) -> None:
        container.is_active = True
        tasks.create_task(container.live())
        self.refresh()

    def shown(self, container: ContainerWorker) -> ContainerStatus:
        status = container.status
        if self.is_over and self.verdict and status.state and status.state.waiting:
            status = replace(status, state=waiting(self.verdict.reason))  # kubectl shows this reason
        if container in self._init and container.policy != "Always":
            return replace(status, ready=exit_code(status) == 0)
        return replace(status, ready=False) if self._progress.is_stopping else status
