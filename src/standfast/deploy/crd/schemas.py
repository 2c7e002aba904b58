"""From Python types to the structural OpenAPI schemas that a CRD holds."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import msgspec
from msgspec import NODEFAULT
from msgspec import inspect as info

from standfast.deploy.crd.declarations import (
    ONE_OF_SEVERAL,
    class_docstring,
    default_of,
    describe_type,
    field_docstring,
)
from standfast.kinds.base.resource import Condition, EmptyPart, Resource
from standfast.kinds.base.wire import Json, plain
from standfast.support.errors import UsageError

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_RULES = "x-kubernetes-validations"
_LIST_TYPE = "x-kubernetes-list-type"
_LIST_KEYS = "x-kubernetes-list-map-keys"

_QUANTITY = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$"
_BASE64 = r"^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
# Lookaround, atomic groups, back references and \Z, unless the first character is escaped.
_NOT_IN_GO = re.compile(r"(?<!\\)(?:\\\\)*(\(\?(?:[=!>(]|<[=!]|P=)|\\[1-9Z])")

_SCALARS: dict[type[info.Type], Json] = {
    info.BoolType: {"type": "boolean"},
    info.DateTimeType: {"type": "string", "format": "date-time"},
    info.DateType: {"type": "string", "format": "date"},
    info.UUIDType: {"type": "string", "format": "uuid"},
    info.TimeType: {"type": "string"},
    info.TimeDeltaType: {"type": "string"},
    info.DecimalType: {"type": "string"},
}
_UNIONS: dict[frozenset[str], Json] = {
    frozenset({"integer", "number"}): {"type": "number"},
    frozenset({"integer", "string"}): {_INT_OR_STRING: True},
    frozenset({"integer", "number", "string"}): {_INT_OR_STRING: True, "pattern": _QUANTITY},
}
_VALUE_TYPES = {bool: "boolean", int: "integer", str: "string"}


@dataclass(frozen=True)
class _Place:
    """Where in a kind a type stands."""

    field: str
    inside: tuple[type, ...] = ()
    in_status: bool = False

    def refuse(self, problem: str, fix: str) -> NoReturn:
        raise UsageError(f"{self.field}: a CRD cannot express {problem}. {fix}")


def schema_of(cls: type[Resource]) -> Json:
    schema = _schema(describe_type(cls), _Place(cls.__name__))
    _let_null_past_enums(schema)
    return schema


def _let_null_past_enums(schema: Json) -> None:
    """The server checks a null against `enum`, where it matches nothing, but not against `allOf`."""
    if schema.get("nullable") and "enum" in schema:
        schema.setdefault("allOf", []).append({"enum": schema.pop("enum")})
    properties = schema.get("properties", {}).values()
    for inner in (schema.get("items"), schema.get("additionalProperties"), *properties):
        if isinstance(inner, dict):
            _let_null_past_enums(inner)


def _schema(node: info.Type, place: _Place) -> Json:
    match node:
        case info.Metadata():
            return _annotated(_schema(node.type, place), plain(node.extra_json_schema or {}), place)
        case info.AnyType() | info.RawType():
            return {_KEEP_UNKNOWN: True, "nullable": True}
        case info.IntType() | info.FloatType():
            return _number(node)
        case info.StrType():
            return _string(node, place)
        case info.BytesType() | info.ByteArrayType() | info.MemoryViewType():
            return _bytes(node.min_length, node.max_length)
        case info.EnumType():
            values = [member.value for member in node.cls]
            return _given(description=class_docstring(node.cls) or None) | _choice(values, place)
        case info.LiteralType():
            return _choice(list(node.values), place)
        case info.UnionType():
            return _union(node, place)
        case info.CollectionType():
            return _array(node, place)
        case info.TupleType():
            return _tuple(node, place)
        case info.DictType():
            return _map(node, place)
        case info.StructType(array_like=False) | info.DataclassType() | info.TypedDictType():
            return _object(node, place)
    if type(node) not in _SCALARS:
        name = node.cls.__name__ if hasattr(node, "cls") else type(node).__name__
        place.refuse(f"the type {name}", "Use a Model, a JSON type such as str, or Any.")
    return dict(_SCALARS[type(node)])


def _given(**keywords: object) -> Json:
    return {keyword: value for keyword, value in keywords.items() if value is not None}


def _annotated(schema: Json, extra: Json, place: _Place) -> Json:
    """Adds what `msgspec.Meta` says. A CRD has room for one example only."""
    if examples := extra.pop("examples", None):
        extra["example"] = examples[0]
    schema = _merged(schema, extra)
    items = schema.get("items", {})
    for key in schema.get(_LIST_KEYS, ()):
        if key not in items.get("properties", ()):
            place.refuse(f"the list-map key {key!r}", "Give the camelCase name of a field of the items.")
        # The server insists that every item has its keys.
        if "default" not in items["properties"][key] and key not in items.get("required", ()):
            items.setdefault("required", []).append(key)
    return schema


def _merged(schema: Json, extra: Json) -> Json:
    shared = [key for key in extra if isinstance(extra[key], dict) and isinstance(schema.get(key), dict)]
    return schema | extra | {key: _merged(schema[key], extra[key]) for key in shared}


def _number(node: info.IntType | info.FloatType) -> Json:
    # The server rounds a fractional step down when the value is whole, so only the class checks those.
    step = node.multiple_of if node.multiple_of and node.multiple_of % 1 == 0 else None
    return _given(
        type="integer" if isinstance(node, info.IntType) else "number",
        minimum=node.ge if node.gt is None else node.gt,
        exclusiveMinimum=None if node.gt is None else True,
        maximum=node.le if node.lt is None else node.lt,
        exclusiveMaximum=None if node.lt is None else True,
        multipleOf=step,
    )


def _string(node: info.StrType, place: _Place) -> Json:
    if found := _NOT_IN_GO.search(node.pattern or ""):
        place.refuse(f"`{found[1]}` in a pattern", "Keep to the RE2 syntax that the API server uses.")
    return _given(type="string", minLength=node.min_length, maxLength=node.max_length, pattern=node.pattern)


def _bytes(shortest: int | None, longest: int | None) -> Json:
    """The server measures the base64 text. Its `format: byte` would refuse an empty value."""
    least, most = (None if size is None else 4 * math.ceil(size / 3) for size in (shortest, longest))
    return _given(type="string", pattern=_BASE64, minLength=least, maxLength=most)


def _choice(values: list[Any], place: _Place) -> Json:
    schema = _given(enum=[value for value in values if value is not None], nullable=None in values or None)
    types = {_VALUE_TYPES.get(type(value)) for value in schema["enum"]}
    if types == {"integer", "string"}:
        return {_INT_OR_STRING: True} | schema
    if len(types) != 1 or None in types:
        place.refuse(f"a choice between {values}", "Use strings or integers as the values.")
    return {"type": types.pop()} | schema


def _union(node: info.UnionType, place: _Place) -> Json:
    members = [_schema(member, place) for member in node.types if not isinstance(member, info.NoneType)]
    schema = members[0] if len(members) == 1 else _either(members, place)
    if node.includes_none or any("nullable" in member for member in members):
        schema["nullable"] = True
    return schema


def _either(members: list[Json], place: _Place) -> Json:
    """A schema has one type, except that it may take both integers and strings."""
    if all("enum" in member for member in members):
        return _choice([value for member in members for value in member["enum"]], place)
    types = frozenset(member.get("type", "any") for member in members)
    schema: Json = {}
    for member in members:
        if "enum" in member and member.get("type") == "string":
            # `enum` would apply to the numbers as well, whereas a pattern does not.
            member["pattern"] = f"^({'|'.join(map(re.escape, member.pop('enum')))})$"
        schema |= member
    schema.pop("type", None)
    if "enum" in schema or types not in _UNIONS:
        fix = ONE_OF_SEVERAL if "object" in types else "Use one type, `int | str`, or Any."
        place.refuse("this union", fix)
    return _UNIONS[types] | schema


def _array(node: info.CollectionType, place: _Place) -> Json:
    items = _schema(node.item_type, place)
    schema = _given(type="array", items=items, minItems=node.min_length, maxItems=node.max_length)
    if isinstance(node.item_type, info.StructType) and issubclass(node.item_type.cls, Condition):
        schema |= {_LIST_TYPE: "map", _LIST_KEYS: ["type"]}
    elif isinstance(node, info.SetType | info.FrozenSetType):
        scalar = items.get("type") not in ("object", "array")
        if scalar and "nullable" not in items:
            schema[_LIST_TYPE] = "set"
    return schema


def _tuple(node: info.TupleType, place: _Place) -> Json:
    items = [_schema(item, place) for item in node.item_types]
    if not items or any(item != items[0] for item in items):
        place.refuse("a tuple of different types", "Use a Model with a field for each item.")
    return {"type": "array", "items": items[0], "minItems": len(items), "maxItems": len(items)}


def _map(node: info.DictType, place: _Place) -> Json:
    if not isinstance(node.key_type, info.AnyType) and _schema(node.key_type, place).get("type") != "string":
        place.refuse("keys that are not strings", "Use dict[str, ...], or a list of Models.")
    schema = _given(type="object", minProperties=node.min_length, maxProperties=node.max_length)
    if isinstance(node.value_type, info.AnyType):
        return schema | {_KEEP_UNKNOWN: True}
    return schema | {"additionalProperties": _schema(node.value_type, place)}


def _object(node: info.StructType | info.DataclassType | info.TypedDictType, place: _Place) -> Json:
    cls = node.cls
    if cls in place.inside:
        place.refuse(f"{cls.__name__} inside itself", "Use dict[str, Any] where it recurs.")
    is_kind = issubclass(cls, Resource)
    properties: Json = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}} if is_kind else {}
    if isinstance(node, info.StructType) and node.tag_field is not None:
        properties[node.tag_field] = _choice([node.tag], place)
    required = []
    for field in node.fields:
        part = field.name if is_kind else None
        inner = replace(place, field=f"{cls.__name__}.{field.name}", inside=(*place.inside, cls))
        if part == "status":
            inner = replace(inner, in_status=True)
        properties[field.encode_name] = schema = _property(cls, field, inner)
        implied_spec = part == "spec" and isinstance(field.default_factory, EmptyPart)
        # An empty spec may break a rule, and an absent one would escape it.
        if field.required or (implied_spec and (_RULES in schema or not _can_make(field.default_factory))):
            required.append(field.encode_name)
        elif implied_spec and not place.in_status:
            schema.setdefault("default", {})  # so that the defaults inside it apply
    description = class_docstring(cls) or None
    return _given(description=description, type="object", properties=properties, required=required or None)


def _property(cls: type, field: info.Field, place: _Place) -> Json:
    schema = _schema(field.type, place)
    if docstring := field_docstring(cls, field.name):
        schema["description"] = docstring
    if field.default is None:
        # `None` is unsent here, and the server drops a null unless the field is nullable.
        schema.pop("nullable", None)
    # A default in a status would be reported as if it had been observed.
    if not place.in_status and (default := default_of(cls, field)) is not NODEFAULT:
        schema.setdefault("default", default)
    return schema


def _can_make(empty_spec: EmptyPart) -> bool:
    try:
        empty_spec()
    except msgspec.ValidationError:
        return False
    return True
