"""Decides which classes a schema needs, and the type of each field."""

import json
import re
import textwrap
from dataclasses import dataclass, field, replace
from typing import Literal

import msgspec

from standfast.deploy.generate.reading import Schema
from standfast.support.errors import UsageError

Path = tuple[str, ...]

# Formats are ignored: a time or base64 that was parsed would not be written back as it came.
_SCALARS = {"string": "str", "integer": "int", "number": "int | float", "boolean": "bool"}
_PARTS = ("spec", "status")
_LONGEST_SUMMARY = 200


@dataclass(frozen=True)
class Hint:
    template: str  # `{}` stands for the class
    shape: "Shape | None" = None

    def __str__(self) -> str:
        return self.template.format(self.shape and self.shape.name)

    def inside(self, outer: str) -> "Hint":
        return replace(self, template=outer.format(self.template))

    def or_else(self, other: str) -> "Hint":
        return self if self.template == "Any" else self.inside(f"{{}} | {other}")


@dataclass(frozen=True)
class Field:
    wire_name: str
    hint: Hint
    when_absent: Literal["error", "None", "UNSET", '""', "empty"]
    summary: str = ""


@dataclass(eq=False)
class Shape:
    """A class, and the places in an object that have it."""

    fields: tuple[Field, ...]
    paths: list[Path] = field(default_factory=list)
    name: str = ""  # given once all its places are known

    @property
    def path(self) -> Path:
        return min(self.paths, key=lambda path: (len(path), path))


class Walk:
    """Goes through schemas. A subclass may choose otherwise in `field` and `hint`."""

    def __init__(self) -> None:
        self.shapes: dict[object, Shape] = {}  # each after those that it uses

    def fields(self, path: Path, schema: Schema) -> tuple[Field, ...]:
        properties = sorted(schema.properties.items())
        return tuple(self.field((*path, name), inner, schema.required) for name, inner in properties)

    def fields_of_kind(self, kind: str, root: Schema) -> tuple[Field, ...]:
        properties = {
            name: schema
            for name, schema in root.properties.items()
            if name not in ("apiVersion", "kind", "metadata")
        }
        if root.keeps_unknown:
            properties = {part: Schema(type="object") for part in _PARTS} | properties
        if unfit := [name for name in properties if not _can_be_field(name)]:
            raise UsageError(
                f"{kind} has the top-level field {unfit[0]!r}, which no class can hold. "
                "Remove it from a copy of the CRD, or handle these objects as dicts."
            )
        return tuple(
            self._part(name, schema, root) if name in _PARTS else self.field((name,), schema, root.required)
            for name, schema in sorted(properties.items())
        )

    def _part(self, name: str, schema: Schema, root: Schema) -> Field:
        """`spec` or `status`. An empty one stands in where there is none, so it can require nothing."""
        is_certain = name == "spec" and name in root.required
        if schema.type not in ("object", "") or schema.is_int_or_string:
            return self.field((name,), schema, [name] if is_certain else [])
        hint = self.hint((name,), schema if is_certain else msgspec.structs.replace(schema, required=[]))
        shape = hint.shape if hint.template.startswith("{}") else None
        needs_values = shape and any(each.when_absent == "error" for each in shape.fields)
        return Field(name, hint, "error" if needs_values else "empty", summary(schema))

    def field(self, path: Path, schema: Schema, required: list[str]) -> Field:
        name, hint = path[-1], self.hint(path, schema)
        if name in required and schema.default is None:
            return Field(name, hint, "error", summary(schema))
        if schema.nullable:  # null and absent differ
            return Field(name, hint.or_else("UnsetType"), "UNSET", summary(schema))
        return Field(name, hint.or_else("None"), "None", summary(schema))

    def hint(self, path: Path, schema: Schema) -> Hint:
        if schema.is_int_or_string:
            hint = Hint("int | str")
        elif schema.type == "array":
            items = schema.items or Schema()
            if schema.keeps_unknown:
                items = msgspec.structs.replace(items, keeps_unknown=True)
            hint = self.hint(path, items).inside("list[{}]")
        elif schema.type == "object":
            hint = self._object(path, schema)
        else:
            hint = Hint(_SCALARS.get(schema.type, "Any"))
        return hint.or_else("None") if schema.nullable else hint

    def _object(self, path: Path, schema: Schema) -> Hint:
        values = schema.additional_properties
        if isinstance(values, Schema) and not (schema.properties or schema.is_embedded):
            return self.hint(path, values).inside("dict[str, {}]")
        is_open = values or schema.keeps_unknown or schema.is_embedded
        if is_open or not schema.properties or not all(map(_can_be_field, schema.properties)):
            return Hint("dict[str, Any]")
        fields = self.fields(path, schema)
        # Parts that are alike share a class, except at the top, where the name should be the field's.
        shape = self.shapes.setdefault(path if len(path) == 1 else fields, Shape(fields))
        shape.paths.append(path)
        return Hint("{}", shape)


def _can_be_field(wire_name: str) -> bool:
    """msgspec takes no wire name that JSON has to escape."""
    return wire_name.isprintable() and re.fullmatch(r'[^"\\]+', wire_name) is not None


def summary(schema: Schema) -> str:
    """The first sentence of the description, and what the type leaves unsaid."""
    paragraph = " ".join(schema.description.strip().partition("\n\n")[0].split())
    sentence = re.split(r"(?<!e\.g\.)(?<!i\.e\.)(?<=\.) (?=[A-Z])", paragraph, maxsplit=1)[0]
    notes = [sentence]
    if values := schema.enum or (schema.items and schema.items.enum):
        notes.append("Known values: " + ", ".join(map(_as_json, values)))
    if schema.default is not None:
        notes.append(f"The server's default: {_as_json(schema.default)}")
    short = [textwrap.shorten(note, _LONGEST_SUMMARY, placeholder=" ...") for note in notes if note]
    return " ".join(note if note.endswith((".", "?", "!")) else f"{note}." for note in short)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
