"""All that a replica does during one term, and the order in which it ends."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from standfast.cache.cache import Cache
from standfast.leadership.stop import Stop
from standfast.reconcile.controller import Controller
from standfast.reconcile.tasks import Job, keep_running
from standfast.reconcile.tenure import Runtime
from standfast.support import clock
from standfast.support.process import exit_now
from standfast.support.waiting import first_of

log = logging.getLogger("standfast")


class Leading:
    def __init__(self, runtime: Runtime, cache: Cache, jobs: Sequence[Job], stop: Stop) -> None:
        self._runtime = runtime
        self._term = runtime.term
        self._cache = cache
        self._jobs = jobs
        self._stop = stop
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, controllers: Sequence[Controller]) -> None:
        """Returns after a stop or a loss, once every pass, task and thread has ended."""
        term = self._term
        with contextlib.ExitStack() as taking_work:
            for controller in controllers:
                taking_work.enter_context(controller.collecting())
            await first_of(self._work(controllers), term.lost.wait(), self._stop.wait())
        for task in self._tasks:
            task.cancel()
        passes = [each for controller in controllers for each in controller.passes]
        work = [*passes, *self._tasks]
        if not term.lost.is_set():
            if passes:
                log.info("Waiting for %d running pass(es) to finish.", len(passes))
            await first_of(_ended(work, self._stop.cancel_at), term.lost.wait())
        for task in work:
            task.cancel()
        # After a loss there may be no deadline here: the election's thread keeps that one.
        if stuck := await _ended(work, self._stop.give_up_at):
            exit_now(f"Exiting, and leaving the lock to expire: work will not end ({', '.join(stuck)}).")
        await term.finish(self._stop.give_up_at)

    async def _work(self, controllers: Sequence[Controller]) -> None:
        # Only the server can tell: after a restore of etcd, the last leader's cache is as wrong as ours.
        await self._cache.catch_up()
        log.info("Leading.", extra={"term": self._term.token})
        for controller in controllers:
            controller.start()
        for job in self._jobs:
            name = f"task {getattr(job, '__name__', job)}"
            self._tasks.append(asyncio.create_task(keep_running(job, self._runtime), name=name))
        await asyncio.Future()


async def _ended(work: Sequence[asyncio.Task[None]], deadline: float) -> list[str]:
    """The names of the tasks that are still running at the deadline."""
    if work:
        await asyncio.wait(work, timeout=min(max(deadline - clock.now(), 0.01), 86400.0))
    return [task.get_name() for task in work if not task.done()]
