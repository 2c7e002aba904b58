"""Runs the passes of one kind during one term."""

import asyncio
import contextlib
import contextvars
from collections.abc import Iterator

from standfast.cache.entry import Entry
from standfast.client.address import Key
from standfast.leadership.threads import Threads, current_threads
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.memory import Memory
from standfast.reconcile.metrics import ControllerMetrics
from standfast.reconcile.object_log import ObjectLog
from standfast.reconcile.passes import Pass
from standfast.reconcile.queue import Result, WorkQueue
from standfast.reconcile.runtime import Runtime
from standfast.reconcile.triggers import Revision, Triggers
from standfast.reconcile.user_code import TimeLimit
from standfast.support import tracing


class Controller:
    def __init__(self, runtime: Runtime, declared: Declaration, metrics: ControllerMetrics) -> None:
        self.passes: set[asyncio.Task[None]] = set()  # the caller awaits or cancels what is left at the end
        self._runtime = runtime
        self._declared = declared
        self._metrics = metrics
        self._primaries = runtime.primaries[declared.kind]
        self._queue: WorkQueue[Key] = WorkQueue(declared.resync, on_add=metrics.count_add)
        self._triggers = Triggers(runtime, declared, self._trigger)
        self._memories: dict[Key, Memory] = {}
        self._heard: dict[Key, set[Revision]] = {}  # of its children, while an object has a pass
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
        # During a pass it may be our own status write, which only the end of the pass can tell.
        if not self._queue.is_running(key):
            self._queue.add(key, self._loop.time())
            self._wake()

    def _trigger(self, key: Key, cause: Revision | None = None) -> None:
        if cause and (heard := self._heard.get(key)) is not None:
            heard.add(cause)  # it may be the pass's own doing, which only its end can tell
        elif self._primaries.covers(key.namespace) and self._primaries.get(key):
            self._queue.add(key, self._loop.time())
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
        result, seen = Result(failed=True), None
        self._metrics.begin_work(key, self._queue.waited(key))
        try:
            try:
                result, seen = await self._run_pass(key)
            finally:
                self._busy -= 1
                self._metrics.active = self._busy
                self._wake()
            if threads:
                log = ObjectLog(kind=self._declared.kind.name, **key._asdict())
                log.warning("A thread of the last pass is still running. The next pass waits for it.")
                await threads.ended()
        finally:
            self._metrics.end_work(key)
            self._finish(key, result, seen)

    async def _run_pass(self, key: Key) -> tuple[Result, set[int] | None]:
        """The result, and the versions of the object that need no further pass."""
        entry = self._primaries.get(key)
        if entry is None or not self._is_taking or not self._runtime.term.fence.is_open:
            return Result(), None
        memory = self._memories.pop(key, None) or Memory()
        began = self._loop.time()
        one_pass = Pass(self._runtime, self._declared, self._triggers, self._time_limit, entry.raw, memory)
        heard = self._heard[key] = set()
        try:
            result = await (self._traced(one_pass, key) if tracing.is_on() else one_pass.run())
        finally:
            del self._heard[key]
        if heard and not heard <= one_pass.children_seen:
            self._trigger(key)
        self._metrics.count(one_pass.verdict, result, self._loop.time() - began)
        if memory:
            self._memories[key] = memory
        return result, one_pass.primary.known_versions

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

    def _finish(self, key: Key, result: Result, seen: set[int] | None) -> None:
        entry = self._primaries.get(key)
        if entry is None:
            result = Result(gone=True)
            self._memories.pop(key, None)
            self._triggers.forget(key)
        elif seen is not None and entry.version not in seen:
            self._queue.add(key, self._loop.time())
        self._queue.done(key, result, self._loop.time())
        self._wake()
