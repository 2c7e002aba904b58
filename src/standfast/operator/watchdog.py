"""Ends a process whose event loop is stuck. It runs on another thread."""

import asyncio
import sys
import threading
import traceback

from standfast.operator.stop import Stop
from standfast.support import clock
from standfast.support.exiting import exit_now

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
