"""Being one of the replicas that share a lock's objects. It takes the place of an `Election`:

    async with Membership(settings, stop, environment) as membership:  # leaving it says so to the others
        await membership.join(worker)                                  # which is then handed turns
        await membership.drained()                                     # after a stop

Like an election, it runs on a thread of its own.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from typing import Protocol, Self

from standfast.client.environment import Environment
from standfast.leadership.lease.rules import Wait
from standfast.leadership.settings import LockSettings
from standfast.leadership.sharing.buckets import TASKS, Buckets
from standfast.leadership.sharing.leases import Leases
from standfast.leadership.sharing.records import Part, Report, State, Wake
from standfast.leadership.sharing.rules import Member
from standfast.leadership.sharing.turns import Turn, Turns
from standfast.leadership.sharing.wakes import Outbox
from standfast.leadership.stop import Stop
from standfast.support.errors import StandfastError, describe
from standfast.support.waiting import Notifier, first_of, uninterrupted

log = logging.getLogger("standfast.leadership")

_TIME_FOR_SUCCESSORS = 5.0  # to load a stopping member's buckets, while it still serves them


class Worker(Protocol):
    """Is called on the main loop, but for the two properties."""

    @property
    def cached(self) -> Buckets: ...
    @property
    def has_problems(self) -> bool: ...

    def load(self, buckets: Buckets) -> None: ...
    def begin(self, turns: Sequence[Turn]) -> None: ...
    def wake(self, wakes: Sequence[Wake] | None) -> None: ...


class Membership:
    def __init__(self, settings: LockSettings, stop: Stop, environment: Environment) -> None:
        self._timing = timing = settings.timing
        self._clock = environment.clock
        self.member = Member(settings.identity, timing)
        self.turns = Turns(timing, stop, self._clock)
        self._news = Notifier()  # on the side loop
        self._leases = Leases(settings.place(environment), self.member, timing, self._news)
        self._outbox = Outbox(keep=2 * timing.retry_period)
        self._stop = stop
        self._environment = environment
        self._main = asyncio.get_running_loop()
        self._running: asyncio.Task[None] | None = None  # lives on the side loop
        self._drained = asyncio.Event()
        self._state: State = "serving"
        self._loading: Buckets = frozenset()
        self._sound_at = self._drain_at = math.inf

    @property
    def problem(self) -> str | None:
        return self._leases.problem

    @property
    def holder(self) -> str:
        return lock.holder if (lock := self.member.lock) else ""

    @property
    def is_leading(self) -> bool:
        return (turn := self.turns.latest.get(TASKS)) is not None and turn.term.fence.is_open

    async def __aenter__(self) -> Self:
        self._side = self._environment.side_loop("election").__enter__()
        self._stop.abandon_lock = self._abandon
        return self

    async def join(self, worker: Worker) -> None:
        async def begin() -> None:
            self._running = asyncio.create_task(self._run())

        self._worker = worker
        await uninterrupted(self._side.start(begin()))

    async def drained(self) -> None:
        """Returns after a stop, once each turn has been told to end, and no more will begin."""
        await self._stop.wait()
        self.poke()
        await self._drained.wait()

    def poke(self) -> None:
        """On any thread: something has changed that the next report should say."""
        self._on_side(self._news.notify)

    def pass_on(self, wake: Wake) -> None:
        self._on_side(lambda: self._outbox.add(wake))
        self.poke()

    def _on_side(self, call: Callable[[], object]) -> None:
        if self._running and not self._running.done():
            with contextlib.suppress(RuntimeError):  # the loop is closed, so nobody waits
                self._running.get_loop().call_soon_threadsafe(call)

    async def _run(self) -> None:
        def on_wakes(wakes: Sequence[Wake] | None) -> None:
            self._main.call_soon_threadsafe(self._worker.wake, wakes)

        try:
            await first_of(self._leases.keep(on_wakes), self._keep_reporting(), self._keep_turns())
        except Exception as error:
            log.exception("The election failed.")
            self._stop.fatal(f"Exiting, since its buckets are no longer kept: {describe(error)}")

    async def _keep_turns(self) -> None:
        while True:
            await self._news.next(self._follow() - self._clock.now())

    def _follow(self) -> float:
        """Brings the turns in step with the assignment. Returns when to do so again."""
        member, turns, now = self.member, self.turns, self._clock.now()
        part, deadline = member.part, member.deadline
        if lost := turns.keep(part, deadline, may_be_taken=member.lock is not None):
            log.warning("Lost %d bucket(s): %s. Stopping their work.", len(lost), lost[0].term.loss)
        for turn in lost:
            self._main.call_soon_threadsafe(turn.term.lost.set)
        self._review_state(now)
        if self._stop.is_requested:
            if not member.has_successor or not (part and part.serves) or now >= self._drain_at:
                self._drain_at = -math.inf
                self._drain()
        elif begun := turns.begin(member.acceptance, deadline):
            self._main.call_soon_threadsafe(self._worker.begin, begun)
        working = turns.working
        needed = (part.owns | part.awaits if part else frozenset()) | {each.bucket for each in working}
        if needed != self._loading:
            self._loading = needed
            self._main.call_soon_threadsafe(self._worker.load, needed)
        # Kept here, because the main loop may be the very thing that is stuck.
        if any(now >= each.exit_at for each in working):
            self._stop.fatal(
                "Exiting: a bucket is lost, and its work is still running when another could begin."
            )
        times = (each.exit_at if each.term.loss else each.term.fence.deadline for each in working)
        return min([now + self._timing.retry_period, *(at for at in (self._drain_at, *times) if at > now)])

    def _review_state(self, now: float) -> None:
        if self._state in ("leaving", "left"):
            return
        if self._stop.is_requested:
            self._state = "leaving"
            self._drain_at = now + min(_TIME_FOR_SUCCESSORS, (self._stop.cancel_at - now) / 4)
            return
        self._sound_at = min(self._sound_at, now) if self._worker.has_problems else math.inf
        self._state = "unready" if now > self._sound_at + self._timing.lease_duration else "serving"

    def _drain(self) -> None:
        for turn in self.turns.working:
            if not turn.stop.is_requested:
                turn.stop.request()
        self._main.call_soon_threadsafe(self._drained.set)

    async def _keep_reporting(self) -> None:
        while True:
            self._follow()  # so that the report tells of the lock as last seen
            report = self._report(self.member.part or Part(0, 1), now := self._clock.now())
            if isinstance(step := self.member.to_report(report, now), Wait):
                await self._news.next(step.until - now)
            else:
                self._news.notify()
                if await uninterrupted(
                    self._leases.send(step)
                ):  # or it could land after the Lease is removed
                    self._outbox.stored(step)

    def _report(self, part: Part, now: float) -> Report:
        holds = part.gives & self.turns.holds | (frozenset() if self._state == "left" else part.serves)
        cached = (self._worker.cached | {TASKS}) & (part.owns | part.awaits)
        knew = self.turns.knew(part.owns - holds)
        return Report(0, part.since, self._state, cached, holds, knew, *self._outbox.for_report(now))

    async def __aexit__(self, *exception: object) -> None:
        """Raises if the others have not heard, or a write may still land."""
        self._stop.request()
        self._stop.allow(3 * self._timing.request_timeout + 1)
        await uninterrupted(self._leave())

    async def _leave(self) -> None:
        try:
            has_work = any(each.term.has_begun for each in self.turns.working)
            if self._running and not (self._stop.fatal_fault or has_work):
                await self._side.start(self._resign())
        finally:
            try:
                await self._side.start(self._close())
            finally:
                self._side.__exit__()

    async def _resign(self) -> None:
        for unused in self.turns.working:  # after a failure
            unused.term.fence.close()
            unused.term.is_working = False
        self._follow()
        if not self.member.report.beat:  # so nobody knows of it
            return
        part = self.member.part
        for turn in (each for each in self.turns.latest.values() if part and each.bucket in part.owns):
            if not await turn.term.settled(self._stop):
                await self._end_running()
                await self._leases.let_expire()
                raise StandfastError(
                    "A write got no answer and may still land, so its bucket is not released."
                )
        self._state = "left"
        self._news.notify()
        is_out = await self._news.until(lambda: self.member.is_out, 2 * self._timing.request_timeout)
        if not is_out and self.member.part:
            raise StandfastError(
                f"Its buckets were not released, and will expire. {self.problem or ''}".strip()
            )
        await self._end_running()
        await self._leases.remove_own()

    async def _end_running(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def _close(self) -> None:
        await self._end_running()
        for turn in self.turns.working:
            turn.term.fence.close()
        await self._leases.close()

    def _abandon(self) -> None:
        """On any thread."""
        for turn in self.turns.working:
            turn.term.fence.close()
            turn.stop.request(at_once=True)
        with contextlib.suppress(RuntimeError):
            self._main.call_soon_threadsafe(self._drained.set)
        if running := self._running:
            self._on_side(running.cancel)
