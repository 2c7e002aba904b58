"""Answering a ConversionReview with typed functions."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from standfast.kinds.base.resource import ObjectMeta, Progress, Resource, Status, kind_of
from standfast.kinds.base.wire import Json, decode, to_manifest
from standfast.operator.webhooks.partial import convert_part, may_be_part
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.redaction import as_message

log = logging.getLogger("standfast")

Step = tuple[type[Resource], type[Resource]]
Converters = Mapping[Step, Callable[[Any], Any]]

CONVERT_PATH = "/convert"


class ConversionRequest(msgspec.Struct):
    uid: str
    desired: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Json]


def versions_of(converters: Converters) -> dict[str, list[type[Resource]]]:
    """By the name of their CRD. Raises unless each version can become each other."""
    found: dict[str, list[type[Resource]]] = {}
    for cls in dict.fromkeys(cls for source, target in converters for cls in (target, source)):
        found.setdefault(kind_of(cls).resource, []).append(cls)
    for classes in found.values():
        for source in classes:
            for target in classes:
                route(converters, source, kind_of(target).api_version)
    return found


def convert(converters: Converters, request: ConversionRequest) -> Json:
    try:
        objects = [converted(converters, each, request.desired) for each in request.objects]
    except Exception as error:
        log.error(
            "A conversion failed: %s",
            describe(error),
            exc_info=None if isinstance(error, StandfastError) else error,
        )
        return {
            "uid": request.uid,
            "result": {"status": "Failure", "message": as_message(describe(error), 4096)},
        }
    return {"uid": request.uid, "result": {"status": "Success"}, "convertedObjects": objects}


def class_of(converters: Converters, obj: Json) -> type[Resource] | None:
    identity = (obj["apiVersion"], obj["kind"])
    return next(
        (each for each, _ in converters if (kind_of(each).api_version, kind_of(each).name) == identity), None
    )


def converted(converters: Converters, stored: Json, desired: str) -> Json:
    if stored["apiVersion"] == desired:
        return stored
    if (cls := class_of(converters, stored)) is None:
        raise UsageError(
            f"Nothing converts {stored['kind']} from {stored['apiVersion']}. Add an @operator.convert."
        )
    steps, metadata = route(converters, cls, desired), stored.get("metadata") or {}

    def follow_route(obj: Resource) -> Resource:
        for step in steps:
            obj = _carry_over(obj, converters[step](obj), step[1])
        return obj

    result = convert_part(stored, cls, steps[-1][1], follow_route) if may_be_part(stored, cls) else None
    if result is None:
        result = to_manifest(follow_route(decode(cls, msgspec.json.encode(stored))))
    changeable = {key: result.get("metadata", {}).get(key, {}) for key in ("labels", "annotations")}
    return result | {"apiVersion": desired, "kind": stored["kind"], "metadata": metadata | changeable}


def _carry_over(source: Resource, result: object, target: type[Resource]) -> Resource:
    """What the runtime keeps is the same in every version, and too easy to forget."""
    if not isinstance(result, target):
        raise UsageError(f"A function that converts to {target.__name__} returned {type(result).__name__}.")
    if result.metadata == ObjectMeta():
        result.metadata = source.metadata
    old, new = getattr(source, "status", None), getattr(result, "status", None)
    if isinstance(old, Status) and isinstance(new, Status) and not new.conditions:
        new.conditions, new.observed_generation = old.conditions, old.observed_generation
    if isinstance(old, Progress) and isinstance(new, Progress):
        new.steps, new.timers = new.steps or old.steps, new.timers or old.timers
    return result


def route(converters: Converters, source: type[Resource], desired: str) -> list[Step]:
    routes: list[tuple[type[Resource], list[Step]]] = [(source, [])]
    for reached, steps in routes:  # grows as it goes, so the shortest comes first
        if kind_of(reached).api_version == desired:
            return steps
        seen = {cls for cls, _ in routes}
        routes += [
            (step[1], [*steps, step]) for step in converters if step[0] is reached and step[1] not in seen
        ]
    raise UsageError(
        f"Nothing converts {source.__name__} to {desired}. Add an @operator.convert for that way too."
    )
