"""One unbroken stretch of leadership, as the leader's own event loop sees it."""

import asyncio
import contextlib
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from standfast.client.http.request import BothGates, ambient_gate
from standfast.leadership.lock import Grant
from standfast.support import clock
from standfast.support.process import exit_now
from standfast.support.waiting import Pulse

P = ParamSpec("P")
T = TypeVar("T")

# Threads start only on demand. With asyncio's own limit, a few stuck ones would hold up all other passes.
_MOST_THREADS = 256


class Threads:
    """The threads that one piece of work has started. They count for the work around it, too."""

    def __init__(self) -> None:
        self._outer = current_threads.get()
        self._running: set[Future[Any]] = set()
        self._changed = Pulse()

    def __len__(self) -> int:
        return len(self._running)

    def add(self, call: Future[Any]) -> None:
        loop = asyncio.get_running_loop()

        def ended(_: Future[Any]) -> None:
            self._running.discard(call)
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
                loop.call_soon_threadsafe(self._changed.notify)

        self._running.add(call)
        call.add_done_callback(ended)
        if self._outer is not None:
            self._outer.add(call)

    async def ended(self, timeout: float | None = None) -> bool:
        return await self._changed.until(lambda: not self._running, timeout)


current_threads: ContextVar[Threads | None] = ContextVar("current_threads", default=None)


class _TrackingExecutor(ThreadPoolExecutor):
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = super().submit(fn, *args, **kwargs)
        if (threads := current_threads.get()) is not None:
            threads.add(call)
        return call


_tracking_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


def track_threads() -> None:
    """From now on, calls in this loop's default executor are added to `current_threads`."""
    loop = asyncio.get_running_loop()
    if loop not in _tracking_loops:
        _tracking_loops.add(loop)
        loop.set_default_executor(_TrackingExecutor(_MOST_THREADS, thread_name_prefix="standfast-blocking"))


class Term:
    def __init__(self, grant: Grant) -> None:
        self.token = grant.token
        self.fence = grant.fence
        self.threads = Threads()
        self.lost = asyncio.Event()
        self.loss = ""
        self.stop_by = math.inf  # after a loss: from when another could lead
        self.work_ended = threading.Event()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Fences the writes, and counts the threads, of the code inside and of the tasks that it starts."""
        outer = ambient_gate.get()
        gate = ambient_gate.set(BothGates(outer, self.fence) if outer else self.fence)
        threads = current_threads.set(self.threads)
        try:
            yield
        finally:
            current_threads.reset(threads)
            ambient_gate.reset(gate)

    async def finish(self, deadline: float) -> None:
        """Waits for the term's threads, and closes its fence. Exits if they outlast `deadline`."""
        if not await self.threads.ended(deadline - clock.now()):
            exit_now(
                f"Exiting, and leaving the lock to expire: {len(self.threads)} thread(s) will not end. "
                "Give blocking calls a timeout, or raise the grace period."
            )
        self.fence.close()
        self.work_ended.set()

    async def settled(self, deadline: float) -> bool:
        """Whether the outcome of every write is known by `deadline`."""
        while not self.fence.is_settled:
            if max(clock.now(), self.fence.doubt_until) >= deadline:
                return False
            await asyncio.sleep(0.01)
        return True
