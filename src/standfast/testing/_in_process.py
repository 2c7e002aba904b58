"""A replica inside the test's own event loop."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from standfast.client.config import ClusterConfig
from standfast.client.errors import ApiError, Forbidden
from standfast.kinds._kind import Kind
from standfast.kinds._resource import Resource
from standfast.operator.declarations import Declarations
from standfast.operator.replica import Replica, ReplicaSettings
from standfast.reconcile.declaration import Declaration, Handler
from standfast.reconcile.verdict import RECONCILED, Verdict, timed_out, verdict_on
from standfast.support import clock
from standfast.support.errors import StandfastError

_TIME_TO_START = 30.0


class Outcome(NamedTuple):
    generation: int | None
    verdict: Verdict


class ObservedReplica(Replica):
    """Tells what cannot be seen from the cluster: whether work is left, and how handlers ended."""

    def __init__(self, declared: Declarations, config: ClusterConfig, settings: ReplicaSettings) -> None:
        self.outcomes: dict[str, Outcome] = {}  # by UID
        self.forbidden: list[str] = []
        self.has_started = False
        self._in_handler: dict[str, Kind] = {}  # by UID
        kinds = {
            kind: dataclasses.replace(each, reconcile=self._observed(each, each.reconcile))
            if each.reconcile
            else each
            for kind, each in declared.kinds.items()
        }
        jobs = [*declared.jobs, self._note_start]
        super().__init__(dataclasses.replace(declared, kinds=kinds, jobs=jobs), config, settings)
        self._api.transport.on_refusal = self._note_refusal

    async def catch_up(self) -> None:
        """Returns once each write made before the call has queued the passes that it earns."""
        await self._cache.catch_up()

    def has_work_for(self, kind: Kind, uid: str) -> bool:
        """Any pass may lead to one for this object, but a slow handler of its siblings must not hide it."""
        siblings = sum(of == kind and other != uid for other, of in self._in_handler.items())
        passes = sum(each.active + sum(each.depths()) for each in self._metrics.values())
        return not self.has_started or passes > siblings

    async def _note_start(self) -> None:
        """Tasks start after every object has been queued."""
        self.has_started = True

    def _observed(self, declared: Declaration, handler: Handler) -> Handler:
        async def observed(obj: Resource, ctx: Any) -> None:
            uid, generation, verdict = obj.metadata.uid or "", obj.metadata.generation, RECONCILED
            self._in_handler[uid] = declared.kind
            try:
                await handler(obj, ctx)
            except BaseException as error:
                is_cancelled = isinstance(error, asyncio.CancelledError)
                verdict = timed_out(declared.timeout) if is_cancelled else verdict_on(error)
                raise
            finally:
                del self._in_handler[uid]
                self.outcomes[uid] = Outcome(generation, verdict)

        return observed

    def _note_refusal(self, error: ApiError) -> None:
        """From the transport, since a handler may catch the error, and a refused Event raises none."""
        if error.status == 403 and isinstance(error, Forbidden) and str(error) not in self.forbidden:
            self.forbidden.append(str(error))


@contextlib.asynccontextmanager
async def alive(replica: Replica) -> AsyncIterator[asyncio.Task[None]]:
    """Leaving the block is a clean stop, and raises what the replica died of."""
    life = asyncio.create_task(replica.run())
    try:
        yield life
    finally:
        replica.stop.request()
        await life


async def becomes_ready(replica: Replica, check: Callable[[], object]) -> None:
    """`check` raises if there is no use in waiting."""
    __tracebackhide__ = True
    deadline = clock.now() + _TIME_TO_START
    while problems := replica.problems():
        if clock.now() > deadline:
            raise StandfastError(f"The operator is not ready after {_TIME_TO_START:g}s. {' '.join(problems)}")
        await asyncio.sleep(0.02)
        check()
