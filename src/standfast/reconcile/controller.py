"""Runs the passes of one kind during one term."""

import asyncio
import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

from standfast.cache.entry import Entry
from standfast.client.address import Key
from standfast.client.api import Written
from standfast.leadership.term import Threads, current_threads
from standfast.reconcile.brake import Brake, Change, Target
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.loop_report import report_loop
from standfast.reconcile.memory import Memory
from standfast.reconcile.metrics import ControllerMetrics
from standfast.reconcile.own_writes import OwnWrites, note_write
from standfast.reconcile.passes import Pass
from standfast.reconcile.queue import Result, WorkQueue
from standfast.reconcile.sources import Revision, Triggers
from standfast.reconcile.tenure import Runtime
from standfast.reconcile.user_code import Call, TimeLimit, contain_exits, is_being_cancelled
from standfast.support import tracing
from standfast.support.logs import ObjectLog


@dataclasses.dataclass(slots=True)
class _Work:
    """On one object. Changes that come meanwhile may be the pass's own doing, which only its end can tell."""

    began_with: Entry | None
    changes: dict[Target, Change] = dataclasses.field(default_factory=dict)
    revisions: set[Revision | None] = dataclasses.field(
        default_factory=set
    )  # None: no apply made that change
    result: Result = Result(failed=True)  # noqa: RUF009
    done: Pass | None = None


class Controller:
    def __init__(self, runtime: Runtime, declared: Declaration, metrics: ControllerMetrics) -> None:
        self.passes: set[asyncio.Task[None]] = set()  # the caller awaits or cancels what is left at the end
        record = runtime.api.after_write

        def after_write(written: Written) -> None:
            note_write(written)
            if record:
                record(written)

        contain_exits()
        self._runtime = dataclasses.replace(
            runtime, api=dataclasses.replace(runtime.api, after_write=after_write)
        )
        self._declared = declared
        self._metrics = metrics
        self._primaries = runtime.primaries[declared.kind]
        self._queue: WorkQueue[Key] = WorkQueue(declared.resync, on_add=metrics.count_add)
        self._triggers = Triggers(runtime, declared, self._trigger)
        self._memories: dict[Key, Memory] = {}
        self._work: dict[Key, _Work] = {}
        self._brake = Brake(declared.kind, runtime.api.field_manager)
        self._time_limit = TimeLimit(declared.timeout)
        self._busy = 0
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()  # the term's, whichever task's event starts a pass
        self._is_taking = False
        self._dispatch_soon: asyncio.Handle | None = None
        self._dispatch_later: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Notes changes from here on. After the block, no new pass starts."""
        self._primaries.subscribe(self._primary_changed)
        self._metrics.depths = lambda: self._queue.depths
        try:
            with self._triggers.listening():
                yield
        finally:
            self._is_taking = False
            self._primaries.unsubscribe(self._primary_changed)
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

    def _primary_changed(self, key: Key, old: Entry | None, new: Entry | None) -> None:
        if not self._queue.is_running(key):  # else the end of the pass looks
            self._add(key, Change((self._declared.kind, key), old, new))

    def _trigger(self, key: Key, change: Change, is_child: bool) -> None:
        if work := self._work.get(key):
            change.add_to(work.changes)
            work.revisions.add((change.target[0], change.new.version) if is_child and change.new else None)
        elif self._primaries.covers(key.namespace) and self._primaries.get(key):
            self._add(key, change)

    def _add(self, key: Key, change: Change) -> None:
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
        if not (self._is_taking and self._runtime.term.fence.is_open):
            return
        now = self._loop.time()
        while self._busy < self._declared.workers:
            key = self._queue.take(now)
            if key is None:
                self._wake_at(self._queue.next_due())
                return
            self._busy += 1
            self._metrics.active = self._busy
            task = self._loop.create_task(self._work_on(key), name=f"{self._declared.kind.name} {key}")
            self.passes.add(task)
            task.add_done_callback(self.passes.discard)

    def _wake_at(self, due: float | None) -> None:
        if self._dispatch_later:
            self._dispatch_later.cancel()
        if due is not None:
            # uvloop's clock ticks in milliseconds, so an exact timer could fire early and spin.
            self._dispatch_later = self._loop.call_at(due + 0.001, self._wake)

    async def _work_on(self, key: Key) -> None:
        threads = Threads()
        current_threads.set(threads)
        work = self._work[key] = _Work(self._primaries.get(key))
        self._metrics.begin_work(key, self._queue.waited(key))
        try:
            try:
                await self._run_pass(key, work)
            finally:
                self._busy -= 1
                self._metrics.active = self._busy
                self._wake()
                if work.done and (call := work.done.overdue_call) and not call.done():
                    await self._outwait(key, call)
            if threads:
                self._log(key).warning(
                    "A thread of the last pass is still running. The next pass waits for it."
                )
                await threads.ended()
        finally:
            self._metrics.end_work(key)
            self._finish(key, self._work.pop(key))

    async def _run_pass(self, key: Key, work: _Work) -> None:
        entry = work.began_with
        if entry is None or not self._is_taking or not self._runtime.term.fence.is_open:
            work.result = Result()
            return
        memory = self._memories.pop(key, None)
        if memory is None or memory.uid != entry.uid:
            memory = Memory(entry.uid)
        began = self._loop.time()
        causes = self._brake.begin_pass(key)
        for loop in self._brake.unreported(key) if causes else ():
            await report_loop(self._runtime, self._declared.kind, key, entry.uid, loop, self._log(key))
        writes = OwnWrites((self._declared.kind, key), causes)
        one_pass = work.done = Pass(
            self._runtime, self._declared, self._triggers, self._time_limit, entry.raw, memory, writes
        )
        work.result = await (self._traced(one_pass, key) if tracing.is_on() else one_pass.run())
        self._brake.end_pass(key, causes, writes.left, now := self._loop.time())
        self._metrics.count(one_pass.verdict, work.result, now - began)
        if memory:
            self._memories[key] = memory

    async def _outwait(self, key: Key, call: Call) -> None:
        """It no longer takes up a worker, but the object gets no pass beside it, and the term no end."""
        if is_being_cancelled():
            call.cancel()
        else:
            self._log(key).error(
                "The handler runs on, though it was cancelled for taking too long. The next pass waits for "
                "it. Let asyncio.CancelledError through: `except Exception` does, a bare `except` does not."
            )
        await call

    async def _traced(self, one_pass: Pass, key: Key) -> Result:
        kind = self._declared.kind.name
        about = {"standfast.kind": kind, "k8s.namespace.name": key.namespace, "standfast.name": key.name}
        with tracing.span(f"reconcile {kind}", about, starts_trace=True):
            result = await one_pass.run()
            verdict = one_pass.verdict
            was_fenced = result.failed and verdict.ready
            reason = "LeadershipLost" if was_fenced else verdict.reason
            tracing.annotate({"standfast.reason": reason})
            if result.failed or verdict.is_stall:
                tracing.fail(reason, verdict.message, verdict.bug)
        return result

    def _finish(self, key: Key, work: _Work) -> None:
        entry, done = self._primaries.get(key), work.done
        if entry is None:
            work.result = Result(gone=True)
            self._memories.pop(key, None)
            self._triggers.forget(key)
            self._brake.forget(key)
        else:
            if done and entry.version not in done.primary.known_versions:
                self._add(key, Change((self._declared.kind, key), work.began_with, entry))
            if work.revisions and not (done and work.revisions <= done.children_seen):
                for change in work.changes.values():
                    self._add(key, change)
        self._queue.done(key, work.result, self._loop.time())
        self._wake()

    def _log(self, key: Key) -> ObjectLog:
        return ObjectLog(kind=self._declared.kind.name, **key._asdict())
