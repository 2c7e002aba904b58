"""Converting a part of an object with functions that were written for whole ones.

Server-side apply has an object converted with one manager's fields taken out, to see which fields are left in
the other version. So the functions run several times, with other stand-ins for what is missing each time.
What comes out the same each time stems from the given fields alone, and only that is answered.
"""

import contextlib
import dataclasses
import datetime
import functools
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
from msgspec import inspect as shapes

from standfast.kinds.base.model import holds_plain_default
from standfast.kinds.base.resource import EmptyPart, Resource, kind_of
from standfast.kinds.base.wire import Json, plain, to_manifest
from standfast.support.errors import UsageError, describe

# In pairs, in the forms that functions most often take apart.
_TEXTS = ("111", "222", "1Gi", "2Gi", "a:1", "b:2", "a/1", "b/2")
_NUMBERS = (1, 2, 3, 4, 1000, 2000, 1024, 2048)
_NOTHING: Any = object()
_fields_of = functools.cache(msgspec.structs.fields)


def may_be_part(given: Json, cls: type[Resource]) -> bool:
    """Fields are taken out only for a manager that has applied before. Nothing else marks a part."""
    managers = (given.get("metadata") or {}).get("managedFields")
    if managers and not any(each.get("operation") == "Apply" for each in managers):
        return False
    try:
        whole = plain(msgspec.convert(given, cls))
    except msgspec.ValidationError:
        return True
    return any(value != given.get(key) for key, value in whole.items() if key not in ("metadata", "status"))


def convert_part(
    given: Json, source: type[Resource], target: type[Resource], convert: Callable[[Any], Resource]
) -> Json | None:
    """`None` where it fails, but not for what is missing. That is reported as for a whole object."""
    failure = ""
    # A function may take only certain values in a field that has a default. Then the default stands in.
    for varies_defaults in (not kind_of(source).is_external, False):
        results = []
        for turn in range(len(_TEXTS)):
            filler = _Filler(turn, varies_defaults)
            try:
                whole = filler.fill(source, given, ())
                results.append(to_manifest(convert(whole)))
                if not filler.gaps:
                    return results[0]
            except Exception as error:
                if not filler.gaps or isinstance(error, msgspec.ValidationError):
                    return None
                failure = describe(error)
        if len(results) > 1:
            return typing.cast(Json, _common(results))
    kept: Json = _fitting(given, shapes.type_info(target))
    for part in filler.gaps:
        field = _field_in(shapes.type_info(source), part)
        if lost := next(_lost(given.get(part), kept.get(part), field, part), None):
            raise UsageError(
                f"Server-side apply sent a part of a {source.__name__}. Its function to {target.__name__} "
                f"takes no stand-ins for the rest ({failure}), so {lost} would be lost. "
                "Let the function accept any value of a field's type, or apply in one version only."
            )
    return kept


@dataclasses.dataclass
class _Filler:
    turn: int
    varies_defaults: bool
    gaps: set[str] = dataclasses.field(default_factory=set)  # the top-level fields that lack something

    def fill(self, annotation: Any, value: Any, path: tuple[str, ...]) -> Any:
        """Objects are built directly, as no stand-in would pass every field's constraints."""
        inner = _bare(annotation)
        origin, arguments = typing.get_origin(inner), typing.get_args(inner)
        if isinstance(value, dict) and isinstance(inner, type) and issubclass(inner, msgspec.Struct):
            return inner(**dict(self._fields(inner, value, path)))
        if isinstance(value, list) and origin is list:
            return [self.fill(arguments[0], item, path) for item in value]
        if isinstance(value, dict) and origin is dict and arguments[0] is str:
            return {key: self.fill(arguments[1], item, path) for key, item in value.items()}
        return msgspec.json.decode(msgspec.json.encode(value), type=annotation)

    def _fields(self, cls: type[msgspec.Struct], value: Json, path: tuple[str, ...]) -> Iterator[Any]:
        for field in _fields_of(cls):
            inner = (*path, field.encode_name)
            if value.get(field.encode_name) is not None:  # the server leaves null for an emptied map
                yield field.name, self.fill(field.type, value[field.encode_name], inner)
            elif isinstance(field.default_factory, EmptyPart) and _struct_in(shapes.type_info(field.type)):
                yield field.name, self.fill(field.type, {}, inner)
            elif field.encode_name in value and _takes_null(field.type):
                yield field.name, None
            elif field.required or (self.varies_defaults and _is_defaulted(field, inner)):
                self.gaps.add(inner[0])
                yield field.name, _stand_in(shapes.type_info(field.type), self.turn)


def _is_defaulted(field: msgspec.structs.FieldInfo, path: tuple[str, ...]) -> bool:
    """The server fills such a field in, so it is absent only if it was taken out."""
    return path[0] not in ("metadata", "status") and holds_plain_default(field.default_factory)


def _bare(annotation: Any) -> Any:
    """Without `Annotated` and `| None`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    choices = [each for each in arguments if each is not type(None)]
    if origin is Annotated or (origin in (typing.Union, types.UnionType) and len(choices) == 1):
        return _bare(choices[0])
    return annotation


def _takes_null(annotation: Any) -> bool:
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(None, annotation) is None
    return False


def _plain_shape(shape: Any) -> Any:
    while isinstance(shape, shapes.Metadata):
        shape = shape.type
    return shape


def _stand_in(shape: Any, turn: int) -> Any:
    """Each differs from that of the turn before."""
    match shape := _plain_shape(shape):
        case shapes.StructType():
            varied = (each for each in shape.fields if each.default is not None)
            return shape.cls(**{each.name: _stand_in(each.type, turn) for each in varied})
        case shapes.UnionType():
            return _stand_in(next(each for each in shape.types if each != shapes.NoneType()), turn)
        case shapes.CollectionType():
            return [_stand_in(shape.item_type, turn)] * (1 + turn % 2)
        case shapes.DictType():
            return {_TEXTS[turn]: _stand_in(shape.value_type, turn)}
        case shapes.LiteralType() | shapes.EnumType():
            choices = shape.values if isinstance(shape, shapes.LiteralType) else list(shape.cls)
            return choices[turn % len(choices)]
        case shapes.BoolType():
            return bool(turn % 2)
        case shapes.IntType() | shapes.FloatType():
            return _NUMBERS[turn]
        case shapes.BytesType():
            return _TEXTS[turn].encode()
        case shapes.DateTimeType():
            return datetime.datetime(2001 + turn, 1, 1, tzinfo=datetime.UTC)
    return _TEXTS[turn]


def _common(results: list[Any]) -> Any:
    first = results[0]
    if all(each == first for each in results):
        return first
    if all(isinstance(each, dict) for each in results):
        fields = {key: _common([each.get(key, _NOTHING) for each in results]) for key in first}
        return {key: value for key, value in fields.items() if value is not _NOTHING} or _NOTHING
    if all(isinstance(each, list) and len(each) == len(first) for each in results):
        items = [_common(list(each)) for each in zip(*results, strict=True)]
        return [item for item in items if item is not _NOTHING] or _NOTHING
    return _NOTHING


def _fitting(value: Any, shape: Any) -> Any:
    """The fields that the other version has in the same place."""
    if not isinstance(value, dict) or not isinstance(shape := _struct_in(shape), shapes.StructType):
        return value
    kept = {}
    for field in shape.fields:
        item = value.get(field.encode_name)
        if item is not None and _is_like(item, field.type):
            kept[field.encode_name] = _fitting(item, field.type)
    return kept


def _struct_in(shape: Any) -> Any:
    choices = map(_plain_shape, getattr(_plain_shape(shape), "types", [shape]))
    return next((each for each in choices if isinstance(each, shapes.StructType)), None)


def _is_like(value: Any, shape: Any) -> bool:
    return type(value) is type(plain(_stand_in(shape, 0)))


def _field_in(shape: Any, name: str) -> Any:
    return next((each for each in getattr(_struct_in(shape), "fields", ()) if each.encode_name == name), None)


def _lost(given: Any, kept: Any, field: Any, path: str) -> Iterator[str]:
    """A default does not count, as the server fills it in again."""
    if isinstance(given, dict):
        for key, value in given.items():
            inner = _field_in(field.type, key) if field else None
            yield from _lost(value, (kept or {}).get(key), inner, f"{path}.{key}")
    elif given is not None and given != kept:
        factory = field.default_factory if field else None
        if not (holds_plain_default(factory) and factory and plain(factory()) == given):
            yield path
