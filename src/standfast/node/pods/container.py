"""One container of a Pod, over all its runs."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec.structs import replace

from standfast.client import ApiError
from standfast.kinds.core_v1 import (
    Container,
    ContainerState,
    ContainerStateRunning,
    ContainerStateTerminated,
    ContainerStateWaiting,
    ContainerStatus,
    Pod,
)
from standfast.leadership.pods import ENDED_WITH_AGENT
from standfast.node.host import Host
from standfast.node.pods.admission import run_as, wants_token
from standfast.node.pods.container_run import ContainerRun
from standfast.node.pods.environment import environment
from standfast.node.pods.output import LogFile, draining
from standfast.node.pods.status import exit_code
from standfast.node.probes.actions import Actions
from standfast.process import describe_exit
from standfast.support import clock
from standfast.support.errors import StandfastError, describe
from standfast.support.redaction import as_message
from standfast.support.waiting import first_of

if TYPE_CHECKING:
    from standfast.node.pods.pod import PodWorker

_FIRST_PAUSE = 10.0
_LONGEST_PAUSE = 300.0
_CLEAN_RUN = 600.0
_CONFIG_RETRY = 2.0
_NOT_STARTED = 128  # as container runtimes report it
_KILLED = 137


def restarts(policy: str, exit_code: int) -> bool:
    return policy == "Always" or (policy == "OnFailure" and exit_code != 0)


class RestartBackoff:
    def __init__(self) -> None:
        self._next = 0.0

    def pause_after(self, ran_for: float) -> float:
        pause = 0.0 if ran_for >= _CLEAN_RUN else self._next
        self._next = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return pause


def timestamp() -> datetime:
    return clock.wall_time().replace(microsecond=0)


def waiting(reason: str, message: str | None = None) -> ContainerState:
    return ContainerState(waiting=ContainerStateWaiting(reason=reason, message=message))


class ContainerWorker:
    def __init__(self, host: Host, worker: "PodWorker", spec: Container, policy: str) -> None:
        self.spec = spec
        self.policy = policy
        self.is_active = False
        self.stop_by: Callable[[], float] = lambda: math.inf
        self._host = host
        self._worker = worker
        self._pod = pod = worker.pod
        self._run: ContainerRun | None = None
        self._status = _carried_over(pod, spec)
        self._variables: dict[str, str] | None = None
        self._credentials: dict[str, str] | None = None
        self.log = LogFile(host.state.logs_of(pod) / f"{spec.name}.log", pod.metadata.uid)

    @property
    def status(self) -> ContainerStatus:
        run = self._run
        started = run is not None and run.is_past_post_start and run.probes.has_started
        ready = run is not None and started and run.probes.is_ready and not run.is_ending
        return replace(self._status, started=started, ready=ready)

    @property
    def actions(self) -> Actions | None:
        """While it runs."""
        return self._run.actions if self._run else None

    def is_in_run(self, restart_count: int) -> bool:
        return self._run is not None and self._status.restart_count == restart_count

    def spare(self, is_spared: bool) -> None:
        if self._run:
            self._run.probes.spare(is_spared)

    async def live(self) -> None:
        """Returns once it has ended for good, or was stopped."""
        backoff, pause = RestartBackoff(), 0.0
        try:
            async with contextlib.AsyncExitStack() as lifetime:
                while (code := exit_code(self._status)) is None or restarts(self.policy, code):
                    await first_of(
                        self._prepare(pause, lifetime), self._worker.changed.until(self._is_stopped)
                    )
                    if self._is_stopped():
                        break
                    if not self._worker.is_spared:
                        began = clock.now()
                        await self._run_once()
                        pause = backoff.pause_after(clock.now() - began)
        finally:
            state, last = self._status.state, self._status.last_state
            if state and state.waiting and last:  # it will wait no longer, so its last end is its state
                self._status = replace(self._status, state=last, last_state=None)
            self.is_active = False
            self._worker.refresh()

    def _is_stopped(self) -> bool:
        return self.stop_by() < math.inf

    async def _prepare(self, pause: float, lifetime: contextlib.AsyncExitStack) -> None:
        await self._worker.changed.until(lambda: not self._worker.is_spared)
        if pause:
            self._enter(waiting("CrashLoopBackOff", f"Starting again after {pause:g}s."))
            await asyncio.sleep(pause)
        while True:
            try:
                await self._gather_variables(lifetime)
                return
            except (StandfastError, OSError) as error:
                state = waiting("CreateContainerConfigError", as_message(describe(error), 1024))
                if state != self._status.state:
                    self._worker.warn("Failed", f"{self.spec.name} cannot start. {describe(error)}")
                    self._enter(state)
                await asyncio.sleep(_CONFIG_RETRY)

    async def _gather_variables(self, lifetime: contextlib.AsyncExitStack) -> None:
        host, pod = self._host, self._pod
        if self._credentials is None and wants_token(self.spec):
            folder = host.state.credentials_of(pod, self.spec.name)
            owner = run_as(pod, self.spec, host.identity)
            self._credentials = await lifetime.enter_async_context(
                host.source.credentials(pod, folder, owner)
            )
        try:
            read = functools.partial(host.source.read, pod.metadata.namespace)
            self._variables = await environment(pod, self.spec, read)
        except ApiError:
            if self._variables is None:  # else an outage of the server need not hold up a restart
                raise

    async def _run_once(self) -> None:
        is_restart = exit_code(self._status) is not None or self._status.last_state is not None
        self._status = replace(self._status, restart_count=(self._status.restart_count or 0) + is_restart)
        self._host.metrics.restarts.inc(is_restart)
        started_at, variables = timestamp(), (self._credentials or {}) | (self._variables or {})
        self._enter(ContainerState(running=ContainerStateRunning(started_at=started_at)), quietly=True)
        hint = self._host.source.hint_for(self.spec)
        with contextlib.ExitStack() as run:
            try:
                run.callback(self.log.changed.notify)
                write = functools.partial(self.log.write, self._status.restart_count or 0)
                output = run.enter_context(draining(write))
                actions = Actions(self._host, self._pod, self.spec, variables, output)
                group = actions.start_program()
            except (StandfastError, OSError) as error:
                cause = f"{error}{hint}"
                self._worker.warn("Failed", f"{self.spec.name}: {cause}")
                end = ContainerStateTerminated(
                    exit_code=_NOT_STARTED, reason="StartError", message=as_message(cause, 1024)
                )
            else:
                run.callback(actions.kill_all)  # a fault of the agent's leaves no process
                self._run = ContainerRun(self._host, self._worker, self.spec, actions)
                self._worker.refresh()
                try:
                    with self._host.state.recording(group.pid):
                        status = await self._run.see_through(group, lambda: self.stop_by())
                finally:
                    self._run = None
                if status and not self._is_stopped():
                    self._worker.warn("Exited", f"{self.spec.name} {describe_exit(status)}.{hint}")
                code = status if status >= 0 else 128 - status
                end = ContainerStateTerminated(exit_code=code, reason="Error" if code else "Completed")
        end.started_at, end.finished_at = started_at, timestamp()
        self._enter(ContainerState(terminated=end))

    def _enter(self, state: ContainerState, *, quietly: bool = False) -> None:
        last = self._status.state if exit_code(self._status) is not None else self._status.last_state
        self._status = replace(self._status, state=state, last_state=last)
        if not quietly:
            self._worker.refresh()


def _carried_over(pod: Pod, spec: Container) -> ContainerStatus:
    """From before the agent restarted: what was running then has been killed since."""
    stored: list[ContainerStatus] = [
        *(pod.status.init_container_statuses or ()),
        *(pod.status.container_statuses or ()),
    ]
    status = next((each for each in stored if each.name == spec.name), None)
    if status is None or status.state is None:
        reason = "PodInitializing" if pod.spec.init_containers else "ContainerCreating"
        return ContainerStatus(name=spec.name, image=spec.image or "", restart_count=0, state=waiting(reason))
    if running := status.state.running:
        end = ContainerStateTerminated(
            exit_code=_KILLED,
            reason="ContainerStatusUnknown",
            message=ENDED_WITH_AGENT,
            started_at=running.started_at,
            finished_at=timestamp(),
        )
        return replace(status, state=ContainerState(terminated=end))
    return status
