"""Edits that a user might make to a sample, derived from it and its schema. No I/O."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from standfast.kinds.base.wire import Json, plain
from standfast.reconcile.fields import ABSENT, Path, parts_of, show_paths, value_at, without

_NOT_CONTENT = ("apiVersion", "kind", "metadata", "status")


class Edit(NamedTuple):
    what: str  # as in "dropping spec.extra"
    samples: list[Json]  # all of them, afterwards


def derived(
    samples: list[Json], stored: dict[int, Json], crds: Sequence[Json], seed: int, most: int
) -> list[Edit]:
    """`stored` has the samples to edit, by place, with the server's defaults. Each way gets its turn."""
    ways: dict[str, list[Edit]] = {}
    for place, live in stored.items():
        given = samples[place]
        schema = _schema_of(given, crds)
        for name in (each for each in live if each not in _NOT_CONTENT):
            for way, path, value in _changes(live[name], _inner(schema, name), (name,)):
                if (edited := _edited(given, path, value)) not in (None, given):
                    of = f" of {given['kind']} {given['metadata']['name']}" if len(stored) > 1 else ""
                    to = f" to {value!r}" if way == "setting" else ""
                    after = [edited if each is given else each for each in samples]
                    ways.setdefault(way, []).append(Edit(f"{way} {show_paths([path])}{of}{to}", after))
    for edits in ways.values():
        random.Random(seed).shuffle(edits)
    return [each for turn in itertools.zip_longest(*ways.values()) for each in turn if each][:most]


def _changes(value: Any, schema: Json, path: Path) -> Iterator[tuple[str, Path, Any]]:
    if others := [each for each in schema.get("enum", ()) if each != value]:
        yield "setting", path, others[0]
    elif isinstance(value, bool):
        yield "setting", path, not value
    elif isinstance(value, int | float) and "enum" not in schema:
        yield "setting", path, value + 1 if value + 1 <= schema.get("maximum", value + 1) else value - 1
    elif isinstance(value, dict | list):
        if isinstance(value, list) and len(value) > schema.get("minItems", 0):
            yield "shortening", path, value[:-1]
        for step, part in parts_of(value):
            if isinstance(step, str) and step not in schema.get("required", ()):
                yield "dropping", (*path, step), ABSENT
            yield from _changes(part, _inner(schema, step), (*path, step))


def _edited(given: Json, path: Path, value: Any) -> Any:
    """`None` where the place lies inside something that only a default has made."""
    if value is ABSENT:
        return without(given, [path])
    edited = plain(given)
    holder = value_at(edited, path[:-1])
    if not isinstance(holder, dict | list) or (
        isinstance(holder, list) and value_at(holder, path[-1:]) is ABSENT
    ):
        return None
    holder[path[-1]] = value  # type: ignore[index]
    return edited


def _inner(schema: Json, step: str | int) -> Json:
    inner = schema.get("items") if isinstance(step, int) else schema.get("properties", {}).get(step)
    inner = inner or schema.get("additionalProperties")
    return inner if isinstance(inner, dict) else {}


def _schema_of(sample: Json, crds: Sequence[Json]) -> Json:
    for spec in (each["spec"] for each in crds if each["kind"] == "CustomResourceDefinition"):
        for version in spec["versions"]:
            if (f"{spec['group']}/{version['name']}", spec["names"]["kind"]) == (
                sample["apiVersion"],
                sample["kind"],
            ):
                return dict(version.get("schema", {}).get("openAPIV3Schema", {}))
    return {}
