"""What the way in which a pass has ended means for the plan. No I/O."""

import re

from standfast.client.errors import ApiError, Forbidden, refusal_of
from standfast.plan.findings import Topic
from standfast.plan.writes import Writer
from standfast.reconcile.outcomes import Verdict

_TOPICS: dict[str, Topic] = {"InvalidObject": "misfit", "Immutable": "refused", "Refused": "refused"}
_BY_RBAC = re.compile(r'User ".*" cannot \w+ resource "')


def ending_of(writer: Writer, verdict: Verdict) -> tuple[Topic, str] | None:
    """`None` where it ran to its end, and all went well."""
    said = f"{verdict.reason}: {verdict.message}" if verdict.message else f"{verdict.reason}."
    refusals = writer.refusals.values()
    if writer.stopped:
        return "unknown", writer.stopped
    if yours := next(filter(_is_by_rbac, refusals), None):
        return "unknown", f"A dry run takes the right to write. {yours}"
    if verdict.is_paused:
        return "note", f"It is paused: {verdict.message}" if verdict.message else "It is paused."
    if topic := _TOPICS.get(verdict.reason):
        return topic, verdict.message
    if refusals:
        return "refused", " ".join(map(str, refusals)) if verdict.ready else verdict.message
    if verdict.outcome == "waiting" or verdict.is_timeout:
        return "unknown", f"It would wait. {said}"
    return None if verdict.ready else ("fails", said)


def _is_by_rbac(error: ApiError) -> bool:
    return isinstance(error, Forbidden) and bool(_BY_RBAC.search(refusal_of(error).message))
