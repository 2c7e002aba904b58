"""Waiting on conditions and tasks, also those of another thread."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Notifier:
    """Lets tasks wait for a condition, which is looked at again on each `notify`."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def next(self, timeout: float) -> None:
        """Returns at the next `notify`, or after that long."""
        loop = asyncio.get_running_loop()
        self._waiters[waiter := loop.create_future()] = None
        timer = loop.call_later(
            min(timeout, 3600), lambda: None if waiter.done() else waiter.set_result(None)
        )
        try:
            await waiter
        finally:
            timer.cancel()
            del self._waiters[waiter]

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    waiter = asyncio.get_running_loop().create_future()
                    self._waiters[waiter] = None
                    try:
                        await waiter
                    finally:
                        del self._waiters[waiter]
        return bool(condition())


@contextlib.asynccontextmanager
async def running(work: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Owns a task for the length of a block, then cancels it, awaits it and raises its failure."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Runs all until one ends, then cancels the others."""
    async with contextlib.AsyncExitStack() as stack:
        tasks = [await stack.enter_async_context(running(each)) for each in work]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


@contextlib.asynccontextmanager
async def cancelled_by(event: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Cancels the block when `event` returns, and then goes on after it."""
    interrupt = asyncio.timeout(None)

    async def wait() -> None:
        await event
        interrupt.reschedule(0)

    try:
        async with interrupt, running(wait()):
            yield
    except TimeoutError:
        if not interrupt.expired():
            raise
    finally:
        event.close()  # it never began if the block ended at once


async def uninterrupted(work: Awaitable[T]) -> T:
    """Holds cancellations back until `work`, which must have its own deadline, has ended."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result


class SideLoop:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._run, name=f"standfast-{name}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(timeout=1.0)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Starts `work` over there. Cancelling the result cancels it, without waiting for its end."""
        # An empty context, since the caller's may hold a fence.
        future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        return asyncio.wrap_future(future)

    def call(self, work: Awaitable[T]) -> T:
        """Blocks until `work`, which must have its own deadline, has ended over there."""

        async def run() -> T:
            return await work

        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, run(), self._loop).result()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
