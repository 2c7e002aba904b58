"""Calling handlers and tasks, and telling their failures from a cancellation of ours."""

import asyncio
from collections.abc import Awaitable, Callable


async def call_apart(function: Callable[..., Awaitable[object]], *arguments: object) -> None:
    """Awaits the call in a task of its own, so that it can neither fake nor swallow a cancellation.

    Before Python 3.13, a TaskGroup whose child fails leaves the task around it marked as cancelled.
    """

    async def failure() -> BaseException | None:
        try:
            await function(*arguments)
        except BaseException as error:  # a SystemExit that left a task would end the loop
            return error
        return None

    error = await asyncio.create_task(failure())
    if is_being_cancelled():
        raise asyncio.CancelledError from error
    if error is not None:
        raise error


def is_being_cancelled() -> bool:
    """A CancelledError is a plain failure where user code merely awaited something that was cancelled."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
