"""Runs a lock on its own thread, and hands each term to the caller's event loop."""

import asyncio
import contextlib
import logging
from typing import Self

from standfast.leadership.lock import Grant, Lock
from standfast.leadership.term import Term, track_threads
from standfast.support import clock
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.process import exit_now
from standfast.support.waiting import SideLoop

log = logging.getLogger("standfast.leadership")

# After a freeze the time to stop has long passed. Work that ends at once need not cost the process.
_TIME_TO_CANCEL = 0.5


class Election:
    """Leaving the `async with` without `resign` lets the lock expire."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self._side = SideLoop("election")
        self._serving: asyncio.Task[None] | None = None  # lives on the side loop
        self._term: Term | None = None

    async def __aenter__(self) -> Self:
        track_threads()
        self._side.__enter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._term:
            self._term.fence.close()
        try:
            await self._side.start(self._close())
        finally:
            self._side.__exit__()

    @property
    def problem(self) -> str | None:
        return self._lock.problem

    @property
    def is_leading(self) -> bool:
        return self._term is not None and self._term.fence.is_open

    async def win(self) -> Term:
        """Campaigns until it leads. After a loss, call it only once `term.work_ended` is set."""
        loop = asyncio.get_running_loop()
        won: asyncio.Future[Term] = loop.create_future()
        await self._side.start(self._begin(loop, won))
        return await won

    async def resign(self, deadline: float) -> None:
        """Ends the campaign, or the term once it has finished. Raises if a held lock is left to expire."""
        term = self._term
        if term is None or not term.loss:
            if term and not await term.settled(deadline):
                await self._side.start(self._let_expire())
                raise StandfastError("A write got no answer and may still land, so the lock is not released.")
            await self._side.start(self._release())
        elif term.fence.is_settled:
            # The lock may still carry our name. If that cannot be mended, it expires.
            with contextlib.suppress(StandfastError):
                await self._side.start(self._release())

    # The rest runs on the side loop.

    async def _begin(self, main: asyncio.AbstractEventLoop, won: asyncio.Future[Term]) -> None:
        await self._stop_serving()
        self._serving = asyncio.create_task(self._serve(main, won))

    async def _serve(self, main: asyncio.AbstractEventLoop, won: asyncio.Future[Term]) -> None:
        try:
            term = self._hand_over(await self._lock.acquire(), main, won)
            lost = await self._lock.hold()
        except Exception as error:
            if isinstance(error, UsageError) and not self.is_leading:
                main.call_soon_threadsafe(_settle, won, error)
                return
            log.exception("The election failed.")
            exit_now(f"Exiting, since the lock is no longer kept: {describe(error)}")
        term.loss, term.stop_by = lost.reason, lost.stop_by
        main.call_soon_threadsafe(term.lost.set)
        # Kept here, because the caller's loop may be the very thing that is stuck.
        stop_by = max(lost.stop_by, clock.now() + _TIME_TO_CANCEL)
        log.warning("Lost the lock: %s. Stopping all work.", lost.reason)
        while not term.work_ended.is_set():
            if clock.now() >= stop_by:
                exit_now(
                    "Exiting: the lock is lost, and work is still running when another replica could lead."
                )
            await asyncio.sleep(0.01)

    def _hand_over(self, grant: Grant, main: asyncio.AbstractEventLoop, won: asyncio.Future[Term]) -> Term:
        term = self._term = Term(grant)
        main.call_soon_threadsafe(_settle, won, term)
        return term

    async def _release(self) -> None:
        if self._term:
            self._term.fence.close()
        await self._stop_serving()
        await self._lock.release()

    async def _let_expire(self) -> None:
        await self._stop_serving()
        await self._lock.let_expire()

    async def _close(self) -> None:
        await self._stop_serving()
        await self._lock.close()

    async def _stop_serving(self) -> None:
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])


def _settle(won: asyncio.Future[Term], outcome: Term | Exception) -> None:
    if won.done():
        return  # the campaign was called off, and `resign` releases whatever it won
    if isinstance(outcome, Exception):
        won.set_exception(outcome)
    else:
        won.set_result(outcome)
