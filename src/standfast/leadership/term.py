"""One unbroken stretch of leadership, and the threads that it waits for.

Cancelling `asyncio.to_thread` abandons its thread, which works on. So each is counted.
"""

import asyncio
import contextlib
import functools
import logging
import math
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ParamSpec, Self, TypeVar

from standfast.client.http.request import BothGates, ambient_gate
from standfast.leadership.lock import Grant
from standfast.leadership.stop import Stop
from standfast.support.clock import Clock
from standfast.support.waiting import Notifier, first_of, uninterrupted

log = logging.getLogger("standfast.leadership")

P = ParamSpec("P")
T = TypeVar("T")

# Threads start only on demand. With asyncio's own limit, a few stuck ones would hold up all other passes.
_MOST_THREADS = 256
# After a freeze the time to stop has long passed. Work that ends at once need not cost the process.
TIME_TO_CANCEL = 0.5


class Threads:
    """The threads that one piece of work has started. They count for the work around it, too."""

    def __init__(self) -> None:
        self._outer = current_threads.get()
        self._running: set[Future[Any]] = set()

    @functools.cached_property
    def _changed(self) -> Notifier:
        return Notifier()  # most work starts no thread

    def __len__(self) -> int:
        return len(self._running)

    def add(self, call: Future[Any]) -> None:
        loop, changed = asyncio.get_running_loop(), self._changed

        def ended(_: Future[Any]) -> None:
            self._running.discard(call)
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
                loop.call_soon_threadsafe(changed.notify)

        self._running.add(call)
        call.add_done_callback(ended)
        if self._outer is not None:
            self._outer.add(call)

    async def ended(self, timeout: float | None = None) -> bool:
        return await self._changed.until(lambda: not self._running, timeout)


current_threads: ContextVar[Threads | None] = ContextVar("current_threads", default=None)


class TrackingExecutor(ThreadPoolExecutor):
    """Adds each call to `current_threads`."""

    def __init__(self) -> None:
        super().__init__(_MOST_THREADS, thread_name_prefix="standfast-blocking")

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = super().submit(fn, *args, **kwargs)
        if (threads := current_threads.get()) is not None:
            threads.add(call)
        return call


_tracking_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


def track_default_executor() -> None:
    """Replaces this loop's, so that the threads of `asyncio.to_thread` count too."""
    if (loop := asyncio.get_running_loop()) not in _tracking_loops:
        _tracking_loops.add(loop)
        loop.set_default_executor(TrackingExecutor())


class Term:
    """Inside `async with`, the writes of the code and its tasks are fenced, and its threads counted."""

    def __init__(self, grant: Grant, stop: Stop, clock: Clock) -> None:
        self.token = grant.token
        self.fence = grant.fence
        self.free_since = grant.free_since
        self.lost = asyncio.Event()
        self.loss = ""
        self.stop_by = math.inf  # after a loss: from when another could lead
        self.has_begun = False
        self.is_working = True  # from the start, since a blocked loop may enter it only after a loss
        self.has_stray_work = False  # which keeps the lock from being released
        self._stop = stop
        self._clock = clock

    async def __aenter__(self) -> Self:
        self.has_begun, self._threads, outer = True, Threads(), ambient_gate.get()
        self._tokens = (
            ambient_gate.set(BothGates(outer, self.fence) if outer else self.fence),
            current_threads.set(self._threads),
        )
        return self

    async def ending(self) -> None:
        """Returns when the lock is lost, or a stop is requested."""
        await first_of(self.lost.wait(), self._stop.wait())

    async def __aexit__(self, *exception: object) -> None:
        ambient_gate.reset(self._tokens[0])
        current_threads.reset(self._tokens[1])
        if self.fence.is_open:
            self._stop.request()  # nothing else ends a term that is still held
        await uninterrupted(self._finish())

    async def outwait(
        self, ended: Callable[[], Coroutine[Any, Any, object]], what: Callable[[], str]
    ) -> None:
        """Work that has not ended by the stop's deadline is fatal. The election keeps that of a loss."""

        async def is_overdue(stop: Stop) -> None:
            await stop.wait()
            await asyncio.sleep(max(stop.give_up_at - self._clock.now(), 0.01))

        async def give_up() -> None:
            whole = self._stop.whole
            if self._stop is not whole:  # an exit would only take the trouble to the next replica, and back
                await first_of(is_overdue(self._stop), whole.wait())
                if not whole.is_requested:
                    log.error("A bucket cannot move, and none of its objects is served: %s", what())
            await is_overdue(whole)
            self.has_stray_work = True
            whole.fatal(f"Exiting, and leaving the lock to expire: {what()}")

        await first_of(ended(), give_up())

    async def _finish(self) -> None:
        advice = "Give blocking calls a timeout, or raise the grace period."
        await self.outwait(
            self._threads.ended, lambda: f"{len(self._threads)} thread(s) will not end. {advice}"
        )
        self.fence.close()
        self.is_working = self.has_stray_work

    async def settled(self, stop: Stop) -> bool:
        """Whether the outcome of every write is known by that stop's deadline."""
        while not self.fence.is_settled:
            if max(self._clock.now(), self.fence.doubt_until) >= stop.give_up_at:
                return False
            await asyncio.sleep(0.01)
        return True
