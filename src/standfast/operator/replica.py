"""The life of a replica. The order in `run` is the safety argument."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from standfast.client.environment import Environment
from standfast.leadership.election import Election
from standfast.leadership.stop import Stop
from standfast.operator.declarations import Declarations
from standfast.operator.probes import LockMetrics, RequestMetrics, serve_probes, url_of
from standfast.operator.ready_checks import ReadyChecks
from standfast.operator.settings import ReplicaSettings
from standfast.operator.why import serve_why
from standfast.reconcile.cluster import Cluster, Observer
from standfast.reconcile.controllers import Controllers
from standfast.reconcile.declaration import Job
from standfast.reconcile.metrics import ReconcileMetrics
from standfast.reconcile.tenure import Tenure
from standfast.reconcile.user_code import containing_exits
from standfast.reconcile.why.answers import Answer
from standfast.support.errors import StandfastError, describe
from standfast.support.waiting import Notifier, cancelled_by, first_of, running, uninterrupted

if TYPE_CHECKING:
    from standfast.leadership.sharing.membership import Membership

log = logging.getLogger("standfast")

_TIME_TO_TEAR_DOWN = 10.0
_PATIENCE_AFTER_A_FAULT = 2.0
_PATIENCE_WITH_THE_LOCK = 0.25


class Replica:
    def __init__(
        self,
        declared: Declarations,
        settings: ReplicaSettings,
        environment: Environment,
        observer: Observer | None = None,
    ) -> None:
        api = environment.connect(f"standfast/{declared.name}", field_manager=declared.name)
        self.url = url_of(settings.probes) if settings.probes else None
        self.why_address = url_of(settings.why).removeprefix("http://") if settings.why else None
        self.stop = Stop(settings.grace, environment)
        self.cluster = Cluster(
            api,
            declared.kinds,
            declared.finalizer,
            declared.inherits,
            settings.namespaces,
            settings.selector,
            settings.splits_children,
            observer,
        )
        self.registry = CollectorRegistry()
        self.election: Election | Membership
        self.sharing = None
        if settings.shares:
            from standfast.operator.sharing import Sharing

            self.sharing = Sharing(self.cluster, settings.lock, self.stop, environment)
            self.election = self.sharing.membership
            self.registry.register(self.sharing)
        else:
            self.election = Election(settings.lock, self.stop, environment)
        self.registry.register(ReconcileMetrics(list(self.cluster.metrics.values())))
        self.registry.register(LockMetrics(settings.lock.name, self.election))
        self.registry.register(RequestMetrics(api.transport))
        self._declared = declared
        self._settings = settings
        self._environment = environment
        self.tenure: Tenure | None = None
        self._checks = ReadyChecks(declared.ready_checks)
        self._webhooks = None
        if settings.webhooks:
            from standfast.operator.webhooks.server import WebhookServer  # aiohttp is slow to import

            home = settings.lock.namespace or environment.config.namespace
            self._webhooks = WebhookServer(declared, settings.webhooks, api, home, self.registry)
        self._is_set_up = self._has_begun_work = self._has_seen_lock = False
        self._progress = Notifier()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Replica"]:
        """`run`, beside a block that begins once the lifespan has. However that ends, it stops cleanly."""
        life = asyncio.create_task(self.run(), name=f"operator {self._declared.name}")

        async def failure() -> None:
            await asyncio.wait([life])
            if not (life.cancelled() or life.exception()):
                await asyncio.Future()

        async def end() -> None:
            while (await asyncio.wait([life], timeout=_PATIENCE_AFTER_A_FAULT))[1]:
                if self.stop.fatal_fault:  # so no deadline is kept any more
                    life.cancel()
            life.result()

        try:
            await first_of(asyncio.wait([life]), self._progress.until(lambda: self._is_set_up))
            if life.done():
                life.result()
            async with cancelled_by(failure()):
                yield self
        finally:
            self.stop.request()
            await uninterrupted(end())

    async def run(self) -> None:
        """Starts top down and stops bottom up. Returns after a clean stop."""
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._mark_stopped)
            await stack.enter_async_context(self._probes_and_watchdog())
            stack.enter_context(containing_exits())
            if self._settings.why:
                await stack.enter_async_context(running(serve_why(self._settings.why, self._who_answers)))
            stack.push_async_callback(self.cluster.api.transport.close)
            stack.callback(lambda: self.cluster.executor.shutdown(wait=not self.stop.fatal_fault))
            async with cancelled_by(self.stop.wait()):
                if self._declared.lifespan:
                    self.cluster.state = await stack.enter_async_context(self._declared.lifespan())
            self._is_set_up = True
            self._progress.notify()
            stack.callback(self.stop.allow, _TIME_TO_TEAR_DOWN)
            if self.stop.is_requested:
                return
            if self._webhooks:  # before the caches, which may need a conversion
                await stack.enter_async_context(self._webhooks.serving(self.cluster.state))
            cache = self.cluster.cache
            resync = min((each.resync for each in self._declared.kinds.values()), default=60.0)
            work = self.sharing.run(self._lead) if self.sharing else self._lead_terms()
            await first_of(self._load(), cache.audit(resync), self._checks.run(self.cluster.state), work)

    async def _load(self) -> None:
        """After a look at the lock. If that is free and stays so, the first lists need no check."""
        await self._progress.until(lambda: self._has_seen_lock or self.sharing, _PATIENCE_WITH_THE_LOCK)
        await self.cluster.cache.run()

    async def _lead_terms(self) -> None:
        election, cache = self.election, self.cluster.cache
        assert isinstance(election, Election)

        async def loaded() -> None:
            if not self._has_seen_lock:
                await election.look()
                self._has_seen_lock = True
                self._progress.notify()
            await cache.synced()

        async with election:
            while term := await election.win(once=loaded):
                async with term:
                    with (controllers := Controllers(self.cluster)).collecting():
                        tenure = Tenure(controllers, term, self._settings.lock.identity, self.stop)
                        # After a restore of etcd, the last leader's cache is as wrong as ours.
                        await self._lead(tenure, functools.partial(cache.catch_up, since=term.free_since))

    async def _lead(self, tenure: Tenure, caught_up: Callable[[], Awaitable[None]]) -> None:
        def on_start() -> None:
            log.info("Leading.", extra={"term": tenure.term.token})
            self._has_begun_work = True
            self._progress.notify()

        self._has_begun_work, self.tenure = False, tenure
        try:
            await tenure.run(caught_up, [*self._declared.jobs, *self._migrations(tenure)], on_start=on_start)
        finally:
            self.tenure = None

    def _migrations(self, tenure: Tenure) -> Iterator[Job]:
        for kind in self._declared.migrated:
            from standfast.operator.migration import Migration

            yield Migration(tenure.api, kind, self._settings.namespaces).migrate

    @property
    def is_leading(self) -> bool:
        return self._has_begun_work and self.election.is_leading

    async def wait_leading(self) -> None:
        await self._progress.until(lambda: self.is_leading or self.stop.is_requested)
        if not self.is_leading:
            raise StandfastError(f"The operator {self._declared.name} has stopped, so it will not lead.")

    def problems(self) -> list[str]:
        """Called from the probes' thread too."""
        if self.stop.is_requested:
            return ["Stopping."]
        if not self._is_set_up:
            return ["The lifespan is starting."]
        if self._webhooks and (problem := self._webhooks.problem):
            return [problem]
        own = self.cluster.cache.problems or list(filter(None, [self.election.problem]))
        return own + self._checks.problems

    def _who_answers(self) -> tuple[Answer, Controllers | None]:
        identity, leads = self._settings.lock.identity, self.is_leading
        answer = Answer(self._declared.name, identity, leads, identity if leads else self.election.holder)
        if self.sharing and self.sharing.served:
            return replace(answer, buckets=self.sharing.served), self.sharing.controllers
        return answer, self.tenure.controllers if self.tenure and leads else None

    def _mark_stopped(self) -> None:
        self.stop.request()
        self._progress.notify()
        if self.stop.fatal_fault:
            raise StandfastError(self.stop.fatal_fault)

    @contextlib.asynccontextmanager
    async def _probes_and_watchdog(self) -> AsyncIterator[None]:
        """On a thread of their own, since the event loop may be the very thing that is stuck."""

        async def serve() -> None:
            listener = self._settings.probes
            probes = [serve_probes(listener, self.problems, self.registry)] if listener else []
            try:
                await first_of(self.stop.watch_over_loop(), *probes)
            except Exception as error:
                self.stop.fatal(f"Exiting: probes can no longer be served. {describe(error)}")

        with self._environment.side_loop("probes") as side:
            serving = side.start(serve())
            try:
                yield
            finally:
                serving.cancel()
