"""A folder's defaults and its JSON Schema, applied to a config's values. No I/O."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from standfast.controllers.templates.job import Problem
from standfast.support.errors import UsageError

_NAME_ONLY_KEYS = ("required", "additionalProperties", "dependentRequired")
_UNRESOLVABLE = Problem("InvalidTemplate", "values.schema has a $ref that leads to no schema inside it.")

_Part = tuple[Any, Any]  # a schema, and the resolver of its references


class ValuesSchema:
    def __init__(self, schema: Any, defaults: dict[str, Any] | None) -> None:
        """`defaults` are those of values.yaml. With `None`, the schema's are not used either."""
        try:
            cls = validators.validator_for(schema, default=Draft202012Validator)
            cls.check_schema(schema)
        except SchemaError as error:
            raise UsageError(
                f"values.schema is no JSON Schema, at {error.json_path}: {error.message}."
            ) from None
        except (TypeError, AttributeError):
            raise UsageError("values.schema is no JSON Schema. It must be an object.") from None
        registry: Registry[Any] = Registry()  # an empty one fetches nothing
        self._validator = cls(schema, registry=registry)
        dialect = specification_with(cls.META_SCHEMA["$schema"], default=DRAFT202012)
        self._root = schema, registry.resolver_with_root(dialect.create_resource(schema))
        self._defaults = defaults

    def check(self, values: dict[str, Any]) -> tuple[dict[str, Any], list[Problem]]:
        """The values with their defaults, and what is wrong with them."""
        try:
            if self._defaults is not None:
                values = _filled(values, self._defaults, [self._root])
            faults = sorted(map(_describe, self._validator.iter_errors(values)))
        except (Unresolvable, RecursionError):
            return values, [_UNRESOLVABLE]
        return values, [Problem("InvalidValues", text) for text in faults]


def _filled(value: Any, under: Any, schemas: list[_Part], around: frozenset[int] = frozenset()) -> Any:
    """`around` has the schemas of maps that exist only for their defaults, where recursion must end."""
    parts = [part for each in schemas for part in _parts(*each)]
    if isinstance(value, list):
        return [_filled(item, None, [(each.get("items"), at) for each, at in parts]) for item in value]
    if not isinstance(value, dict):
        return value
    bases = [each for each in (under, *(part.get("default") for part, _ in parts)) if isinstance(each, dict)]
    declared = (each.get("properties", {}) for each, _ in parts)
    filled = {}
    for key in dict.fromkeys(key for each in (value, *bases, *declared) for key in each):
        own = [
            (each.get("properties", {}).get(key, each.get("additionalProperties")), at) for each, at in parts
        ]
        inner = [part for each in own for part, _ in _parts(*each)]
        given = [base[key] for base in bases if base.get(key) is not None]
        defaults = [*given, *(each["default"] for each in inner if "default" in each)]
        if key in value:
            if value[key] is not None or not defaults:  # a null removes a default
                filled[key] = _filled(value[key], given[0] if given else None, own)
        elif defaults:
            filled[key] = _filled(defaults[0], None, own)
        elif inner and around.isdisjoint(map(id, inner)):
            made = _filled({}, None, own, around.union(map(id, inner)))
            if made and all(name in made for each in inner for name in each.get("required", ())):
                filled[key] = made
    return filled


def _parts(schema: Any, resolver: Any) -> Iterator[_Part]:
    """It, and those that always hold with it."""
    if isinstance(schema, dict):
        yield schema, resolver
        if "$ref" in schema:
            found = resolver.lookup(schema["$ref"])
            yield from _parts(found.contents, found.resolver)
        for each in schema.get("allOf", ()):
            yield from _parts(each, resolver)


def _describe(error: ValidationError) -> str:
    """The library's own messages quote the value, which may be a secret."""
    where = "values" + error.json_path.removeprefix("$")
    if error.validator in _NAME_ONLY_KEYS:
        return f"{where} breaks the schema: {error.message}."
    return f"{where} breaks the schema's {error.validator}: {json.dumps(error.validator_value)[:200]}."
