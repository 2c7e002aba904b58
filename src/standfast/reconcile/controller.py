"""Gives the objects of one kind their passes and their timers, one at a time for each."""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from standfast.cache.entry import Meta
from standfast.cache.view import Index
from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.leadership.term import Threads, current_threads
from standfast.reconcile.brake import Brake, Change
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.declaration import Declaration, Timer
from standfast.reconcile.long_work.daemons import Daemons
from standfast.reconcile.long_work.timers import Timers
from standfast.reconcile.loop_report import report_loop
from standfast.reconcile.memory import Memory
from standfast.reconcile.outcomes import Verdict
from standfast.reconcile.own_writes import OwnWrites, current_writes
from standfast.reconcile.passes import Pass
from standfast.reconcile.pause import pause_in
from standfast.reconcile.queue import Result, WorkQueue
from standfast.reconcile.sources import sources_for
from standfast.reconcile.user_code import TimeLimit, is_being_cancelled
from standfast.reconcile.visit import Visit
from standfast.reconcile.why.explaining import remember, run_told
from standfast.reconcile.workers import Workers
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


class Controller:
    def __init__(
        self, cluster: Cluster, declared: Declaration, tenure_of: Callable[[Key], Tenure | None]
    ) -> None:
        self.cluster = cluster
        self.declared = declared
        self.tenure_of = tenure_of
        self.metrics = cluster.metrics[declared.kind]
        self.primaries = cluster.primaries[declared.kind]
        self.followers: Index[tuple[Kind, Key]] = Index()
        self.sources = sources_for(cluster, declared, self.followers)
        self.time_limit = TimeLimit(declared.timeout)
        self.daemons = Daemons(self) if declared.daemons else None
        self._timers = Timers(self) if declared.timers else None
        self._queue: WorkQueue[Key] = WorkQueue(declared.resync, cluster.api.random, self.metrics.count_add)
        self._for_passes = Workers(self._queue, declared.workers, self._begin)
        # Workers of their own, so that slow backups hold up no other object's edit.
        self._for_timers = Workers(WorkQueue(math.inf), declared.workers, self._begin)
        self.brake = Brake(declared.kind)
        self._memories: dict[Key, Memory] = {}
        self._running: dict[Key, OwnWrites] = {}
        self._next_turn: dict[Key, Workers] = {}
        self._loop = asyncio.get_running_loop()

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Notes changes from here on. After the block, nothing new starts."""
        self.metrics.depths = lambda: self._queue.depths
        try:
            with contextlib.ExitStack() as feeding:
                for source in self.sources:
                    feeding.enter_context(source.feeding(self._on_change))
                if self.daemons:
                    feeding.enter_context(self.daemons.following())
                yield
        finally:
            self.metrics.depths = lambda: (0, 0)
            self.metrics.paused = set()
            self.stop()

    def start(self, is_new: Callable[[Key], bool]) -> None:
        """Gives those objects a pass. The newest go first: they may have changed while nobody served them."""
        now, new = self._loop.time(), [each for each in self.primaries.items() if is_new(each[0])]
        for key, _ in sorted(new, key=lambda item: -item[1].version):
            self._queue.add_at_start(key, now)
        self._for_passes.start()
        self._for_timers.start()
        if self.daemons:
            for key, _ in new:
                self.daemons.follow(key)

    def stop(self) -> None:
        self._for_passes.stop()
        self._for_timers.stop()

    def forget(self, is_given_up: Callable[[Key], bool]) -> None:
        for key in filter(is_given_up, self._queue):
            self._queue.forget(key)
            self._forget(key)

    def wake(self, key: Key, after: float = 0.0) -> None:
        """A call from outside. An object that does not exist gets its pass when it is made."""
        if self.primaries.covers(key.namespace) and self.primaries.get(key):
            self._queue.add_later(key, self._loop.time() + after, "wake")
            self._for_passes.wake()

    def fire(self, key: Key, uid: str, timer: Timer) -> asyncio.Future[Verdict]:
        assert self._timers
        verdict = self._timers.fire(key, uid, timer)
        self._schedule(self._timers, key)
        return verdict

    def serves(self, raw: bytes, meta: Meta) -> bool:
        """Whether timers and daemons may run for it. What they set up must not outlive it uncleaned."""
        declared = self.declared
        is_guarded = not declared.finalize or self.cluster.finalizer in (meta.finalizers or ())
        return (
            is_guarded
            and not meta.deletion_timestamp
            and pause_in(raw) is None
            and declared.selects(raw, meta.labels)
            and declared.fits_version(raw)
        )

    def coming(self, key: Key) -> Iterator[tuple[str, float, str]]:
        """The reason and the time of its next pass, and of its next timer with that one's name."""
        entry = self.primaries.get(key) if self.primaries.covers(key.namespace) else None
        if entry and key not in self._running and pause_in(entry.raw) is not None:
            yield "paused", -math.inf, ""
        elif due := self._queue.coming(key):
            yield (*due, "")
        if entry and self._timers and (timer := self._timers.next_due(key, entry)):
            is_running = self._for_timers.queue.is_running(key)
            yield "running" if is_running else "timer", self._loop.time() + timer[0], timer[1].name

    def log(self, key: Key) -> ObjectLog:
        return ObjectLog(kind=self.declared.kind.name, **key._asdict())

    def _on_change(self, key: Key, change: Change) -> None:
        if writes := self._running.get(key):
            writes.heard(change)  # it may be the pass's own doing, which only its end can tell
            if change.new and not change.is_to_child and change.target == (self.declared.kind, key):
                writes.pause = pause_in(change.new.raw)
        elif self.tenure_of(key) and (
            change.target == (self.declared.kind, key)
            or (self.primaries.covers(key.namespace) and self.primaries.get(key))
        ):
            self._add(key, change)

    def _add(self, key: Key, change: Change) -> None:
        if change.old and change.new and change.old.version == change.new.version != 0:
            self._memories.pop(key, None)  # after a restore of etcd, a version proves nothing
        now = self._loop.time()
        if (earliest := self.brake.earliest(key, change, now)) > now:
            self._queue.add_later(key, earliest, "slowed")
        else:
            self._queue.add(key, now)
        self._for_passes.wake()

    def _begin(self, workers: Workers, key: Key) -> None:
        if key in self._running:  # with the other workers
            self._next_turn[key] = workers
            return
        tenure = self.tenure_of(key)
        if not (tenure and tenure.is_taking):  # whoever serves it next begins with a pass
            workers.queue.done(key, Result(gone=True), self._loop.time())
            self._forget(key)
            return
        workers.busy += 1
        self.metrics.active = self._for_passes.busy
        writes = self._running[key] = OwnWrites((self.declared.kind, key))
        work = self._give_pass if workers is self._for_passes else self._run_timer
        task = asyncio.Task(work(tenure, key, writes), context=tenure.context.copy())
        tenure.passes[task] = (self.declared.kind, key)
        task.add_done_callback(tenure.passes.pop)

    async def _give_pass(self, tenure: Tenure, key: Key, writes: OwnWrites) -> None:
        one_pass = self._next_pass(tenure, key, writes)
        result = Result(failed=True)  # unless it comes to its end
        self.metrics.begin_work(key, self._queue.waited(key))
        try:
            result = await self._visit(self._for_passes, key, one_pass)
        finally:
            self.metrics.end_work(key)
            self._finish_pass(key, result, has_succeeded=bool(one_pass and one_pass.verdict.ready))

    def _next_pass(self, tenure: Tenure, key: Key, writes: OwnWrites) -> Pass | None:
        entry = self.primaries.get(key)
        if entry is None or not tenure.is_taking:
            return None
        memory = self._memories.pop(key, None)
        writes.saw_primary(entry.version)
        memory = memory if memory and memory.uid == entry.uid else Memory(entry.uid)
        return Pass(self, tenure, entry.raw, memory, writes)

    async def _visit(self, workers: Workers, key: Key, visit: Visit | None) -> Result:
        """Returns once nothing that it has started runs any more. The worker is free before that."""
        threads, result = Threads(), Result()
        current_threads.set(threads)
        try:
            if visit:
                current_writes.set(visit.writes)
                is_pass, began = workers is self._for_passes, self._loop.time()
                reason = self._queue.reason(key) if is_pass else "timer"
                if is_pass:
                    visit.writes.causes = self.brake.begin_pass(key)
                    if loop := self.brake.to_report(key, visit.writes.causes):
                        await report_loop(
                            visit.tenure, self.declared.kind, key, visit.memory.uid, loop, self.log(key)
                        )
                result = await run_told(visit, key, reason)
                remember(visit, key, reason, began, seconds := self._loop.time() - began)
                if is_pass:
                    self._count(visit, key, result, seconds)
        finally:
            workers.busy -= 1
            self.metrics.active = self._for_passes.busy
            workers.wake()
            if visit and visit.overdue_calls:
                await self._outwait(key, visit)
        if threads:
            self.log(key).warning("A thread of the last pass is still running. The next pass waits for it.")
            await threads.ended()
        return result

    def _count(self, one_pass: Visit, key: Key, result: Result, seconds: float) -> None:
        self.metrics.count(one_pass.verdict, result, seconds)
        if one_pass.verdict.is_paused:
            self.metrics.paused.add(key)
        elif self.metrics.paused:
            self.metrics.paused.discard(key)
        if one_pass.memory:
            self._memories[key] = one_pass.memory

    async def _outwait(self, key: Key, visit: Visit) -> None:
        """It no longer takes up a worker, but the object gets no pass beside it, and the term no end."""
        calls = asyncio.gather(*(call for call in visit.overdue_calls if not call.done()))
        if is_being_cancelled():
            calls.cancel()
        elif not calls.done():
            self.log(key).error(
                "The handler runs on, though it was cancelled for taking too long. The next pass waits for "
                "it. Check that it lets asyncio.CancelledError through, which a bare `except` does not, and "
                "that a plain function uses ctx.sleep or ctx.should_stop."
            )
        await calls

    def _finish_pass(self, key: Key, result: Result, *, has_succeeded: bool) -> None:
        writes = self._running.pop(key)
        news = writes.news(has_succeeded=has_succeeded)
        self.brake.end_pass(key, writes.causes, writes.left, news, self._loop.time())
        if (entry := self.primaries.get(key)) is None:
            result, news = Result(gone=True), []
            self._forget(key)
        for change in news:
            self._add(key, change)
        self._queue.done(key, result, self._loop.time())
        self._for_passes.wake()
        # Each change to an object leads here, so nothing else need watch over its timers.
        if entry and (timers := self._timers) and timers.needs_review(key, entry):
            self._schedule(timers, key)
        if self._next_turn and (workers := self._next_turn.pop(key, None)):
            workers.resume(key)

    def _forget(self, key: Key) -> None:
        """It is gone, or no longer ours."""
        self._memories.pop(key, None)
        self.brake.forget(key)
        self.metrics.paused.discard(key)
        self.cluster.history.forget_quiet((self.declared.kind, key))
        self.followers.file(key, ())
        for source in self.sources:
            source.track(key, None)
        if self._timers:
            self._timers.tidy(key, is_gone=True)
            self._for_timers.queue.forget(key)
        if self.daemons:
            self.daemons.forget(key)

    async def _run_timer(self, tenure: Tenure, key: Key, writes: OwnWrites) -> None:
        assert self._timers
        entry, run, result = self.primaries.get(key), None, Result()
        if entry and tenure.is_taking:
            writes.saw_primary(entry.version)
            run = self._timers.next_run(tenure, key, entry, writes)
        try:
            result = await self._visit(self._for_timers, key, run)
        finally:
            del self._running[key]
            for change in writes.news(has_succeeded=False):  # the handler has not seen what a timer applied
                self._on_change(key, change)
            if (after := 0.0 if run and run.has_edited_status else result.after) is not None:
                self.wake(key, after)
            self._for_timers.queue.done(key, Result(gone=True), self._loop.time())
            self._schedule(self._timers, key)
            if workers := self._next_turn.pop(key, None):
                workers.resume(key)

    def _schedule(self, timers: Timers, key: Key) -> None:
        entry, queue = self.primaries.get(key), self._for_timers.queue
        timers.tidy(key, is_gone=entry is None)
        if entry and (due := timers.review(key, entry)):
            queue.add_later(key, self._loop.time() + max(due[0], 0.0))
            self._for_timers.wake()
        else:
            queue.forget(key)
