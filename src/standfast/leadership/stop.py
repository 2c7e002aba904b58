"""Ends a process whose event loop is stuck. It runs on another thread."""

import asyncio
import math
import sys
import threading
import traceback

from standfast.support import clock
from standfast.support.process import exit_now

_TIME_TO_CANCEL = 1.0


class Stop:
    def __init__(self, grace: float) -> None:
        self.cancel_at = math.inf  # passes that still run are cancelled
        self.exit_at = math.inf  # kept by the watchdog, in case the event loop is stuck
        self._grace = grace
        self._loop = asyncio.get_running_loop()
        self._event = asyncio.Event()

    @property
    def is_requested(self) -> bool:
        return self.cancel_at < math.inf

    @property
    def give_up_at(self) -> float:
        """Work that has not ended by then will not."""
        return self.cancel_at + _TIME_TO_CANCEL

    def request(self) -> None:
        """Safe in a signal handler, and shows in readiness at once even if the event loop is blocked."""
        self.cancel_at = clock.now() + self._grace
        self.exit_at = self.give_up_at + 1.0
        self._loop.call_soon_threadsafe(self._event.set)

    def allow(self, seconds: float) -> None:
        """Gives the next step of the stop its own time."""
        self.exit_at = max(self.exit_at, clock.now() + seconds)

    async def wait(self) -> None:
        await self._event.wait()


STUCK_AFTER = 60.0
_TICK = 0.25


async def watch_over(main: asyncio.AbstractEventLoop, stop: Stop) -> None:
    answered = threading.Event()
    while True:
        answered.clear()
        main.call_soon_threadsafe(answered.set)
        # Counted in our own ticks: a process that was frozen as a whole is not stuck.
        for _ in range(round(STUCK_AFTER / _TICK)):
            await asyncio.sleep(_TICK)
            if clock.now() >= stop.exit_at:
                where = "" if answered.is_set() else f" The event loop is blocked {_main_position()}."
                exit_now(f"Exiting: the stop has outlasted its deadline.{where}")
            if answered.is_set():
                break
        else:
            exit_now(
                f"Exiting, and leaving the lock to expire: the event loop has been blocked for "
                f"{STUCK_AFTER:g}s, {_main_position()}. Run blocking code with `ctx.blocking`."
            )


def _main_position() -> str:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    calls = reversed(traceback.extract_stack(frame, limit=3))
    return "in " + ", from ".join(f"{call.name} ({call.filename}:{call.lineno})" for call in calls)
