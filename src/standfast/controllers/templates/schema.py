"""Checking values against the folder's JSON Schema."""

import json
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from standfast.controllers.templates.job import Problem
from standfast.support.errors import UsageError

_NAME_ONLY_KEYS = ("required", "additionalProperties", "dependentRequired")


class Schema:
    def __init__(self, schema: Any) -> None:
        try:
            cls = validators.validator_for(schema, default=Draft202012Validator)
            cls.check_schema(schema)
        except SchemaError as error:
            raise UsageError(
                f"values.schema is no JSON Schema, at {error.json_path}: {error.message}."
            ) from None
        except (TypeError, AttributeError):
            raise UsageError("values.schema is no JSON Schema. It must be an object.") from None
        self._validator = cls(schema, registry=Registry())  # an empty one fetches nothing

    def problems(self, values: dict[str, Any]) -> list[Problem]:
        try:
            return [
                Problem("InvalidValues", text)
                for text in sorted(map(_describe, self._validator.iter_errors(values)))
            ]
        except (Unresolvable, RecursionError):
            return [Problem("InvalidTemplate", "values.schema has a $ref that leads to no schema inside it.")]


def _describe(error: ValidationError) -> str:
    """The library's own messages quote the value, which may be a secret."""
    where = "values" + error.json_path.removeprefix("$")
    if error.validator in _NAME_ONLY_KEYS:
        return f"{where} breaks the schema: {error.message}."
    return f"{where} breaks the schema's {error.validator}: {json.dumps(error.validator_value)[:200]}."
