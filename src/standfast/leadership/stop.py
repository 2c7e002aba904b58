"""A request to stop, the deadlines that follow from it, and giving up when one of them has passed."""

import asyncio
import contextlib
import copy
import math
import sys
import threading
import traceback
from collections.abc import Callable

from standfast.client.environment import Environment
from standfast.support.process import exit_now

STUCK_AFTER = 60.0
_TICK = 0.25


class Stop:
    """Its methods are safe in a signal handler and on any thread, even while the event loop is blocked."""

    def __init__(self, grace: float, environment: Environment, *, time_to_cancel: float = 1.0) -> None:
        self.cancel_at = math.inf  # work that still runs is cancelled
        self.exit_at = math.inf  # kept by the watchdog, in case the event loop is stuck
        self.fatal_fault = ""
        self.abandon_lock: Callable[[], None] = lambda: None
        self._grace = grace
        self._time_to_cancel = time_to_cancel
        self._environment = environment
        self._now = environment.clock.now
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._event = asyncio.Event()
        self.whole = self

    def part(self) -> "Stop":
        """For work that may be stopped before the rest. Its grace period never ends later than theirs."""
        part = copy.copy(self)
        part.cancel_at, part._event = math.inf, asyncio.Event()
        return part

    @property
    def is_requested(self) -> bool:
        return self.cancel_at < math.inf

    @property
    def give_up_at(self) -> float:
        """Work that has not ended by then will not."""
        return self.cancel_at + self._time_to_cancel

    def request(self, *, at_once: bool = False) -> None:
        self.cancel_at = min(
            self.cancel_at, self.whole.cancel_at, self._now() + (0.0 if at_once else self._grace)
        )
        self.exit_at = self.give_up_at + 1.0 if self.exit_at == math.inf else self.exit_at
        with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
            self._loop.call_soon_threadsafe(self._event.set)

    def allow(self, seconds: float) -> None:
        """Gives the next step of the stop its own time."""
        self.exit_at = max(self.exit_at, self._now() + seconds)

    def fatal(self, reason: str) -> None:
        """Going on is not safe. This ends the process, unless its host has chosen another `on_fatal`."""
        if not self.fatal_fault:
            self.fatal_fault = reason
            self.abandon_lock()
            self.request(at_once=True)
            try:
                self._environment.on_fatal(reason)
            except BaseException:  # such as `sys.exit`, which would end only this thread
                exit_now(reason)

    async def wait(self) -> None:
        await self._event.wait()

    async def watch_over_loop(self) -> None:
        """The watchdog. It runs on another thread, until it is cancelled."""
        answered = threading.Event()
        while not self.fatal_fault:
            answered.clear()
            self._loop.call_soon_threadsafe(answered.set)
            # Counted in our own ticks: a process that was frozen as a whole is not stuck.
            for _ in range(round(STUCK_AFTER / _TICK)):
                await asyncio.sleep(_TICK)
                if self._now() >= self.exit_at:
                    where = "" if answered.is_set() else f" The event loop is blocked {self._position()}."
                    self.fatal(f"Exiting: the stop has outlasted its deadline.{where}")
                if answered.is_set():
                    break
            else:
                self.fatal(
                    f"Exiting, and leaving the lock to expire: the event loop has been blocked for "
                    f"{STUCK_AFTER:g}s, {self._position()}. Run blocking code with `ctx.blocking`."
                )
        await asyncio.Future()

    def _position(self) -> str:
        calls = reversed(traceback.extract_stack(sys._current_frames()[self._thread], limit=3))
        return "in " + ", from ".join(f"{call.name} ({call.filename}:{call.lineno})" for call in calls)
