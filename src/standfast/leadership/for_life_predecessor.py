"""Waits for a holder that has lost its leader-for-life lock without having given it up."""

import math

from standfast.client.api import Api
from standfast.kinds._wire import Json
from standfast.leadership.for_life_rules import Owner, State, loses_dependents, owners_of
from standfast.leadership.for_life_store import examine
from standfast.support import clock


class Predecessor:
    """Such a holder stops within `patience` of the lock's end, since it can no longer confirm it."""

    def __init__(self, api: Api, patience: float) -> None:
        self._api = api
        self._patience = patience
        self._current: Json | None = None
        self._is_collected_early = False
        self._former: Json | None = None
        self.stops_by = -math.inf

    @property
    def owners(self) -> list[Owner]:
        return owners_of(self._former) if self._former else []

    def saw_pod(self, pod: Json | None) -> None:
        """The mark of a foreground deletion may be gone again by the time that the lock is missed."""
        if pod and self._current and loses_dependents(pod):
            self._is_collected_early |= any(
                uid == pod["metadata"]["uid"] for _, uid in owners_of(self._current)
            )

    async def saw_lock(self, lock: Json | None, me: Owner) -> None:
        last = self._current
        if last and not (lock and lock["metadata"]["uid"] == last["metadata"]["uid"]):
            if me not in owners_of(last):
                finding = await examine(self._api, last)
                if finding.state is State.DOUBTFUL or finding.is_collected_early or self._is_collected_early:
                    self._former, self.stops_by = last, clock.now() + self._patience
            self._is_collected_early = False
        self._current = lock

    async def may_still_lead(self) -> bool:
        if self._former and (
            clock.now() >= self.stops_by or (await examine(self._api, self._former)).state is State.STALE
        ):
            self._former = None
        return self._former is not None
