"""What a class declares: the types, defaults and docstrings of its fields."""

import ast
import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import msgspec
from msgspec import NODEFAULT
from msgspec import inspect as info

from standfast.kinds.base.model import holds_plain_default
from standfast.support.errors import UsageError

ONE_OF_SEVERAL = "To choose between classes, use one Model with an optional field for each."


def describe_type(cls: type) -> info.Type:
    """`msgspec.inspect.type_info`, with errors that name the field."""
    try:
        return info.type_info(cls)
    except (TypeError, NameError):
        _blame(cls, set())
        raise


def _blame(cls: type, seen: set[type]) -> None:
    """Raises for the innermost field that msgspec rejects."""
    seen.add(cls)
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise UsageError(f"{cls.__name__}: {error}. Define the class at the top level of a module.") from None
    for name, hint in hints.items():
        if typing.ClassVar in (hint, typing.get_origin(hint)):
            continue
        try:
            info.type_info(hint)
        except (TypeError, NameError) as error:
            inner = list(_classes_in(hint))
            if seen.intersection(inner):
                continue
            for nested in inner:
                _blame(nested, seen.copy())
            fix = ONE_OF_SEVERAL if len(inner) > 1 else "Use a simpler type, or Any."
            raise UsageError(f"{cls.__name__}.{name}: {error}. {fix}") from None


def _classes_in(hint: object) -> Iterator[type]:
    if isinstance(hint, type) and any(map(inspect.get_annotations, hint.__mro__)):
        yield hint
    for argument in typing.get_args(hint):
        yield from _classes_in(argument)


def default_of(cls: type, field: info.Field) -> Any:
    """The field's default as JSON, or `NODEFAULT` where it has none that the server should fill in."""
    if _is_standfasts(_declarer(cls, field.name)):
        return NODEFAULT
    factory = field.default_factory
    if isinstance(factory, msgspec.StructMeta):
        return {}  # which the server completes from that class's own defaults
    value = factory() if factory is not NODEFAULT and _is_constant(factory) else field.default
    if value is None or value is NODEFAULT or value is msgspec.UNSET:
        return NODEFAULT
    try:
        encoded = msgspec.json.encode(value, order="deterministic")
        msgspec.json.decode(encoded, type=typing.get_type_hints(cls, include_extras=True)[field.name])
    except (TypeError, msgspec.ValidationError) as error:
        raise UsageError(
            f"{cls.__name__}.{field.name}: the default {value!r} does not fit the field ({error}). "
            "Change it, or make the field `... | None = None`."
        ) from None
    return msgspec.json.decode(encoded)


def _is_constant(factory: Callable[[], object]) -> bool:
    """Calling it twice would prove nothing: `date.today` answers the same, and is no constant."""
    if isinstance(factory, FunctionType):
        code = factory.__code__
        nests_code = any(isinstance(constant, CodeType) for constant in code.co_consts)
        return not (code.co_names or code.co_freevars or nests_code)
    return factory in (list, dict, set, frozenset, tuple) or holds_plain_default(factory)


def class_docstring(cls: type) -> str:
    text = "" if _is_standfasts(cls) else vars(cls).get("__doc__") or ""
    # A dataclass without a docstring is given its signature as one.
    return "" if text.startswith(f"{cls.__name__}(") else inspect.cleandoc(text)


def field_docstring(cls: type, name: str) -> str:
    """The string that follows the field in its class body."""
    declarer = _declarer(cls, name)
    return "" if _is_standfasts(declarer) else _field_docstrings(declarer).get(name, "")


@functools.cache
def _field_docstrings(cls: type) -> dict[str, str]:
    try:
        source = inspect.getsource(cls)
    except (OSError, TypeError):  # made at run time, or shipped without its source
        return {}
    # Dedenting would fail on a string whose lines start left of a nested class.
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    body = next(node.body for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    docstrings = {}
    for pair in itertools.pairwise(body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = inspect.cleandoc(text).strip()
    return docstrings


def _declarer(cls: type, name: str) -> type:
    return next((base for base in cls.__mro__ if name in inspect.get_annotations(base)), cls)


def _is_standfasts(cls: type) -> bool:
    """Our docstrings speak of Python, and our defaults only stand for "unsent"."""
    return cls.__module__.startswith("standfast.kinds.")
