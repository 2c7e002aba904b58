"""Winning, keeping and releasing a lock. `run`, `exec`, `lead` and `operator.running()` all go this way:

    async with Election(settings, stop, environment) as election:  # leaving it releases the lock
        while term := await election.win():                        # None once a stop is requested
            async with term:                                       # leaving it waits for the term's threads
                ...                                                # work, until `term.ending()` returns

The lock is kept on a thread of its own, so that a busy event loop costs no renewal.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Self

from standfast.client.environment import Environment
from standfast.leadership.lease.lock import LeaseLock
from standfast.leadership.lock import LockHeld
from standfast.leadership.settings import LockSettings
from standfast.leadership.stop import Stop
from standfast.leadership.term import TIME_TO_CANCEL, Term
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.waiting import first_of, uninterrupted

log = logging.getLogger("standfast.leadership")


class Election:
    def __init__(self, settings: LockSettings, stop: Stop, environment: Environment) -> None:
        self.term: Term | None = None  # the latest
        self._lock = settings.open(environment)
        self._timing = settings.timing
        self._stop = stop
        self._environment = environment
        self._clock = environment.clock
        self._keeping: asyncio.Task[None] | None = None  # lives on the side loop

    @property
    def problem(self) -> str | None:
        return self._lock.problem

    @property
    def holder(self) -> str:
        return self._lock.holder

    @property
    def is_leading(self) -> bool:
        return self.term is not None and self.term.fence.is_open

    async def __aenter__(self) -> Self:
        self._side = self._environment.side_loop("election").__enter__()
        self._stop.abandon_lock = self._abandon
        return self

    async def look(self) -> None:
        """Before the first campaign, so that its term may know that nobody has led since."""
        if isinstance(self._lock, LeaseLock):
            await self._side.start(self._lock.look())

    async def win(self, once: Callable[[], Awaitable[object]] | None = None) -> Term | None:
        """Campaigns, once that call has returned, until it leads. `None` on a stop."""
        loop = asyncio.get_running_loop()
        won: asyncio.Future[Term] = loop.create_future()

        async def campaign() -> None:
            if self.term:
                await self.term.lost.wait()
                log.info("All work has ended. Standing by.")
            if once:
                await once()
            await self._side.start(self._begin(loop, won))
            await won

        if not self._stop.is_requested:
            await first_of(campaign(), self._stop.wait())
        return None if self._stop.is_requested else won.result()

    async def _begin(self, main: asyncio.AbstractEventLoop, won: asyncio.Future[Term]) -> None:
        await self._stop_keeping()
        self._keeping = asyncio.create_task(self._keep(main, won))

    async def _keep(self, main: asyncio.AbstractEventLoop, won: asyncio.Future[Term]) -> None:
        """One term, on the side loop."""
        try:
            term = self.term = Term(await self._lock.acquire(), self._stop, self._clock)
            main.call_soon_threadsafe(lambda: None if won.done() else won.set_result(term))
            lost = await self._lock.hold()
        except Exception as error:
            if isinstance(failure := error, UsageError | LockHeld) and not self.is_leading:
                main.call_soon_threadsafe(lambda: None if won.done() else won.set_exception(failure))
            else:
                log.exception("The election failed.")
                self._stop.fatal(f"Exiting, since the lock is no longer kept: {describe(error)}")
            return
        term.loss, term.stop_by = lost.reason, lost.stop_by
        main.call_soon_threadsafe(term.lost.set)
        log.warning("Lost the lock: %s. Stopping all work.", lost.reason)
        # Kept here, because the caller's loop may be the very thing that is stuck.
        stop_by = max(lost.stop_by, self._clock.now() + TIME_TO_CANCEL)
        while term.is_working and self._clock.now() < stop_by:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if term.is_working:
            self._stop.fatal(
                "Exiting: the lock is lost, and work is still running when another replica could lead."
            )

    async def __aexit__(self, *exception: object) -> None:
        """Raises if the release fails, or a write may still land."""
        self._stop.request()
        self._stop.allow(2 * self._timing.request_timeout + 1)
        await uninterrupted(self._leave())

    async def _leave(self) -> None:
        try:
            await self._resign()
        finally:
            try:
                await self._side.start(self._give_up(self._lock.close))
            finally:
                self._side.__exit__()

    async def _resign(self) -> None:
        term = self.term
        if self._stop.fatal_fault or (term and term.has_begun and term.is_working):
            return  # the lock is left to expire, and the caller knows why
        if term and term.loss:
            if term.fence.is_settled:
                # The lock may still carry our name. If that cannot be mended, it expires.
                with contextlib.suppress(StandfastError):
                    await self._side.start(self._give_up(self._lock.release))
        elif term and not await term.settled(self._stop):
            await self._side.start(self._give_up(self._lock.let_expire))
            raise StandfastError("A write got no answer and may still land, so the lock is not released.")
        else:
            await self._side.start(self._give_up(self._lock.release))

    def _abandon(self) -> None:
        """On any thread."""
        if self.term:
            self.term.fence.close()
        if self._keeping and not self._keeping.done():
            self._keeping.get_loop().call_soon_threadsafe(self._keeping.cancel)

    async def _give_up(self, step: Callable[[], Awaitable[None]]) -> None:
        await self._stop_keeping()
        await step()

    async def _stop_keeping(self) -> None:
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])
        if self.term:
            self.term.fence.close()
