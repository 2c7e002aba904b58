"""Any program as a replica: it runs only while this process leads."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from standfast.client.environment import Environment
from standfast.leadership.election import Election
from standfast.leadership.settings import LockSettings
from standfast.leadership.stop import Stop
from standfast.leadership.term import Term
from standfast.operator.probes import LockMetrics, serve_probes, url_of
from standfast.process import ProcessGroup, Supervisor, describe_exit
from standfast.support import clock
from standfast.support.errors import StandfastError
from standfast.support.process import SIGNALS, STOPPING
from standfast.support.waiting import cancelled_by, first_of, running

log = logging.getLogger("standfast")

_PASSED_ON = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_TIME_TO_DIE = 0.25


class CommandReplica:
    def __init__(
        self, command: Sequence[str], lock: LockSettings, grace: float, environment: Environment
    ) -> None:
        self._command = command
        self._lock = lock
        self._stop = Stop(grace, environment)
        self._election = Election(lock, self._stop, environment)
        self._stop_signal = signal.SIGTERM
        self._grace = grace
        self._problem = ""
        self._group: ProcessGroup | None = None

    async def run(self, listener: socket.socket | None) -> int:
        """Returns the exit status, once the command has ended by itself or on a signal."""
        loop = asyncio.get_running_loop()
        SIGNALS.handle(
            (*STOPPING, *_PASSED_ON), lambda number: loop.call_soon_threadsafe(self._on_signal, number)
        )
        async with contextlib.AsyncExitStack() as stack:
            if listener:
                await stack.enter_async_context(running(self._serve_probes(listener)))
            supervisor = stack.enter_context(Supervisor())
            await stack.enter_async_context(self._election)
            while term := await self._win():
                async with term:
                    try:
                        status = await self._lead(term, supervisor)
                    finally:
                        term.has_stray_work = bool(self._group and not self._group.is_gone)
                if status is not None:
                    return status
                if not (self._lock.waits or self._stop.is_requested):
                    raise StandfastError("The lock was lost, so the command was stopped before its end.")
        return 0

    async def _win(self) -> Term | None:
        if self._lock.waits:
            return await self._election.win()
        async with cancelled_by(self._lasting_problem()):
            return await self._election.win()
        raise StandfastError(
            f"The command is not run, since the lock could not be taken in "
            f"{self._lock.timing.renew_deadline:g}s. {self._problem.removesuffix(' Retrying.')}"
        )

    async def _lasting_problem(self) -> None:
        """Returns once the lock has been out of reach for as long as a leader would bear."""
        was_well_at, timing = clock.now(), self._lock.timing
        while not self._problem or clock.now() < was_well_at + timing.renew_deadline:
            await asyncio.sleep(timing.retry_period / 4)
            self._problem = self._election.problem or ""
            if not self._problem:
                was_well_at = clock.now()

    async def _lead(self, term: Term, supervisor: Supervisor) -> int | None:
        """The exit status, or `None` where the lock was lost and the command is to run again."""
        environment = {name: value for name, value in os.environ.items() if name != "STANDFAST_TERM"}
        if term.token is not None:
            environment["STANDFAST_TERM"] = str(term.token)
        log.info("Leading.", extra={"term": term.token})
        group = self._group = supervisor.start(self._command, env=environment, die_by=self._die_by(term))
        async with running(self._keep_alive(group, term)):
            await first_of(group.exited(), term.ending())
            was_running, was_leading = group.status is None, term.fence.is_open
            grace_ends = clock.now() + self._grace
            status = await group.stop(
                lambda: min(grace_ends, self._stop.cancel_at, term.stop_by - _TIME_TO_DIE), self._stop_signal
            )
        log.info("The command %s.", describe_exit(status))
        if not was_leading and (was_running or status == -signal.SIGKILL):
            return None
        if self._stop.is_requested and status == -self._stop_signal:
            return 0
        return status if status >= 0 else 128 - status

    async def _keep_alive(self, group: ProcessGroup, term: Term) -> None:
        """If this process freezes, the deadline stands, and the group is killed before another can lead."""
        while True:
            await asyncio.sleep(self._lock.timing.retry_period / 4)
            group.die_by(self._die_by(term))

    def _die_by(self, term: Term) -> float:
        timing = self._lock.timing
        return term.fence.deadline - timing.renew_deadline + timing.stop_deadline

    def _on_signal(self, number: signal.Signals) -> None:
        if number not in STOPPING:
            if self._group:
                self._group.signal_program(number)
        elif self._stop.is_requested:
            log.warning("Killing the command on a second signal.")
            self._stop.request(at_once=True)
        else:
            log.info("Stopping on %s.", number.name)
            self._stop_signal = number
            self._stop.request()

    async def _serve_probes(self, listener: socket.socket) -> None:
        def problems() -> list[str]:
            problem = "Stopping." if self._stop.is_requested else self._election.problem
            return [problem] if problem else []

        registry, url = CollectorRegistry(), url_of(listener)
        registry.register(LockMetrics(self._lock.name, self._election))
        log.info("Probes and metrics are on %s.", url, extra={"listen": url})
        await serve_probes(listener, problems, registry)
