"""Runs a plain function in a thread, and does on the event loop whatever that thread asks for.

To the runtime it is one more coroutine. Cancelling it tells the thread to stop, and waits for that.
"""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from standfast.leadership.term import current_threads
from standfast.support.errors import UsageError
from standfast.support.waiting import uninterrupted

T = TypeVar("T")

current_stop: ContextVar[threading.Event | None] = ContextVar("current_stop", default=None)
"""In a thread: it is set once nobody wants that thread's result any more."""


_Inbox = queue.SimpleQueue[Callable[[], None] | Future[Any]]
"""Of a thread that has asked for something: errands for it to run, and then the answer."""

_being_served: ContextVar[tuple["Bridge", _Inbox] | None] = ContextVar("being_served", default=None)


class _Call(NamedTuple):
    """The function, or one of its steps."""

    stop: threading.Event
    context: contextvars.Context


class Bridge:
    """Each ask has a task of its own, so one thread that waits holds up no other."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._main = _Call(threading.Event(), contextvars.copy_context())
        self._main_thread = 0
        self._innermost: dict[int, _Call] = {}  # by thread
        self._serving: dict[asyncio.Task[None], _Call | None] = {}  # None for a clean-up
        self._is_over = False

    @property
    def stop(self) -> threading.Event:
        """That of the calling thread. One that the function has started itself shares the function's."""
        return current_stop.get() or self._main.stop

    def ask(self, work: Callable[[], object], *, is_clean_up: bool = False) -> Any:
        """From a thread: calls `work` on the loop, and awaits its result if that can be awaited."""
        if (thread := threading.get_ident()) == self._loop_thread:
            raise UsageError("An async function cannot use the `ctx` of a plain one. Make both plain.")
        if self._is_over:
            raise UsageError("This `ctx` was used after the function that it was given to had ended.")
        call = self._innermost.get(thread) or self._innermost.get(self._main_thread, self._main)
        inbox = _Inbox()
        self._loop.call_soon_threadsafe(
            self._serve, work, None if is_clean_up else call, inbox, context=call.context.copy()
        )
        while not isinstance(message := inbox.get(), Future):
            message()
        return message.result()

    async def run(self, function: Callable[[], T]) -> T:
        try:
            return await self._run(function, self._main, _start_thread)
        finally:
            self._is_over = True
            if left := [task for task in self._serving if task.cancel()]:  # of threads that it left behind
                await uninterrupted(asyncio.wait(left))

    async def _run(
        self, function: Callable[[], T], call: _Call, start: Callable[[Callable[[], None]], object]
    ) -> T:
        outcome: Future[T] = Future()
        context, ended = call.context.copy(), asyncio.Event()
        context.run(current_stop.set, call.stop)

        def as_innermost() -> T:
            thread = threading.get_ident()
            self._main_thread = self._main_thread or thread
            outer, self._innermost[thread] = self._innermost.get(thread), call
            try:
                return context.run(function)
            finally:
                if outer:
                    self._innermost[thread] = outer
                else:
                    del self._innermost[thread]

        def errand() -> None:
            _settle(outcome, as_innermost)
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
                self._loop.call_soon_threadsafe(ended.set)

        if (threads := current_threads.get()) is not None:
            threads.add(outcome)
        try:
            start(errand)
        except RuntimeError:  # the system has no thread to spare
            outcome.cancel()
            raise
        while not ended.is_set():
            try:
                await ended.wait()
            except asyncio.CancelledError:
                call.stop.set()
                for task, asker in self._serving.items():
                    if asker is call or (asker and call is self._main):
                        task.cancel()
        if call.stop.is_set():  # it may have returned early, so its result must not count
            raise asyncio.CancelledError from outcome.exception()
        return outcome.result()

    def _serve(self, work: Callable[[], object], call: _Call | None, inbox: _Inbox) -> None:
        answer: Future[Any] = Future()
        _settle(answer, work)
        if answer.exception() is not None or not inspect.isawaitable(awaitable := answer.result()):
            inbox.put(answer)
            return
        answer = _failed(asyncio.CancelledError())

        async def wait() -> None:
            nonlocal answer
            try:
                result, answer = await awaitable, Future()
                answer.set_result(result)
            except BaseException as error:  # a SystemExit that left a task would end the loop
                answer = _failed(error)

        def reply(task: asyncio.Task[None]) -> None:
            del self._serving[task]
            if task.cancelled() and inspect.iscoroutine(awaitable):
                awaitable.close()  # it never began
            inbox.put(answer)

        _being_served.set((self, inbox))
        self._serving[task := asyncio.Task(wait())] = call
        task.add_done_callback(reply)
        if self._is_over or (call and (call.stop.is_set() or self._main.stop.is_set())):
            task.cancel()


async def in_thread(function: Callable[[], T]) -> T:
    """If a thread has asked for what calls this, that thread runs it, since it may hold a connection."""
    if served := _being_served.get():
        bridge, inbox = served
        return await bridge._run(function, _Call(threading.Event(), contextvars.copy_context()), inbox.put)
    return await Bridge().run(function)


def in_untracked_thread(function: Callable[[], T]) -> Future[T]:
    """For a call that changes nothing, so that no stop need wait for it."""
    outcome: Future[T] = Future()
    _start_thread(lambda: _settle(outcome, function))
    return outcome


def _settle(outcome: Future[T], function: Callable[[], T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)


def _start_thread(errand: Callable[[], None]) -> None:
    # Not from a pool, which a few hundred daemons would use up.
    threading.Thread(target=errand, name="standfast-handler", daemon=True).start()


def _failed(error: BaseException) -> Future[Any]:
    failure: Future[Any] = Future()
    failure.set_exception(error)
    return failure
