"""`@operator.every`: when each object's timers are due, and one run of a timer."""

from __future__ import annotations

import asyncio
import dataclasses
import math
from datetime import datetime
from typing import TYPE_CHECKING

from standfast.cache.entry import Entry, meta_of
from standfast.client.address import Key
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import InvalidObject, Json, decode
from standfast.reconcile.declaration import Timer
from standfast.reconcile.long_work import progress
from standfast.reconcile.memory import Memory
from standfast.reconcile.outcomes import Verdict
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.primary import status_in
from standfast.reconcile.queue import Result
from standfast.reconcile.user_code import TimeLimit
from standfast.reconcile.visit import SideVisit
from standfast.support.backoff import backoff
from standfast.support.clock import format_micro_time

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller
    from standfast.reconcile.tenure import Tenure


@dataclasses.dataclass(slots=True)
class _Unstored:
    """What the status does not say about one timer of one object."""

    memory: Memory
    last_run: datetime | None = None
    failures: int = 0
    retry_at: float = -math.inf
    fired: list[asyncio.Future[Verdict]] = dataclasses.field(default_factory=list)


class Timers:
    """Those of one controller. An object with nothing due costs a number here, and a place in a queue."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._declared = controller.declared
        self._clock = controller.cluster.api.clock
        self._limits = {each.name: TimeLimit(each.timeout) for each in self._declared.timers}
        self._reviewed: dict[Key, int] = {}
        self._unstored: dict[tuple[Key, str], _Unstored] = {}

    def needs_review(self, key: Key, entry: Entry) -> bool:
        return not entry.version or self._reviewed.get(key) != entry.version

    def review(self, key: Key, entry: Entry) -> tuple[float, Timer] | None:
        """`next_due`, for a caller who acts on it."""
        self._reviewed[key] = entry.version
        return self.next_due(key, entry)

    def next_due(self, key: Key, entry: Entry) -> tuple[float, Timer] | None:
        """In how many seconds which timer is next. Of those that are due, the one that has waited longest."""
        if not self._controller.serves(raw := entry.raw, meta_of(raw)):
            return None
        try:
            obj = decode(self._declared.cls, raw)
        except InvalidObject:  # which its passes report
            return None
        status = status_in(raw) if self._declared.keeps_progress else {}
        waits = [(self._wait(key, obj, status, each), each) for each in self._declared.timers]
        wait, timer = min(waits, key=lambda each: each[0])
        return None if wait == math.inf else (wait, timer)

    def next_run(self, tenure: Tenure, key: Key, entry: Entry, writes: OwnWrites) -> TimerRun | None:
        if not (due := self.review(key, entry)) or due[0] > 0:
            return None
        timer = due[1]
        state = self._state(key, entry.uid, timer)
        return TimerRun(self._controller, tenure, entry.raw, writes, timer, state, self._limits[timer.name])

    def fire(self, key: Key, uid: str, timer: Timer) -> asyncio.Future[Verdict]:
        """Makes it due, for a test."""
        verdict: asyncio.Future[Verdict] = asyncio.Future()
        self._state(key, uid, timer).fired.append(verdict)
        return verdict

    def tidy(self, key: Key, *, is_gone: bool) -> None:
        for timer in self._declared.timers if self._unstored else ():
            state = self._unstored.get((key, timer.name))
            if state and (is_gone or not (state.last_run or state.failures or state.fired)):
                del self._unstored[key, timer.name]
        if is_gone:
            self._reviewed.pop(key, None)

    def _state(self, key: Key, uid: str, timer: Timer) -> _Unstored:
        state = self._unstored.get((key, timer.name))
        if state is None or state.memory.uid != uid:
            state = self._unstored[key, timer.name] = _Unstored(Memory(uid))
        return state

    def _wait(self, key: Key, obj: Resource, status: Json, timer: Timer) -> float:
        state = self._unstored.get((key, timer.name))
        state = state if state and state.memory.uid == obj.metadata.uid else None
        if state and state.fired:
            return -math.inf
        try:
            period = timer.period_of(obj)
        except (Exception, SystemExit):  # the run meets it again, and reports it
            return max(0.0, state.retry_at - self._clock.now()) if state else 0.0
        if period is None:
            return math.inf
        last = (state and state.last_run) or progress.last_run_in(status, timer.name)
        wait = progress.seconds_until_due(
            period, last or obj.metadata.creation_timestamp, self._clock.wall_time()
        )
        if state and state.failures:
            return max(wait, min(state.retry_at - self._clock.now(), period))
        return wait


class TimerRun(SideVisit):
    def __init__(
        self,
        controller: Controller,
        tenure: Tenure,
        raw: bytes,
        writes: OwnWrites,
        timer: Timer,
        state: _Unstored,
        limit: TimeLimit,
    ) -> None:
        super().__init__(controller, tenure, raw, state.memory, writes, timer)
        self.timeout = timer.timeout
        self._timer = timer
        self._state = state
        self._limit = limit

    async def run(self) -> Result:
        state = self._state
        fired, state.fired = state.fired, []
        result = await super().run()
        state.failures = 0 if self.verdict.ready else state.failures + 1
        pause = self.verdict.after
        if pause is None:
            pause = (
                self.declared.resync
                if self.verdict.is_stalled
                else backoff(state.failures, first=0.25, limit=300)
            )
        state.retry_at = self.tenure.api.clock.now() + max(pause, 0.05) if state.failures else -math.inf
        for each in fired:
            if not each.done():
                each.set_result(self.verdict)
        return result

    async def _work(self) -> None:
        obj, name, began = self._decode(), self._timer.name, self.tenure.api.clock.wall_time()
        self._timer.period_of(obj)
        record = {"lastRun": format_micro_time(began)}
        is_stored = self.declared.keeps_progress
        if is_stored and progress.last_run_in(self.primary.status, name) is None:
            await self.store_progress(progress.TIMERS, name, record, dry_run=True)
        await self._call(self._timer.function, obj, self._limit)
        self._state.last_run = began  # so that it does not run again only because the next write fails
        if is_stored:
            self.after_pass.status.remove_condition(self.work.failing)
            await self.store_progress(progress.TIMERS, name, record)
            self._state.last_run = None
