"""What lives as long as one term: the fenced client, the passes and the tasks."""

import asyncio
import contextvars
import dataclasses
import functools
import logging
from collections.abc import Awaitable, Callable, Collection, Sequence

from standfast.client.address import Key
from standfast.client.api import Api, Written
from standfast.client.errors import ApiError, NotFound
from standfast.client.events import EventRecorder
from standfast.client.http.request import MERGE_PATCH, Request
from standfast.kinds.base.kind import Kind
from standfast.leadership.stop import Stop
from standfast.leadership.term import Term, Threads, current_threads
from standfast.reconcile.context import TaskContext
from standfast.reconcile.controllers import Controllers
from standfast.reconcile.declaration import Job
from standfast.reconcile.made_by import MarkingApi
from standfast.reconcile.outcomes import verdict_on
from standfast.reconcile.own_writes import current_writes
from standfast.reconcile.user_code import call_in_own_task, is_being_cancelled
from standfast.support.backoff import backoff
from standfast.support.logs import ObjectLog
from standfast.support.signatures import signature_of
from standfast.support.waiting import first_of, uninterrupted

log = logging.getLogger("standfast")

_LONGEST_PAUSE = 60.0


class Tenure:
    def __init__(
        self, controllers: Controllers, term: Term, identity: str, stop: Stop, bucket: int | None = None
    ) -> None:
        """Made inside its term. With no `bucket`, it serves all objects."""
        self.cluster = cluster = controllers.cluster
        self.controllers = controllers
        self.term = term
        self.bucket = bucket
        self.context = contextvars.copy_context()  # the term's, whichever task's event starts the work
        self.passes: dict[asyncio.Task[None], tuple[Kind, Key]] = {}  # and timers
        self.has_caught_up = self.is_started = False
        self.loop = asyncio.get_running_loop()
        self.api = dataclasses.replace(
            cluster.api, gate=term.fence, after_write=self._after_write, before_write=self._before_write
        )
        # An Event is no pass's work.
        quiet = dataclasses.replace(cluster.api, gate=term.fence, after_write=cluster.cache.record)
        self.events = EventRecorder(quiet, f"standfast.dev/{self.api.field_manager}", identity)
        self._stop = stop
        self._tasks: dict[asyncio.Task[None], None] = {}  # and daemons

    @functools.cached_property
    def users_api(self) -> Api:
        return MarkingApi(**{each.name: getattr(self.api, each.name) for each in dataclasses.fields(Api)})

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_requested

    @property
    def is_taking(self) -> bool:
        return self.is_started and self.term.fence.is_open

    def own(self, task: asyncio.Task[None]) -> None:
        """It is cancelled as soon as the tenure ends."""
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    async def run(
        self,
        caught_up: Callable[[], Awaitable[None]],
        jobs: Sequence[Job] = (),
        *,
        on_start: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts work once `caught_up` returns. Returns after a stop or a loss, once all of it has ended."""
        with self.controllers.serving(self):
            try:
                await first_of(self._start(caught_up, jobs, on_start), self.term.ending())
            except BaseException:
                self._stop.request()
                raise
            finally:
                self.controllers.stop(self)
                passes = {task: f"{kind.name} {key}" for task, (kind, key) in self.passes.items()}
                work = passes | {task: task.get_name() for task in self._tasks}
                self.term.has_stray_work = True  # until the opposite is known
                try:
                    await uninterrupted(self._let_finish(passes))
                finally:  # also when the loop shuts down, and cancels that very step
                    await uninterrupted(self._cancel(work))

    async def _start(
        self, caught_up: Callable[[], Awaitable[None]], jobs: Sequence[Job], on_start: Callable[[], None]
    ) -> None:
        await caught_up()
        self.has_caught_up = True
        await self.controllers.start(self)
        on_start()
        for job in jobs:
            name = getattr(job, "__name__", "task")
            self.own(asyncio.create_task(self._keep_running(job, name), name=f"task {name}"))
        await asyncio.Future()

    async def _let_finish(self, passes: Collection[asyncio.Task[None]]) -> None:
        """Passes may finish within the grace period, unless the lock is lost."""
        for task in self._tasks:
            task.cancel()
        if (passes or self._tasks) and not self.term.lost.is_set():
            if passes:
                log.info("Waiting for %d running pass(es) to finish.", len(passes))
            grace = max(self._stop.cancel_at - self.api.clock.now(), 0.01)
            await first_of(asyncio.wait([*passes, *self._tasks], timeout=grace), self.term.lost.wait())

    async def _cancel(self, work: dict[asyncio.Task[None], str]) -> None:
        def running() -> list[str]:
            return [name for task, name in work.items() if not task.done()]

        for task in work:
            task.cancel()
        if running():
            await self.term.outwait(
                lambda: asyncio.wait(work), lambda: f"work will not end ({', '.join(running())})."
            )
        self.term.has_stray_work = bool(running())

    async def _keep_running(self, job: Job, name: str) -> None:
        """Until it returns. A job that raises is started again."""
        job_log, now, threads, failures = ObjectLog(task=name), self.api.clock.now, Threads(), 0
        arguments = [TaskContext(self, job_log)] if signature_of(job).parameters else []
        current_threads.set(threads)
        while self.term.fence.is_open:
            began = now()
            try:
                await call_in_own_task(job, *arguments)
                return
            except BaseException as error:
                if is_being_cancelled() or not self.term.fence.is_open:
                    return
                failures = 1 if now() - began > _LONGEST_PAUSE else failures + 1
                pause, verdict = backoff(failures, first=0.25, limit=_LONGEST_PAUSE), verdict_on(error)
                job_log.error(
                    "%s. Starting it again in %gs.", verdict.message.rstrip("."), pause, exc_info=verdict.bug
                )
            await asyncio.sleep(pause)
            await threads.ended()

    async def read_live(self, kind: Kind, key: Key) -> bytes | None:
        try:
            live = await self.api.get(kind, key)
        except NotFound:
            return None
        if writes := current_writes.get():
            writes.last_read = ((kind, key), live)
        return live

    def _before_write(
        self, kind: Kind, key: Key, subresource: str, request: Request
    ) -> Callable[[bytes | ApiError], None] | None:
        if not (writes := current_writes.get()):
            return None
        writes.check_pause((kind, key), subresource)
        read, before = writes.last_read, None
        if request.content_type != MERGE_PATCH or not subresource:  # or the request itself tells the paths
            before = self.cluster.cache.peek(kind, key) or (
                read[1] if read and read[0] == (kind, key) else None
            )
        return functools.partial(writes.note_sent, kind, key, subresource, request, before)

    def _after_write(self, written: Written) -> None:
        meta = self.cluster.cache.record(written)
        if writes := current_writes.get():
            writes.wrote(
                (written.kind, meta.key), meta.version, None if written.by_delete else written.answer
            )
