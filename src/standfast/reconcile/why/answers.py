"""What a replica answers about one object, or about all of them."""

from __future__ import annotations

import heapq
from datetime import timedelta
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.reconcile.fields import show_paths
from standfast.reconcile.why.records import Record
from standfast.support.clock import format_micro_time

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller
    from standfast.reconcile.tenure import Tenure

_MOST_LISTED = 10


class Next(msgspec.Struct, omit_defaults=True):
    reason: str  # one of the queue's, or "running"
    seconds: float  # from now
    timer: str = ""


class WriteLoop(msgspec.Struct):
    object: str  # that is written
    paths: list[str]
    writers: list[str]  # ours first. Alone, it is its own cause.
    rounds: int


class Ranked(msgspec.Struct, omit_defaults=True):
    object: str
    passes: int
    writes: int
    seconds: float  # in which they came
    outcome: str
    loop: WriteLoop | None = None


class Answer(msgspec.Struct, omit_defaults=True, rename="camel"):
    operator: str
    replica: str
    is_leading: bool
    leader: str = ""  # as a standby knows it
    error: str = ""
    object: str = ""
    passes: list[Record] = []
    loop: WriteLoop | None = None
    next: list[Next] = []
    busiest: list[Ranked] = []
    failing: list[Ranked] = []


def names_of(kind: Kind) -> list[str]:
    """As kubectl takes them, in lower case."""
    singular = kind.name.lower()
    return list(
        dict.fromkeys(
            [kind.resource, kind.plural, singular, f"{singular}.{kind.group}".rstrip("."), *kind.short_names]
        )
    )


def about_object(answer: Answer, controller: Controller, key: Key) -> Answer:
    kind, tenure = controller.declared.kind, controller.tenure
    kept, now, wall = (
        tenure.cluster.history.passes_of((kind, key)),
        tenure.loop.time(),
        tenure.api.clock.wall_time(),
    )
    if not (kept or (controller.primaries.covers(key.namespace) and controller.primaries.get(key))):
        error = (
            f"The operator {answer.operator} handles no {kind.name} {key}. Check the name and --namespace, "
            "and that the operator's own namespaces and labels take it in."
        )
        return replace(answer, error=error)
    passes = [
        replace(
            each.record,
            at=format_micro_time(wall - timedelta(seconds=now - each.began)),
            seconds=round(each.seconds, 3),
            times=each.times,
        )
        for each in kept
    ]
    coming = [
        Next(reason, round(max(0.0, at - now), 3), timer) for reason, at, timer in controller.coming(key)
    ]
    loop = _loop_of(controller, key, passes)
    return replace(answer, object=f"{kind.name} {key}", passes=passes, loop=loop, next=coming)


def about_all(answer: Answer, tenure: Tenure, kind: Kind | None, namespace: str) -> Answer:
    now, ranked, failing = tenure.loop.time(), list[Ranked](), list[Ranked]()
    for (of, key), recent in tenure.cluster.history.recent():
        controller = tenure.controllers[of]
        if kind in (None, of) and namespace in ("", key.namespace) and controller.primaries.get(key):
            records = [each.record for each in recent.kept]
            latest = {each.timer: each for each in records}  # of the passes, and of each timer
            failed = next((each for each in latest.values() if each.has_failed), None)
            outcome, loop = (failed or records[-1]).outcome, _loop_of(controller, key, records)
            ranked.append(
                Ranked(
                    f"{of.name} {key}", recent.passes, recent.writes, round(now - recent.since), outcome, loop
                )
            )
            failing += ranked[-1:] if failed else ()

    def top(found: list[Ranked]) -> list[Ranked]:
        return heapq.nlargest(
            _MOST_LISTED, found, lambda each: (bool(each.loop), each.passes / (each.seconds + 60))
        )

    return replace(answer, busiest=top(ranked), failing=top(failing))


def _loop_of(controller: Controller, key: Key, records: list[Record]) -> WriteLoop | None:
    if (loop := controller.brake.loop_of(key, controller.tenure.loop.time())) is None:
        return None
    (kind, written), paths = next(iter(loop.written.items()))
    name, us = f"{kind.name} {written}", controller.tenure.api.field_manager
    causes = [cause for each in reversed(records) for cause in each.causes if cause.object == name]
    others = next(
        (cause.managers for cause in causes if cause.managers not in ((), (us,))), ("another writer",)
    )
    return WriteLoop(
        name, [show_paths([each]) for each in paths][:8], [us, *(() if loop.is_own else others)], loop.rounds
    )
