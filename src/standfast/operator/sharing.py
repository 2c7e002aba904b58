"""A replica under `--share`: it loads the buckets that it is to get, and has a tenure for each."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from standfast.cache.informer import Informer, Keeps
from standfast.cache.view import View
from standfast.client.address import Key
from standfast.client.environment import Environment
from standfast.client.errors import ApiError, Unavailable
from standfast.client.follow import list_pages
from standfast.kinds.base.kind import Kind
from standfast.leadership.settings import LockSettings
from standfast.leadership.sharing.buckets import COUNT, TASKS, Buckets
from standfast.leadership.sharing.membership import Membership
from standfast.leadership.sharing.records import Wake, merged
from standfast.leadership.sharing.turns import Turn
from standfast.leadership.stop import STUCK_AFTER, Stop
from standfast.reconcile.cached_part import kept_part
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.controllers import Controllers
from standfast.reconcile.tenure import Tenure
from standfast.support.waiting import Notifier, first_of, running

log = logging.getLogger("standfast")

_TIME_FOR_A_PAGE = 10.0
_BETWEEN_WAKING_ALL = 60.0
_AFTER_A_FAILED_LOAD = 10.0


class Sharing(Collector):
    def __init__(
        self, cluster: Cluster, settings: LockSettings, stop: Stop, environment: Environment
    ) -> None:
        self.membership = Membership(settings, stop, environment)
        self.controllers = Controllers(cluster, self._pass_on)
        self.cached: Buckets = frozenset()
        self._cluster = cluster
        self._settings = settings
        self._stop = stop
        self._environment = environment
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._needed: Buckets = frozenset()
        self._all_woken_at = -math.inf
        self._new_turns: list[Sequence[Turn]] = []
        self._whole: set[str] = set()  # the resources of which handlers have read others' objects
        self._load_failure = (-math.inf, "")  # until when it stands
        self._changed = Notifier()
        cluster.cache.keep_only(functools.partial(self._kept_part, frozenset()))
        cluster.load_whole = self._load_whole

    @property
    def served(self) -> int:
        return len(self.controllers.buckets - {TASKS})

    async def run(self, lead: Callable[[Tenure, Callable[[], Awaitable[None]]], Awaitable[None]]) -> None:
        """Returns after a stop. `lead` runs the tenure of the tasks, which begins with the given check."""
        self._lead = lead
        async with self.membership:
            await first_of(self._cluster.cache.synced(), self._stop.wait())
            if self._stop.is_requested:
                return
            with self.controllers.collecting():
                await first_of(self._keep_loading(), self._take_turns())

    # What the membership calls

    @property
    def has_problems(self) -> bool:
        return bool(self._cluster.cache.problems)

    def load(self, buckets: Buckets) -> None:
        self._needed = buckets - {TASKS}
        self._changed.notify()

    def begin(self, turns: Sequence[Turn]) -> None:
        self._new_turns.append(turns)
        self._changed.notify()

    def wake(self, wakes: Sequence[Wake] | None) -> None:
        now, after = self._loop.time(), 0.0
        if wakes is None:  # those passes may well wake more, so not too often
            if self._all_woken_at <= now:
                self._all_woken_at = max(now, self._all_woken_at + _BETWEEN_WAKING_ALL)
            after = self._all_woken_at - now
        for kind, controller in self.controllers.items():
            if wakes is None:
                keys = [key for key, _ in controller.primaries.items()]
            else:
                keys = [Key(namespace, name) for of, namespace, name in wakes if of == kind.resource]
            for key in filter(self.controllers.tenure_of, keys):
                controller.wake(key, after)

    def _pass_on(self, kind: Kind, key: Key) -> None:
        if (
            len(key.namespace) + len(key.name) <= 63 + 253 and str(key).isascii()
        ):  # or no object has that name
            self.membership.pass_on((kind.resource, *key))

    # Turns

    async def _take_turns(self) -> None:
        try:
            async with asyncio.TaskGroup() as groups:

                def start_new() -> None:
                    while self._new_turns:
                        groups.create_task(self._serve_group(self._new_turns.pop(0)))

                try:
                    await self.membership.join(self)
                    await first_of(self._changed.until(start_new), self.membership.drained())
                finally:
                    self._stop.request()
                start_new()
        except BaseExceptionGroup as failures:
            raise _first_in(failures) from None

    async def _serve_group(self, turns: Sequence[Turn]) -> None:
        """Buckets that come together share one check of the cache."""

        async def catch_up() -> None:
            buckets = {each.bucket for each in turns} - {TASKS}
            await self._changed.until(lambda: buckets & self._needed <= self.cached)
            await self._cluster.cache.catch_up(merged(each.after for each in turns))
            if buckets:
                term = turns[0].term.token
                log.info("Serving %d more bucket(s).", len(buckets), extra={"term": term})

        async with running(catch_up()) as check, asyncio.TaskGroup() as tenures:
            for turn in turns:
                tenures.create_task(self._serve(turn, lambda: asyncio.shield(check)))

    async def _serve(self, turn: Turn, caught_up: Callable[[], Awaitable[None]]) -> None:
        try:
            async with turn.term:
                tenure = Tenure(self.controllers, turn.term, self._settings.identity, turn.stop, turn.bucket)
                if turn.bucket == TASKS:
                    await self._lead(tenure, caught_up)
                else:
                    await tenure.run(caught_up)
            if tenure.has_caught_up:
                turn.knew = self._cluster.cache.versions()
        finally:
            self.membership.poke()

    # The cache

    def _kept_part(self, buckets: Buckets, kind: Kind) -> Keeps | None:
        is_whole = kind.resource in self._whole or len(buckets) == COUNT
        return None if is_whole else kept_part(kind, self._cluster.kinds.values(), buckets)

    async def _keep_loading(self) -> None:
        cache = self._cluster.cache
        while True:
            await self._changed.until(lambda: self._needed != self.cached)
            needed = self._needed
            self.cached &= needed
            cache.keep_only(functools.partial(self._kept_part, needed))
            if needed != self.cached:
                await cache.fill()
            self.cached = needed
            self._changed.notify()
            self.membership.poke()

    def _load_whole(self, view: View) -> None:
        """Blocks the loop, once for each kind: `ctx.get` cannot wait, and must not give a partial view."""
        if threading.get_ident() != self._thread:

            async def on_loop() -> None:
                self._load_whole(view)

            return asyncio.run_coroutine_threadsafe(on_loop(), self._loop).result(STUCK_AFTER)
        informers = [each for each in self._cluster.cache.informers_of(view.kind) if each.store.stubs]
        name, now = view.kind.name, self._environment.clock.now
        if view.kind.resource not in self._whole:
            self._whole.add(view.kind.resource)
            advice = f"Add reads=[{name}] to have them loaded at the start."
            log.warning(
                "A handler reads another replica's %s, so all are cached from now on. %s", name, advice
            )
        if informers and now() < self._load_failure[0]:  # or pass after pass would hold up the loop
            raise Unavailable(self._load_failure[1])
        try:
            self._list_now(view.kind, informers)
        except ApiError as error:
            self._load_failure = (now() + _AFTER_A_FAILED_LOAD, str(error))
            raise
        return None

    def _list_now(self, kind: Kind, informers: Sequence[Informer]) -> None:
        for informer in self._cluster.cache.informers_of(kind):
            informer.keep_only(None)
        api, now = self._environment.connect(), self._environment.clock.now
        api = dataclasses.replace(api, attempts=1, timeout=_TIME_FOR_A_PAGE, checks_collections=False)
        give_up = now() + STUCK_AFTER * 3 / 4
        with self._environment.side_loop("list") as side, contextlib.ExitStack() as stack:
            stack.callback(lambda: side.call(api.transport.close()))
            for informer in informers:
                filling = informer.filling()
                updates = list_pages(api, informer.scope.collection)
                stack.callback(lambda pages: side.call(pages.aclose()), updates)
                while update := side.call(anext(updates, None)):
                    filling.take(update)
                    if now() > give_up:
                        raise Unavailable(f"Cannot load every {kind.name} in time. Add reads=[{kind.name}].")

    def collect(self) -> Iterator[Metric]:
        """Not while a replica that does not share holds the lock."""
        member = self.membership.member
        if member.assignment or not self.membership.holder:
            served = GaugeMetricFamily(
                "standfast_buckets_served", f"By this replica, of {COUNT} in all.", labels=["name"]
            )
            served.add_metric([self._settings.name], self.served)
            yield served
        cached = GaugeMetricFamily("standfast_objects_cached", "Not counting stubs.", labels=["kind"])
        for kind, count in self._cluster.cache.counts().items():
            cached.add_metric([kind], count)
        yield cached


def _first_in(failure: BaseException) -> BaseException:
    return _first_in(failure.exceptions[0]) if isinstance(failure, BaseExceptionGroup) else failure
