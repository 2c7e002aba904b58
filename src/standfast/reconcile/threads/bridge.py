"""Runs a plain function in a thread, and does on the event loop whatever that thread asks for.

To the runtime it is one more coroutine. Cancelling it tells the thread to stop, and waits for that.
"""

import asyncio
import collections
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
from standfast.support.waiting import Notifier

T = TypeVar("T")

current_stop: ContextVar[threading.Event | None] = ContextVar("current_stop", default=None)
"""In a thread: it is set once nobody wants that thread's result any more."""


class _Ask(NamedTuple):
    work: Callable[[], object]
    stop: threading.Event | None  # once that is set, nothing is awaited for it
    inbox: "queue.SimpleQueue[Callable[[], None] | Future[Any]]"  # errands for its thread, then the answer


_being_served: ContextVar[tuple["Bridge", _Ask] | None] = ContextVar("being_served", default=None)


class Bridge:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._stop = threading.Event()
        self._asks: collections.deque[_Ask] = collections.deque()
        self._changed = Notifier()
        self._lock = threading.Lock()
        self._is_over = False

    @property
    def stop(self) -> threading.Event:
        """That of the calling thread. One that the function has started itself shares the function's."""
        return current_stop.get() or self._stop

    def ask(self, work: Callable[[], object], *, is_clean_up: bool = False) -> Any:
        """From a thread: calls `work` on the loop, and awaits its result if that can be awaited."""
        if threading.get_ident() == self._loop_thread:
            raise UsageError("An async function cannot use the `ctx` of a plain one. Make both plain.")
        ask = _Ask(work, None if is_clean_up else self.stop, queue.SimpleQueue())
        with self._lock:
            if self._is_over:
                raise UsageError("This `ctx` was used after the function that it was given to had ended.")
            self._asks.append(ask)
            self._loop.call_soon_threadsafe(self._changed.notify)
        while not isinstance(message := ask.inbox.get(), Future):
            message()
        return message.result()

    async def run(self, function: Callable[[], T]) -> T:
        try:
            return await self._run(function, self._stop, _start_thread)
        finally:
            with self._lock:
                self._is_over = True
            for ask in self._asks:  # of threads that the function has left behind
                ask.inbox.put(_failed(asyncio.CancelledError()))

    async def _run(
        self, function: Callable[[], T], stop: threading.Event, start: Callable[[Callable[[], None]], None]
    ) -> T:
        outcome: Future[T] = Future()
        context, has_ended = contextvars.copy_context(), False
        context.run(current_stop.set, stop)
        context.run(_being_served.set, None)

        def end() -> None:
            nonlocal has_ended
            has_ended = True
            self._changed.notify()

        def errand() -> None:
            _settle(outcome, lambda: context.run(function))
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
                self._loop.call_soon_threadsafe(end)

        if (threads := current_threads.get()) is not None:
            threads.add(outcome)
        try:
            start(errand)
        except RuntimeError:  # the system has no thread to spare
            outcome.cancel()
            raise
        while not has_ended:
            try:
                await self._changed.until(lambda: has_ended or self._asks)
                if self._asks and not has_ended:
                    await self._serve(self._asks.popleft(), stop)
            except asyncio.CancelledError:
                stop.set()
        if stop.is_set():  # it may have returned early, so its result must not count
            raise asyncio.CancelledError from outcome.exception()
        return outcome.result()

    async def _serve(self, ask: _Ask, stop: threading.Event) -> None:
        answer: Future[Any] = Future()
        token = _being_served.set((self, ask))
        try:
            result = ask.work()
            if inspect.isawaitable(result):
                if ask.stop and (ask.stop.is_set() or stop.is_set()):
                    getattr(result, "close", bool)()
                    answer = _failed(asyncio.CancelledError())
                    return
                result = await result
            answer.set_result(result)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                stop.set()
            answer.set_exception(error)
        finally:
            _being_served.reset(token)
            ask.inbox.put(answer)


async def in_thread(function: Callable[[], T]) -> T:
    """If a thread has asked for what calls this, that thread runs it, since it may hold a connection."""
    if served := _being_served.get():
        bridge, ask = served
        return await bridge._run(function, threading.Event(), ask.inbox.put)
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
