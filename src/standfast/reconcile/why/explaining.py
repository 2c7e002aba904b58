"""Runs a pass or a timer, and leaves its cause in the history, the debug log and the span."""

import logging

from standfast.client.address import Key
from standfast.reconcile.outcomes import RECONCILED
from standfast.reconcile.queue import Result
from standfast.reconcile.visit import SideVisit, Visit
from standfast.reconcile.why.records import Cause, Record, causes_of
from standfast.support import tracing
from standfast.support.redaction import as_reason

_ROUTINE = {each: (Cause(each),) for each in ("start", "resync")}


async def run_explained(visit: Visit, key: Key, reason: str) -> Result:
    """`reason` is the queue's."""
    tenure, writes, target = visit.tenure, visit.writes, (visit.declared.kind, key)
    began, is_routine = tenure.loop.time(), reason in _ROUTINE and not writes.causes
    causes = (
        _ROUTINE[reason] if is_routine else causes_of(target, reason, writes.causes, tenure.api.field_manager)
    )
    if visit.log.logger.isEnabledFor(logging.DEBUG):
        visit.log.debug("Woken by %s.", cause := _in_words(causes), extra={"cause": cause})
    result = await (_traced(visit, key, causes) if tracing.is_on() else visit.run())
    seconds = tenure.loop.time() - began
    if is_routine and visit.verdict is RECONCILED and not (writes.sent or visit.is_void):
        tenure.cluster.history.add_quiet(target, reason, began, seconds)
    else:
        tenure.cluster.history.add(target, _record_of(visit, causes), began, seconds)
    return result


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
