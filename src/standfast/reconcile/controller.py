"""Runs the passes of one kind during one term."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator
from typing import TYPE_CHECKING

from standfast.cache.view import Index
from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.leadership.term import Threads, current_threads
from standfast.reconcile.brake import Brake, Change
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.loop_report import report_loop
from standfast.reconcile.memory import Memory
from standfast.reconcile.own_writes import OwnWrites, current_writes
from standfast.reconcile.passes import Pass
from standfast.reconcile.queue import Result, WorkQueue
from standfast.reconcile.sources import sources_for
from standfast.reconcile.user_code import Call, TimeLimit, is_being_cancelled
from standfast.support import tracing
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


class Controller:
    def __init__(self, tenure: Tenure, declared: Declaration) -> None:
        self.tenure = tenure
        self.declared = declared
        self.followers: Index[tuple[Kind, Key]] = Index()
        self.sources = sources_for(tenure.cluster, declared, self.followers)
        self.time_limit = TimeLimit(declared.timeout)
        self.passes: dict[
            asyncio.Task[None], Key
        ] = {}  # the tenure awaits or cancels what is left at the end
        self._metrics = tenure.cluster.metrics[declared.kind]
        self._primaries = tenure.cluster.primaries[declared.kind]
        self._queue: WorkQueue[Key] = WorkQueue(declared.resync, tenure.api.random, self._metrics.count_add)
        self._brake = Brake(declared.kind)
        self._memories: dict[Key, Memory] = {}
        self._running: dict[Key, OwnWrites] = {}
        self._busy = 0
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # the term's, whichever task's event starts a pass
        self._is_taking = False
        self._dispatch_soon: asyncio.Handle | None = None
        self._dispatch_later: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Notes changes from here on. After the block, no new pass starts."""
        self._metrics.depths = lambda: self._queue.depths
        try:
            with contextlib.ExitStack() as feeding:
                for source in self.sources:
                    feeding.enter_context(source.feeding(self._on_change))
                yield
        finally:
            self._is_taking = False
            self._metrics.depths = lambda: (0, 0)
            if self._dispatch_later:
                self._dispatch_later.cancel()

    def start(self) -> None:
        """Gives every object a pass. The newest go first: they may have changed while nobody led."""
        now = self._loop.time()
        for key, _ in sorted(self._primaries.items(), key=lambda item: -item[1].version):
            self._queue.add_at_start(key, now)
        self._is_taking = True
        self._wake()

    def _on_change(self, key: Key, change: Change) -> None:
        if writes := self._running.get(key):
            writes.heard(change)  # it may be the pass's own doing, which only its end can tell
        elif change.target == (self.declared.kind, key) or (
            self._primaries.covers(key.namespace) and self._primaries.get(key)
        ):
            self._add(key, change)

    def _add(self, key: Key, change: Change) -> None:
        if change.old and change.new and change.old.version == change.new.version != 0:
            self._memories.pop(key, None)  # after a restore of etcd, a version proves nothing
        now = self._loop.time()
        if (earliest := self._brake.earliest(key, change, now)) > now:
            self._queue.add_later(key, earliest)
        else:
            self._queue.add(key, now)
        self._wake()

    def _wake(self) -> None:
        if self._is_taking and self._dispatch_soon is None:
            self._dispatch_soon = self._loop.call_soon(self._dispatch, context=self._context)

    def _dispatch(self) -> None:
        self._dispatch_soon = None
        if not (self._is_taking and self.tenure.term.fence.is_open):
            return
        now = self._loop.time()
        while self._busy < self.declared.workers:
            key = self._queue.take(now)
            if key is None:
                self._wake_at(self._queue.next_due())
                return
            self._busy += 1
            self._metrics.active = self._busy
            writes = self._running[key] = OwnWrites((self.declared.kind, key))
            task = asyncio.Task(self._work_on(key, writes))
            self.passes[task] = key
            task.add_done_callback(self.passes.pop)

    def _wake_at(self, due: float | None) -> None:
        if self._dispatch_later:
            self._dispatch_later.cancel()
        if due is not None:
            # uvloop's clock ticks in milliseconds, so an exact timer could fire early and spin.
            self._dispatch_later = self._loop.call_at(due + 0.001, self._wake)

    async def _work_on(self, key: Key, writes: OwnWrites) -> None:
        threads, one_pass, result = Threads(), self._next_pass(key, writes), Result()
        current_threads.set(threads)
        current_writes.set(writes)
        self._metrics.begin_work(key, self._queue.waited(key))
        try:
            try:
                if one_pass:
                    result = Result(failed=True)  # unless it comes to its end
                    result = await self._run(one_pass, key, writes)
            finally:
                self._busy -= 1
                self._metrics.active = self._busy
                self._wake()
                if one_pass and (call := one_pass.overdue_call) and not call.done():
                    await self._outwait(key, call)
            if threads:
                self._log(key).warning(
                    "A thread of the last pass is still running. The next pass waits for it."
                )
                await threads.ended()
        finally:
            self._metrics.end_work(key)
            self._finish(key, result, has_succeeded=bool(one_pass and one_pass.verdict.ready))

    def _next_pass(self, key: Key, writes: OwnWrites) -> Pass | None:
        entry = self._primaries.get(key)
        if entry is None or not self._is_taking or not self.tenure.term.fence.is_open:
            return None
        memory = self._memories.pop(key, None)
        writes.saw_primary(entry.version)
        return Pass(
            self, entry.raw, memory if memory and memory.uid == entry.uid else Memory(entry.uid), writes
        )

    async def _run(self, one_pass: Pass, key: Key, writes: OwnWrites) -> Result:
        began, writes.causes = self._loop.time(), self._brake.begin_pass(key)
        if loop := self._brake.to_report(key, writes.causes):
            await report_loop(self.tenure, self.declared.kind, key, one_pass.memory.uid, loop, self._log(key))
        result = await (self._traced(one_pass, key) if tracing.is_on() else one_pass.run())
        self._metrics.count(one_pass.verdict, result, self._loop.time() - began)
        if one_pass.memory:
            self._memories[key] = one_pass.memory
        return result

    async def _outwait(self, key: Key, call: Call) -> None:
        """It no longer takes up a worker, but the object gets no pass beside it, and the term no end."""
        if is_being_cancelled():
            call.cancel()
        else:
            self._log(key).error(
                "The handler runs on, though it was cancelled for taking too long. The next pass waits for "
                "it. Check that it lets asyncio.CancelledError through, which a bare `except` does not."
            )
        await call

    async def _traced(self, one_pass: Pass, key: Key) -> Result:
        kind = self.declared.kind.name
        about = {"standfast.kind": kind, "k8s.namespace.name": key.namespace, "standfast.name": key.name}
        with tracing.span(f"reconcile {kind}", about, starts_trace=True):
            result = await one_pass.run()
            verdict = one_pass.verdict
            was_fenced = result.failed and verdict.ready
            reason = "LeadershipLost" if was_fenced else verdict.reason
            tracing.annotate({"standfast.reason": reason})
            if result.failed or verdict.is_stalled:
                tracing.fail(reason, verdict.message, verdict.bug)
        return result

    def _finish(self, key: Key, result: Result, *, has_succeeded: bool) -> None:
        writes = self._running.pop(key)
        news = writes.news(has_succeeded=has_succeeded)
        self._brake.end_pass(key, writes.causes, writes.left, news, self._loop.time())
        if self._primaries.get(key) is None:
            result, news = Result(gone=True), []
            self._memories.pop(key, None)
            self._brake.forget(key)
            self.followers.file(key, ())
            for source in self.sources:
                source.track(key, None)
        for change in news:
            self._add(key, change)
        self._queue.done(key, result, self._loop.time())
        self._wake()

    def _log(self, key: Key) -> ObjectLog:
        return ObjectLog(kind=self.declared.kind.name, **key._asdict())
