"""Runs a pass or a timer, and leaves its cause in the history, the debug log and the span."""

import logging
from collections.abc import Awaitable

from standfast.client.address import Key
from standfast.reconcile.outcomes import RECONCILED
from standfast.reconcile.queue import Result
from standfast.reconcile.visit import SideVisit, Visit
from standfast.reconcile.why.records import Cause, Record, causes_of
from standfast.support import tracing
from standfast.support.redaction import as_reason


def run_told(visit: Visit, key: Key, reason: str) -> Awaitable[Result]:
    """With its cause in the debug log and on its span, where those are on. `reason` is the queue's."""
    is_logged, is_traced = visit.log.logger.isEnabledFor(logging.DEBUG), tracing.is_on()
    if not (is_logged or is_traced):
        return visit.run()
    causes = _causes(visit, key, reason)
    visit.log.debug("Woken by %s.", cause := _in_words(causes), extra={"cause": cause})
    return _traced(visit, key, causes) if is_traced else visit.run()


def remember(visit: Visit, key: Key, reason: str, began: float, seconds: float) -> None:
    history, writes, target = visit.tenure.cluster.history, visit.writes, (visit.declared.kind, key)
    is_quiet = visit.verdict is RECONCILED and not (writes.causes or writes.sent or visit.is_void)
    if is_quiet and reason in ("start", "resync"):
        history.add_quiet(target, reason, began, seconds)
    else:
        history.add(target, _record_of(visit, _causes(visit, key, reason)), began, seconds)


def _causes(visit: Visit, key: Key, reason: str) -> tuple[Cause, ...]:
    return causes_of((visit.declared.kind, key), reason, visit.writes.causes, visit.tenure.api.field_manager)


async def _traced(visit: Visit, key: Key, causes: tuple[Cause, ...]) -> Result:
    kind = visit.declared.kind.name
    about = {"standfast.kind": kind, "k8s.namespace.name": key.namespace, "standfast.name": key.name}
    about["standfast.cause"] = _in_words(causes)
    with tracing.span(f"{visit.title} {kind}", about, starts_trace=True):
        result = await visit.run()
        verdict = visit.verdict
        tracing.annotate({"standfast.reason": verdict.reason})
        if result.failed or verdict.is_stalled:
            tracing.fail(verdict.reason, verdict.message, verdict.bug)
    return result


def _record_of(visit: Visit, causes: tuple[Cause, ...]) -> Record:
    verdict, writes = visit.verdict, visit.writes
    outcome = "Skipped" if visit.is_void else verdict.reason if verdict.ready else as_reason(verdict.reason)
    outcome += f" ({type(verdict.bug).__name__})" if verdict.bug else ""
    timer = visit.work.name if isinstance(visit, SideVisit) else ""
    return Record(causes, outcome, writes.sent, writes.more_sent, timer, verdict.outcome == "error")


def _in_words(causes: tuple[Cause, ...]) -> str:
    return "; ".join(map(str, causes))
