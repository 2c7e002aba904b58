"""Calling handlers and tasks, and telling their failures from a cancellation of ours."""

import asyncio
from collections.abc import Awaitable, Callable


class Overdue(Exception):
    """A call was cancelled for taking too long."""


class TimeLimit:
    """One timer for all calls that have the same limit, as they run out in the order in which they began."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._due: dict[asyncio.Task[BaseException | None], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, task: asyncio.Task[BaseException | None]) -> None:
        self._due[task] = due = self._loop.time() + self._seconds
        self._timer = self._timer or self._loop.call_at(due, self._expire)

    def end(self, task: asyncio.Task[BaseException | None]) -> bool:
        """Whether it was in time."""
        return self._due.pop(task, None) is not None

    def _expire(self) -> None:
        self._timer = None
        for task, due in list(self._due.items()):
            if due > self._loop.time() + 0.001:  # uvloop's clock ticks in milliseconds
                self._timer = self._loop.call_at(due, self._expire)
                return
            if task.cancel():
                del self._due[task]


async def call_apart(
    function: Callable[..., Awaitable[object]], *arguments: object, limit: TimeLimit | None = None
) -> None:
    """Awaits the call in a task of its own, so that it can neither fake nor swallow a cancellation.

    Before Python 3.13, a TaskGroup whose child fails leaves the task around it marked as cancelled.
    """
    task = asyncio.create_task(_failure_of(function, arguments))
    if limit:
        limit.begin(task)
    try:
        error = await task
    except asyncio.CancelledError as cancelled:  # before it had begun
        error = cancelled
    was_in_time = limit is None or limit.end(task)
    if is_being_cancelled():
        raise asyncio.CancelledError from error
    if not was_in_time:
        raise Overdue
    if error is not None:
        raise error


async def _failure_of(
    function: Callable[..., Awaitable[object]], arguments: tuple[object, ...]
) -> BaseException | None:
    try:
        await function(*arguments)
    except BaseException as error:  # a SystemExit that left a task would end the loop
        return error
    return None


def is_being_cancelled() -> bool:
    """A CancelledError is a plain failure where user code merely awaited something that was cancelled."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
