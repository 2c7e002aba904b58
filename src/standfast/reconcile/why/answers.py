"""What a replica answers about one object, or about all of them."""

from __future__ import annotations

import asyncio
import heapq
from collections import Counter
from datetime import timedelta
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.reconcile.brake import Loop
from standfast.reconcile.pause import pause_in
from standfast.reconcile.why.history import Kept
from standfast.reconcile.why.records import Record, shown
from standfast.support.clock import format_micro_time

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller
    from standfast.reconcile.controllers import Controllers

_MOST_LISTED = 10
_ROUNDS_OF_A_FIGHT = 4  # among ten passes, of which our own write may wake every other one
_SLOWEST_ROUND = 60.0


class Next(msgspec.Struct, omit_defaults=True):
    reason: str  # one of the queue's, "running" or "paused"
    seconds: float  # from now
    timer: str = ""


class WriteLoop(msgspec.Struct, frozen=True):
    object: str  # that is written
    paths: tuple[str, ...]
    writers: tuple[str, ...]  # ours first. Alone, it is its own cause.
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
    buckets: int = 0  # that it serves under --share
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
    kind, cluster = controller.declared.kind, controller.cluster
    kept, now, wall = cluster.history.passes_of((kind, key)), _now(), cluster.api.clock.wall_time()
    if not (kept or (controller.primaries.covers(key.namespace) and controller.primaries.get(key))):
        error = (
            f"The operator {answer.operator} handles no {kind.name} {key}. Check the name and --namespace, "
            "and that the operator's own namespaces and labels take it in."
        )
        return replace(answer, error=error)
    if not controller.tenure_of(key):
        error = f"{answer.replica} does not serve the {kind.name} {key} just now. Ask again, without --at."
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
    loop = _loop_of(controller, key, kept, passes)
    return replace(answer, object=f"{kind.name} {key}", passes=passes, loop=loop, next=coming)


def about_all(answer: Answer, controllers: Controllers, kind: Kind | None, namespace: str) -> Answer:
    now, ranked, failing = _now(), list[Ranked](), list[Ranked]()
    for (of, key), recent in controllers.cluster.history.recent():
        controller = controllers[of]
        is_in_scope = namespace in ("", key.namespace) or (kind and not kind.namespaced)
        if kind in (None, of) and is_in_scope and controller.tenure_of(key) and controller.primaries.get(key):
            records = [each.record for each in recent.kept]
            latest = {each.timer: each for each in records}  # of the passes, and of each timer
            failed = next((each for each in latest.values() if each.has_failed), None)
            outcome, loop = (failed or records[-1]).outcome, _loop_of(controller, key, recent.kept, records)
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


def _now() -> float:
    return asyncio.get_running_loop().time()


def _loop_of(controller: Controller, key: Key, kept: list[Kept], records: list[Record]) -> WriteLoop | None:
    now, us = _now(), controller.cluster.api.field_manager
    if loop := controller.brake.loop_of(key, now):
        found: WriteLoop | None = _slowed(loop, records, us)
    else:
        found = _fight_in(kept, records, us, now)
    entry = found and controller.primaries.get(key)
    return found if entry and pause_in(entry.raw) is None else None


def _fight_in(kept: list[Kept], records: list[Record], us: str, now: float) -> WriteLoop | None:
    """One that the brake lets be, because the other writer is slow. Its own brake may be the reason."""
    rounds, found = Counter[WriteLoop](), None
    for each, record in zip(kept, records, strict=True):
        written = {(write.object, path) for write in record.writes for path in write.paths}
        for cause in record.causes:
            paths = tuple(path for path in cause.paths if (cause.object, path) in written)
            if paths and cause.managers not in ((), (us,)):
                rounds[fight := WriteLoop(cause.object, paths, (us, *cause.managers), 0)] += each.times
                if rounds[fight] >= _ROUNDS_OF_A_FIGHT and now < each.began + _SLOWEST_ROUND:
                    found = replace(fight, rounds=rounds[fight])
    return found


def _slowed(loop: Loop, records: list[Record], us: str) -> WriteLoop:
    (kind, written), paths = next(iter(loop.written.items()))
    name = f"{kind.name} {written}"
    causes = [cause for each in reversed(records) for cause in each.causes if cause.object == name]
    # In a quick fight, the brake may take a round for our own.
    unnamed = () if loop.is_own else ("another writer",)
    others = next((cause.managers for cause in causes if cause.managers not in ((), (us,))), unnamed)
    return WriteLoop(name, shown(list(paths)), (us, *others), loop.rounds)
