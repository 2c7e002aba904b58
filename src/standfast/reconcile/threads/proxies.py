"""`Context` and `Client` for plain functions. Each member is the async one, called over a bridge."""

import asyncio
import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any, Generic

from standfast.client.typed import Client
from standfast.reconcile.context import Context, State, TaskContext
from standfast.reconcile.declaration import Job
from standfast.reconcile.threads.bridge import Bridge, in_thread
from standfast.support.errors import UsageError


class _Bridged:
    def __init__(self, bridge: Bridge, target: Any) -> None:
        self._bridge = bridge
        self._target = target

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._target, name)
        if not inspect.isfunction(getattr(type(self._target), name, None)):
            return BlockingClient(self._bridge, member) if isinstance(member, Client) else member

        def call(*args: object, **kwargs: object) -> object:
            result = self._bridge.ask(lambda: member(*args, **kwargs))
            if isinstance(result, contextlib.AbstractAsyncContextManager):
                return self._entered(result)
            return self._iterated(result) if isinstance(result, AsyncIterator) else result

        return call

    def _iterated(self, items: Any) -> Generator[object]:
        try:
            while (item := self._bridge.ask(lambda: anext(items, self))) is not self:
                yield item
        finally:
            with contextlib.suppress(UsageError):  # the collector came late, and the loop closes it
                self._bridge.ask(items.aclose, is_clean_up=True)

    @contextlib.contextmanager
    def _entered(self, manager: Any) -> Iterator[object]:
        def leave(*error: object) -> Any:
            return self._bridge.ask(lambda: manager.__aexit__(*error), is_clean_up=True)

        with contextlib.ExitStack() as stack:
            value = self._bridge.ask(manager.__aenter__)
            stack.push(leave)
            yield value


class BlockingClient(_Bridged):
    """`Client`, without `await`."""


class BlockingTaskContext(_Bridged, Generic[State]):
    """`TaskContext`, without `await`. Given to a task that is a plain function."""

    @property
    def should_stop(self) -> bool:
        return self._bridge.stop.is_set() or bool(self._target.should_stop)

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but raises `asyncio.CancelledError` as soon as the thread should stop."""
        if self._bridge.stop.wait(seconds):
            raise asyncio.CancelledError

    def check_fence(self) -> None:
        self._target.check_fence()  # on this thread, so that no time passes after it

    def wake(self, *args: object, **kwargs: object) -> None:
        self._target.wake(*args, **kwargs)  # not over the bridge: a callback may outlive the function

    def blocking(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)


class BlockingContext(BlockingTaskContext[State]):
    """`Context`, without `await`. Given to a handler that is a plain function."""


def as_async(function: Callable[..., Any]) -> Job:
    """A handler or a task as the runtime calls it."""
    if inspect.iscoroutinefunction(function):
        return function

    @functools.wraps(function)
    async def run(*arguments: object) -> None:
        if inspect.iscoroutine(result := await call_plain(function, *arguments)):
            result.close()
            raise UsageError(f"{run.__name__} is a plain function that returns a coroutine. Make it async.")

    return run


async def call_plain(function: Callable[..., object], /, *arguments: object, **keywords: object) -> object:
    """In a thread. A `ctx` arrives as a blocking one, since nothing there would await what it is asked."""
    if not any(isinstance(each, TaskContext) for each in arguments):
        return await in_thread(lambda: function(*arguments, **keywords))
    bridge = Bridge()
    given = [_blocking(bridge, each) if isinstance(each, TaskContext) else each for each in arguments]
    return await bridge.run(lambda: function(*given, **keywords))


def _blocking(bridge: Bridge, ctx: TaskContext) -> _Bridged:
    return (BlockingContext if isinstance(ctx, Context) else BlockingTaskContext)(bridge, ctx)
