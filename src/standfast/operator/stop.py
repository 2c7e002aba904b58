"""A request to stop, and the deadlines that follow from it."""

import asyncio
import math

from standfast.support import clock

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
