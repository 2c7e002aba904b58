"""Knowing when threads have ended. Cancelling `asyncio.to_thread` abandons its thread, which works on."""

import asyncio
import contextlib
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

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
