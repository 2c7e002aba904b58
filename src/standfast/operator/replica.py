"""The life of a replica. The order in `run` is the safety argument."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, disable_created_metrics

from standfast.cache.cache import Cache
from standfast.client.api import Api
from standfast.client.config.loading import ClusterConfig
from standfast.client.events import EventRecorder
from standfast.client.http.transport import Transport
from standfast.client.selectors import EVERYTHING, Selector
from standfast.leadership.election import Election
from standfast.leadership.settings import LockSettings
from standfast.leadership.stop import Stop
from standfast.leadership.term import Term
from standfast.operator.declarations import Declarations
from standfast.operator.leading import Leading
from standfast.operator.probes import LockMetrics, RequestMetrics
from standfast.operator.webhooks.server import WebhookServer, WebhookSettings
from standfast.reconcile.controller import Controller
from standfast.reconcile.metrics import ControllerMetrics, ReconcileMetrics
from standfast.reconcile.tenure import Runtime
from standfast.support.waiting import first_of, running

log = logging.getLogger("standfast")

_TIME_TO_TEAR_DOWN = 10.0


@dataclasses.dataclass(frozen=True)
class ReplicaSettings:
    lock: LockSettings
    namespaces: Sequence[str] = ()  # none: all
    selector: Selector = EVERYTHING
    grace: float = 25.0
    webhooks: WebhookSettings | None = None
    splits_children: bool = False  # they get the selector's labels, and only those that match are cached


class Replica:
    def __init__(self, declared: Declarations, config: ClusterConfig, settings: ReplicaSettings) -> None:
        self.stop = Stop(settings.grace)
        self.registry = CollectorRegistry()
        # Prometheus would store each `_created` as one more series.
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._declared = declared
        self._settings = settings
        self._api = Api.over(Transport(config, f"standfast/{declared.name}"), field_manager=declared.name)
        self._election = Election(settings.lock.open(config))
        self._cache = cache = Cache(self._api, settings.namespaces)
        self._primaries = {
            kind: cache.view(
                kind,
                selector=settings.selector,
                labels=each.labels,
                finalizer=declared.finalizer if each.finalize else "",
            )
            for kind, each in declared.kinds.items()
        }
        self._split = split = declared.only_owned_kinds if settings.splits_children else set()
        self._related = {
            kind: cache.view(kind, selector=settings.selector if kind in split else EVERYTHING)
            for kind in declared.cached_kinds
        }
        self._webhooks = None
        if settings.webhooks:
            home = settings.lock.namespace or config.namespace
            self._webhooks = WebhookServer(declared, settings.webhooks, self._api, home, self.registry)
        self._metrics = {
            kind: ControllerMetrics(kind.name.lower(), each.workers) for kind, each in declared.kinds.items()
        }
        self.registry.register(ReconcileMetrics(list(self._metrics.values())))
        self.registry.register(LockMetrics(settings.lock.name, self._election))
        self.registry.register(RequestMetrics(self._api.transport))
        self._is_set_up = False

    def problems(self) -> list[str]:
        """Why this replica is not ready. Called from the probes' thread."""
        if self.stop.is_requested:
            return ["Stopping."]
        if not self._is_set_up:
            return ["The lifespan is starting."]
        if self._webhooks and (problem := self._webhooks.problem):
            return [problem]
        return self._cache.problems or list(filter(None, [self._election.problem]))

    async def run(self) -> None:
        """Starts top down and stops bottom up. Returns after a clean stop."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._api.transport.close)
            state = await self._set_up(stack)
            stack.callback(self.stop.allow, _TIME_TO_TEAR_DOWN)
            if not self.stop.is_requested:
                if self._webhooks:  # before the caches, which may need a conversion
                    await stack.enter_async_context(self._webhooks.serving(state))
                resync = min((each.resync for each in self._declared.kinds.values()), default=60.0)
                async with self._election:
                    await first_of(self._cache.run(), self._cache.audit(resync), self._serve(state))

    async def _set_up(self, stack: contextlib.AsyncExitStack) -> object:
        state = None
        interrupt = asyncio.timeout(None)

        async def interrupt_on_stop() -> None:
            await self.stop.wait()
            interrupt.reschedule(0)

        try:
            async with interrupt, running(interrupt_on_stop()):
                if self._declared.lifespan:
                    state = await stack.enter_async_context(self._declared.lifespan())
        except TimeoutError:
            if not interrupt.expired():
                raise
        self._is_set_up = True
        return state

    async def _serve(self, state: object) -> None:
        while term := await self._campaign():
            with term.working():
                await self._lead(term, state)
            if not self.stop.is_requested:
                log.info("All work has ended. Standing by.")
        self.stop.allow(2 * self._settings.lock.timing.request_timeout + 1)
        await self._election.resign(self.stop.give_up_at)

    async def _campaign(self) -> Term | None:
        """`None` on a stop."""
        term = None

        async def win() -> None:
            nonlocal term
            await self._cache.synced()
            term = await self._election.win()

        if not self.stop.is_requested:
            await first_of(win(), self.stop.wait())
        return term

    async def _lead(self, term: Term, state: object) -> None:
        declared = self._declared
        api = dataclasses.replace(self._api, gate=term.fence, after_write=self._cache.record)
        events = EventRecorder(api, f"standfast.dev/{declared.name}", self._settings.lock.identity)
        inherited = self._settings.selector.keys if self._settings.splits_children else ()
        runtime = Runtime(
            api,
            term,
            events,
            self._primaries,
            self._related,
            declared.finalizer,
            state,
            inherited,
            self._split,
        )
        controllers = [
            Controller(runtime, each, self._metrics[kind]) for kind, each in declared.kinds.items()
        ]
        await Leading(runtime, self._cache, declared.jobs, self.stop).run(controllers)
