"""Hands the keys of a queue to so many tasks at a time."""

import asyncio
from collections.abc import Callable

from standfast.client.address import Key
from standfast.reconcile.queue import WorkQueue


class Workers:
    def __init__(self, queue: WorkQueue[Key], count: int, begin: Callable[["Workers", Key], None]) -> None:
        """`begin` adds to `busy`, if it starts a task."""
        self.queue = queue
        self.busy = 0
        self._count = count
        self._begin = begin
        self._loop = asyncio.get_running_loop()
        self._is_started = False
        self._dispatch_soon: asyncio.Handle | None = None
        self._dispatch_later: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._is_started = True
        self.wake()

    def stop(self) -> None:
        self._is_started = False
        self._wake_at(None)

    def wake(self) -> None:
        if self._is_started and self._dispatch_soon is None:
            self._dispatch_soon = self._loop.call_soon(self._dispatch)

    def resume(self, key: Key) -> None:
        """For a key that `begin` had to leave waiting."""
        if self.busy < self._count and self._is_started:
            self._begin(self, key)
        else:
            self.queue.put_back(key)

    def _dispatch(self) -> None:
        self._dispatch_soon = None
        if not self._is_started:
            return
        now = self._loop.time()
        while self.busy < self._count:
            key = self.queue.take(now)
            if key is None:
                self._wake_at(self.queue.next_due())
                return
            self._begin(self, key)

    def _wake_at(self, due: float | None) -> None:
        if self._dispatch_later:
            self._dispatch_later.cancel()
        if due is not None:
            # uvloop's clock ticks in milliseconds, so an exact timer could fire early and spin.
            self._dispatch_later = self._loop.call_at(due + 0.001, self.wake)
