"""Calling handlers and tasks, and telling their failures from a cancellation of ours."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from standfast.support.errors import describe

T = TypeVar("T")
Call = asyncio.Task[BaseException | None]

_TIME_TO_CLEAN_UP = 1.0

_is_user_code: ContextVar[bool] = ContextVar("is_user_code", default=False)


class Overdue(Exception):
    """A call was cancelled for taking too long."""

    def __init__(self, call: Call) -> None:
        self.call = call  # which may still be running


class TaskExited(Exception):
    """Stands in for a SystemExit or a KeyboardInterrupt, which would end the event loop if it left a task."""


class TimeLimit:
    """One timer for all calls that have the same limit, as they run out in the order in which they began."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._due: dict[asyncio.Future[bool], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def is_kept(self, verdict: asyncio.Future[bool]) -> bool:
        """Sets `verdict` to False when the time is up, unless it has been set by then."""
        self._due[verdict] = due = self._loop.time() + self._seconds
        self._timer = self._timer or self._loop.call_at(due, self._expire)
        try:
            return await verdict
        finally:
            del self._due[verdict]

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer = None
        for verdict, due in self._due.items():
            if due > self._loop.time() + 0.001:  # uvloop's clock ticks in milliseconds
                self._timer = self._loop.call_at(due, self._expire)
                return
            if not verdict.done():
                verdict.set_result(False)


async def call_in_own_task(
    function: Callable[..., Awaitable[object]],
    *arguments: object,
    limit: TimeLimit | None = None,
    more_time: Callable[[], float] = float,
) -> None:
    """Awaits the call in a task of its own, so that it can neither fake nor swallow a cancellation.

    Before Python 3.13, a TaskGroup whose child fails leaves the task around it marked as cancelled.
    """
    ended: asyncio.Future[bool] = asyncio.Future()
    call = asyncio.Task(_failure_of(function, arguments, ended))
    try:
        if limit and not await limit.is_kept(ended):
            while not call.done() and (seconds := more_time()) > 0:
                await asyncio.wait([call], timeout=seconds)
            if call.cancel():
                await asyncio.wait([call], timeout=_TIME_TO_CLEAN_UP)
                raise Overdue(call)
    except asyncio.CancelledError:
        call.cancel()
    try:
        error = await call
    except asyncio.CancelledError as cancelled:  # before it had begun
        error = cancelled
    if is_being_cancelled():
        raise asyncio.CancelledError from error
    if error is not None:
        raise error


@contextlib.contextmanager
def containing_exits() -> Iterator[None]:
    """Within it, `sys.exit()` in a task that user code starts on this loop fails only that task."""
    loop = asyncio.get_running_loop()
    factory = found if isinstance(found := loop.get_task_factory(), _TaskFactory) else _TaskFactory(found)
    loop.set_task_factory(factory)
    factory.users += 1
    try:
        yield
    finally:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.previous)


class _TaskFactory:
    def __init__(self, previous: Callable[..., asyncio.Future[Any]] | None) -> None:
        self.previous = previous
        self.users = 0
        self._make = previous or (lambda loop, work, **options: asyncio.Task(work, loop=loop, **options))

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Future[Any]:
        if not (_is_user_code.get() and asyncio.iscoroutine(work)):
            return self._make(loop, work, **options)
        task = self._make(loop, _contained(work), **options)
        task.add_done_callback(lambda _: work.close())  # it never began if the task was cancelled at once
        return task


async def _contained(work: Coroutine[Any, Any, T]) -> T:
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise TaskExited(describe(error)) from error


async def _failure_of(
    function: Callable[..., Awaitable[object]], arguments: tuple[object, ...], ended: asyncio.Future[bool]
) -> BaseException | None:
    _is_user_code.set(True)
    try:
        await function(*arguments)
    except BaseException as error:  # a SystemExit that left a task would end the loop
        return error
    finally:
        if not ended.done():
            ended.set_result(True)
    return None


def is_being_cancelled() -> bool:
    """A CancelledError is a plain failure where user code merely awaited something that was cancelled."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
