"""Kubernetes Events. They are for people, so a refused one fails nothing."""

import dataclasses
import logging
import re
from typing import NamedTuple

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, NotFound
from standfast.client.event_rules import Series, SeriesTable
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json
from standfast.support import clock
from standfast.support.redaction import as_message, as_reason

log = logging.getLogger("standfast.client")

EVENT = Kind("events.k8s.io", "v1", "Event", "events")


class Notice(NamedTuple):
    reason: str
    message: str
    warning: bool


class EventRecorder:
    def __init__(self, api: Api, controller: str, instance: str) -> None:
        self._api = dataclasses.replace(api, timeout=5.0, attempts=2)
        self._reporter = {"reportingController": controller, "reportingInstance": instance[:128]}
        self._table = SeriesTable()
        self._has_logged_full = False
        self._refusals_logged: set[int] = set()

    async def post(self, kind: Kind, about: Key, uid: str, notice: Notice) -> None:
        """Repeats are counted on the first Event, and after the second are sent only now and then."""
        series = self._table.note(uid, notice.reason, notice, self._api.clock.now())
        if series is None:
            if self._table.is_full and not self._has_logged_full:
                self._has_logged_full = True
                log.warning("There are too many different Events to keep track of, so new ones are dropped.")
            return
        try:
            if not (series.name and await self._repeat(series, about)):
                await self._begin(series, kind, about, uid, notice)
        except ApiError as error:
            level = logging.DEBUG if error.status in self._refusals_logged else logging.WARNING
            self._refusals_logged.add(error.status)
            log.log(level, "An Event about %s %s is dropped. %s", kind.name, about, error)

    async def _begin(self, series: Series, kind: Kind, about: Key, uid: str, notice: Notice) -> None:
        stem = re.sub(r"[^a-z0-9]+", "-", about.name.lower())[:200].strip("-") or "event"
        key = Key(about.namespace or "default", f"{stem}.{self._api.random.randbytes(8).hex()}")
        regarding = {
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "uid": uid,
            **about._asdict(),
        }
        event: Json = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.name,
            "metadata": key._asdict(),
            "regarding": regarding,
            "eventTime": clock.format_micro_time(self._api.clock.wall_time()),
            "type": "Warning" if notice.warning else "Normal",
            "action": "Reconcile",
            "reason": as_reason(notice.reason),
            "note": as_message(notice.message, 1024),
            **self._reporter,
        }
        await self._api.create(EVENT, key, event)
        series.name, series.count = key.name, 1

    async def _repeat(self, series: Series, about: Key) -> bool:
        """False where the first Event has expired."""
        seen = {
            "count": series.count,
            "lastObservedTime": clock.format_micro_time(self._api.clock.wall_time()),
        }
        try:
            await self._api.patch(EVENT, Key(about.namespace or "default", series.name), {"series": seen})
        except NotFound:
            return False
        return True
