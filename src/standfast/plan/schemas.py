"""How two schemas of a CRD differ, and what the API server would make of an object under one."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from standfast.kinds.base.wire import Json

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_LIST_TYPE = "x-kubernetes-list-type"
_LIST_KEYS = "x-kubernetes-list-map-keys"
_NEVER_PRUNED = ("apiVersion", "kind", "metadata")
_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_LIMITS = (
    *("enum", "allOf", "pattern", "multipleOf", _LIST_TYPE, _LIST_KEYS),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *(end + size for end in ("min", "max") for size in _SIZES.values()),
)
_ONLY_THE_SERVER_CHECKS = ("format", "anyOf", "oneOf", "not")

What = Literal["added", "dropped", "required", "defaulted", "retyped", "limited", "ruled"]


class Change(NamedTuple):
    """A path has `[]` for the items of a list, and `*` for the keys of a map."""

    what: What
    path: str


def changes(old: Json, new: Json, path: str = "") -> Iterator[Change]:
    if _types(old) != _types(new) and _types(new):
        yield Change("retyped", path)
        if _types(old) and not set(_types(old)) & set(_types(new)):
            return
    if any(key in new and new[key] != old.get(key) for key in _LIMITS):
        yield Change("limited", path)
    if _has_new_rules(old, new):
        yield Change("ruled", path)
    before, after = old.get("properties", {}), new.get("properties", {})
    for name in dict.fromkeys([*before, *after]):
        if not path and name in _NEVER_PRUNED:
            continue
        inner, was, now = _join(path, name), _field(old, name), _field(new, name)
        if now is None:
            yield Change("dropped", inner)
        elif name in new.get("required", ()) and name not in old.get("required", ()):
            yield Change("defaulted" if "default" in now else "required", inner)
        elif was is None:
            yield Change("added", inner)
        if was is not None and now is not None:
            yield from changes(was, now, inner)
    if (was := _other_fields(old)) is not None:
        if (now := _other_fields(new)) is None:
            yield Change("dropped", _join(path, "*"))
        elif "additionalProperties" in new:
            yield from changes(was, now, _join(path, "*"))
    if "items" in old and "items" in new:
        yield from changes(old["items"], new["items"], f"{path}[]")


def faults(value: Any, schema: Json, path: str = "") -> Iterator[Change]:
    """What the server would prune or refuse, once it has filled in the defaults."""
    if value is None and (schema.get("nullable") or not _types(schema)):
        return
    is_whole = isinstance(value, float) and value.is_integer()
    if _types(schema) and (int if is_whole else type(value)) not in _types(schema):
        yield Change("retyped", path)
        return
    if not _is_within_limits(value, schema):
        yield Change("limited", path)
    if isinstance(value, list) and "items" in schema:
        for item in value:
            yield from faults(item, schema["items"], f"{path}[]")
    elif isinstance(value, dict):
        yield from _faults_of_fields(value, schema, path)


def _faults_of_fields(value: Json, schema: Json, path: str) -> Iterator[Change]:
    known = schema.get("properties", {})
    is_resource = not path or schema.get("x-kubernetes-embedded-resource")
    given = {name: field["default"] for name, field in known.items() if "default" in field}
    for name, item in value.items():
        if item is not None or (_field(schema, name) or {}).get("nullable"):  # other nulls are removed
            given[name] = item
    for name in schema.get("required", ()):
        if name not in given:
            yield Change("required", _join(path, name))
    for name, item in given.items():
        if is_resource and name in _NEVER_PRUNED:
            continue
        if (field := _field(schema, name)) is None:
            yield Change("dropped", _join(path, name))
        elif name in known or "additionalProperties" in schema:
            yield from faults(item, field, _join(path, name if name in known else "*"))


def _is_within_limits(value: Any, schema: Json) -> bool:
    def holds(key: str, test: Callable[[Any], object]) -> bool:
        return key not in schema or bool(test(schema[key]))

    checks = [
        holds("enum", lambda choices: value in choices),
        holds("allOf", lambda parts: all(_is_within_limits(value, part) for part in parts)),
    ]
    if size := _SIZES.get(type(value)):
        checks.append(schema.get(f"min{size}", 0) <= len(value) <= schema.get(f"max{size}", len(value)))
    if isinstance(value, str) and (pattern := _compiled(schema.get("pattern", ""))):
        checks.append(pattern.search(value) is not None)
    elif isinstance(value, list) and schema.get(_LIST_TYPE) in ("set", "map"):
        checks.append(len({_identity(item, schema) for item in value}) == len(value))
    elif type(value) in _TYPES["number"]:
        above = operator.gt if schema.get("exclusiveMinimum") else operator.ge
        below = operator.lt if schema.get("exclusiveMaximum") else operator.le
        checks += [
            holds("minimum", lambda least: above(value, least)),
            holds("maximum", lambda most: below(value, most)),
            holds("multipleOf", lambda step: step % 1 or not value % step),
        ]
    return all(checks)


def _identity(item: Any, schema: Json) -> bytes:
    if _LIST_KEYS in schema and isinstance(item, dict):
        fields = schema["items"]["properties"]
        item = [item.get(key, fields[key].get("default")) for key in schema[_LIST_KEYS]]
    return msgspec.json.encode(item, order="sorted")


def _has_new_rules(old: Json, new: Json) -> bool:
    """Those that `faults` cannot check. One that uses `oldSelf` is about edits, not about what is stored."""
    before, after = (
        {each["rule"] for each in schema.get("x-kubernetes-validations", ())} for schema in (old, new)
    )
    keys = (*_ONLY_THE_SERVER_CHECKS, *(() if _compiled(new.get("pattern", "")) else ("pattern",)))
    return any("oldSelf" not in rule for rule in after - before) or any(
        key in new and new[key] != old.get(key) for key in keys
    )


def _compiled(pattern: str) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern, re.ASCII)  # as `\d` and `\w` are in Go
    except re.error:
        return None


def _types(schema: Json) -> tuple[type, ...]:
    """Empty where anything goes."""
    return (int, str) if schema.get(_INT_OR_STRING) else _TYPES.get(schema.get("type", ""), ())


def _field(schema: Json, name: str) -> Json | None:
    """`None` for one that is pruned."""
    field: Json | None = schema.get("properties", {}).get(name)
    return _other_fields(schema) if field is None else field


def _other_fields(schema: Json) -> Json | None:
    others = schema.get("additionalProperties")
    if isinstance(others, dict):
        return others
    return {_KEEP_UNKNOWN: True, "nullable": True} if others or schema.get(_KEEP_UNKNOWN) else None


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
