"""Catching an operator in the middle of its work."""

import asyncio

from aiohttp import web

from standfast.support import clock
from standfast.testing.drills.locks import is_work
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial
from standfast.testing.proxy import Forward

_LULL = 0.3


class Hold:
    """Holds a replica's writes up, on their way there or, with `after_storing`, on their way back."""

    def __init__(self, trial: Trial, replica: Replica, *, after_storing: bool) -> None:
        self._trial = trial
        self._replica = replica
        self._after_storing = after_storing
        self._last_caught = 0.0
        self._released = asyncio.Event()
        replica.proxy.on_request = self._on_request

    async def catch(self) -> None:
        """Applies the samples, and returns once all of its workers are waiting for an answer."""
        await self._trial.apply_samples()
        await self._trial.until(lambda: 0 < self._last_caught < clock.now() - _LULL, "It made no write")

    def release(self) -> None:
        self._released.set()

    async def _on_request(self, request: web.Request, forward: Forward) -> web.StreamResponse:
        exchange = self._replica.proxy.exchange_of(request)
        if self._released.is_set() or not is_work(exchange, self._trial.lock):
            return await forward()
        response = await forward() if self._after_storing else None
        exchange.fault, self._last_caught = "held up", clock.now()
        await self._released.wait()
        return await forward() if response is None else response
