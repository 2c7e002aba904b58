"""The base class of everything that has a JSON form."""

import copy
import functools
import itertools
import sys
import typing
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, dataclass_transform

import msgspec

on_assignment: ContextVar[Callable[[object, str], None] | None] = ContextVar("on_assignment", default=None)


_Field = type(msgspec.field())


class ModelMeta(msgspec.StructMeta):
    """Gives every subclass keyword-only fields, and leaves only `None` out of its JSON."""

    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], /, **options: Any
    ) -> "ModelMeta":
        send_defaults = not options.get("omit_defaults")
        for field in declared_fields(namespace):
            if namespace.get(field) is not None and not _is_class_variable(namespace, field):
                namespace[field] = _with_factory(namespace[field], send_defaults)
        options = {"kw_only": True, **options, "omit_defaults": True}
        return super().__new__(cls, name, bases, namespace, **options)


def _annotations(namespace: dict[str, Any]) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        if annotate := annotationlib.get_annotate_from_class_namespace(namespace):
            return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    annotations: dict[str, Any] = namespace.get("__annotations__", {})
    return annotations


def declared_fields(namespace: dict[str, Any]) -> Collection[str]:
    """The names that a class body annotates."""
    return list(_annotations(namespace))


def _is_class_variable(namespace: dict[str, Any], field: str) -> bool:
    annotation = _annotations(namespace)[field]
    if isinstance(annotation, str):
        return annotation.startswith(("ClassVar", "typing.ClassVar"))
    return typing.ClassVar in (annotation, typing.get_origin(annotation))


def _with_factory(declared: Any, send_defaults: bool) -> Any:
    """msgspec omits all plain defaults or none, but it always sends what a factory of ours made."""
    field = declared if isinstance(declared, _Field) else msgspec.field(default=declared)
    default, factory = field.default, field.default_factory
    if default is None or default is msgspec.UNSET:
        return declared
    if isinstance(default, msgspec.Struct | list | dict | set):
        if default or send_defaults:
            return msgspec.field(default_factory=functools.partial(copy.deepcopy, default), name=field.name)
    elif send_defaults and default is not msgspec.NODEFAULT:
        return msgspec.field(default_factory=itertools.repeat(default).__next__, name=field.name)
    elif send_defaults and factory in (list, dict, set):
        return msgspec.field(default_factory=functools.partial(factory), name=field.name)
    return declared


def holds_plain_default(factory: object) -> bool:
    """Whether this is one of the factories that stand in for a default written in a class body."""
    if isinstance(factory, functools.partial):
        return factory.func in (copy.deepcopy, list, dict, set)
    return isinstance(getattr(factory, "__self__", None), itertools.repeat)


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Model(msgspec.Struct, metaclass=ModelMeta, rename="camel", repr_omit_defaults=True):
    """A typed part of an object: snake_case here, camelCase on the wire.

    `None` is left out of the JSON, while `0`, `False`, `[]` and `{}` are sent. Give an irregular wire
    name with `msgspec.field(name="podIP")`.
    """

    if not typing.TYPE_CHECKING:  # or a type checker would accept any name

        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            if note := on_assignment.get():
                note(self, name)
