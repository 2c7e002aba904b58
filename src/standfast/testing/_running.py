"""Waiting for an operator under test."""

import asyncio
import collections
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator

from standfast.client import Client, NotFound
from standfast.kinds._resource import Condition, Resource, kind_of
from standfast.kinds._wire import R, plain
from standfast.operator.declarations import Declarations
from standfast.support.durations import require_seconds
from standfast.support.errors import UsageError
from standfast.testing._in_process import ObservedReplica

_PAUSE = 0.02
_MOST_ERRORS = 5


class Running:
    """An operator inside `async with cluster.run(operator) as running:`."""

    def __init__(
        self, client: Client, declared: Declarations, replica: ObservedReplica, errors: "LastErrors"
    ) -> None:
        self._client = client
        self._declared = declared
        self._replica = replica
        self._errors = errors

    async def settled(self, obj: R, *, reason: str | None = None, timeout: float = 20.0) -> R:
        """The fresh object, once the operator has dealt with every change so far and it is Ready.

        With `reason`, it waits for that outcome instead, whether Ready or not.
        """
        __tracebackhide__ = True
        kind = kind_of(_class_of(obj))
        if kind not in self._declared.kinds:
            raise UsageError(
                f"Operator {self._declared.name!r} has no handler for {kind.name}. "
                "Wait for the object that owns or refers to it."
            )
        found = obj

        async def is_settled() -> bool:
            nonlocal found
            if not (fresh := await self._read(obj)) or not self._has_outcome(fresh, reason):
                return False
            # That outcome may be older than a change to a child, which the operator has yet to hear of.
            await self._replica.catch_up()
            if self._replica.has_work_for(kind, fresh.metadata.uid or ""):
                return False
            found = fresh
            again = await self._read(obj)
            is_same = again and again.metadata.resource_version == fresh.metadata.resource_version
            return bool(is_same) and self._has_outcome(fresh, reason)

        await self._wait(is_settled, obj, f"be {reason or 'Ready'}", timeout)
        return found

    async def gone(self, obj: Resource, *, timeout: float = 20.0) -> None:
        """Waits until the object, which you have deleted, no longer exists."""
        __tracebackhide__ = True
        _class_of(obj)

        async def is_gone() -> bool:
            fresh = await self._read(obj)
            return fresh is None or (obj.metadata.uid or fresh.metadata.uid) != fresh.metadata.uid

        await self._wait(is_gone, obj, "be gone", timeout)

    def _has_outcome(self, obj: Resource, reason: str | None) -> bool:
        declared = self._declared.kinds[kind_of(type(obj))]
        if declared.reconcile is None:
            return reason is None and self._declared.finalizer in obj.metadata.finalizers
        if declared.keeps_ready:
            ready = current_ready(obj)
            return ready is not None and (ready.reason == reason if reason else ready.status == "True")
        outcome = self._replica.outcomes.get(obj.metadata.uid or "")
        if outcome is None or outcome.generation != obj.metadata.generation:
            return False
        return outcome.verdict.reason == reason if reason else outcome.verdict.ready

    async def _read(self, obj: R) -> R | None:
        try:
            return await self._client.get(type(obj), obj.metadata.name, namespace=obj.metadata.namespace)
        except NotFound:
            return None

    async def _wait(
        self, is_done: Callable[[], Awaitable[bool]], obj: Resource, goal: str, timeout: float
    ) -> None:
        __tracebackhide__ = True
        if self._replica.stop.is_requested:
            raise UsageError("The operator has stopped. Wait inside the `async with cluster.run(...)` block.")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(require_seconds("timeout", timeout)):
                while not await is_done():
                    self._errors.check()
                    await asyncio.sleep(_PAUSE)
                return
        headline = f"Waited {timeout:g}s in vain for {type(obj).__name__} {obj.metadata.name} to {goal}."
        lines = [headline, *self._describe(await self._read(obj)), *self._errors.report()]
        raise AssertionError("\n".join(lines))

    def _describe(self, obj: Resource | None) -> Iterator[str]:
        if obj is None:
            yield "It does not exist."
            return
        meta = obj.metadata
        if meta.deletion_timestamp:
            yield f"It is being deleted, and waits for: {', '.join(meta.finalizers)}."
        status = plain(getattr(obj, "status", None))
        conditions = (status.get("conditions") if isinstance(status, dict) else None) or []
        yield f"Its conditions, at generation {meta.generation}:" if conditions else "It has no conditions."
        for each in conditions:
            seen = f" (generation {each['observedGeneration']})" if "observedGeneration" in each else ""
            why = f"{each.get('reason', '')}{seen} {each.get('message', '')}"
            yield f"  {each.get('type')}={each.get('status')} {why}".rstrip()
        if outcome := self._replica.outcomes.get(meta.uid or ""):
            yield f"Its last reconcile ended as {outcome.verdict.reason}. {outcome.verdict.message}".rstrip()
        else:
            yield "The reconcile handler has not finished a call for it."
        if self._replica.has_work_for(kind_of(type(obj)), meta.uid or ""):
            yield "The operator is still at work."


class LastErrors(logging.Handler):
    """What went wrong in a replica: its warnings and errors, the requests it was forbidden, and its death."""

    def __init__(self, replica: ObservedReplica, life: asyncio.Task[None], *, fail_on_403: bool) -> None:
        super().__init__(logging.WARNING)
        self._replica = replica
        self._life = life
        self._fail_on_403 = fail_on_403
        self._texts: collections.deque[str] = collections.deque(maxlen=_MOST_ERRORS)

    def emit(self, record: logging.LogRecord) -> None:
        subject = getattr(record, "subject", {})
        about = f"{subject['kind']} {subject['name']}: " if "kind" in subject and "name" in subject else ""
        if (text := about + self.format(record)) not in self._texts:
            self._texts.append(text)

    def report(self) -> list[str]:
        if not self._texts:
            return ["The operator logged no errors."]
        return ["The operator's last errors:", *("  " + text.replace("\n", "\n  ") for text in self._texts)]

    def check(self) -> None:
        """Raises what no further waiting can mend."""
        __tracebackhide__ = True
        if self._life.done():
            self._life.result()
        if self._fail_on_403 and self._replica.forbidden:
            refusals = "".join(f"\n  {each}" for each in self._replica.forbidden)
            raise AssertionError(
                f"The operator was refused under its generated RBAC:{refusals}\n"
                'Declare the kind in owns=, watches= or reads=, or add permissions={Kind: ["verb"]}.'
            )


def current_ready(obj: Resource) -> Condition | None:
    """The Ready condition, unless it is about an earlier generation."""
    conditions: list[Condition] = getattr(getattr(obj, "status", None), "conditions", None) or []
    ready = next((each for each in conditions if each.type == "Ready"), None)
    return ready if ready and ready.observed_generation == obj.metadata.generation else None


def _class_of(obj: R) -> type[R]:
    if not isinstance(obj, Resource):
        raise UsageError(
            f"Give a typed object, not a {type(obj).__name__}. Read it with cluster.client.get(Kind, name)."
        )
    return type(obj)
