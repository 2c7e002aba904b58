"""Values as templates see them: using one that is missing, null or empty is noted as a problem."""

import difflib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from jinja2 import Undefined
from jinja2.environment import TemplateModule

from standfast.controllers.templates.job import Problem

NOT_TEXT = "a map or list cannot be part of a text. Add | tojson, | toyaml or | join"


class Place(NamedTuple):
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"


@dataclass
class Findings:
    """The problems of one file. Rendering goes on past them, so that all are reported together."""

    path: str
    values: "Values"
    problems: list[Problem] = field(default_factory=list)

    def add(self, reason: str, text: str, place: Place | None = None) -> None:
        self.problems.append(
            Problem(reason, f"{place or template_place(sys._getframe()) or self.path}: {text}")
        )


findings: ContextVar[Findings] = ContextVar("findings")


def template_place(frame: FrameType | None) -> Place | None:
    while frame:
        if template := frame.f_globals.get("__jinja_template__"):
            return Place(template.name, template.get_corresponding_lineno(frame.f_lineno))
        frame = frame.f_back
    return None


class Values(dict[str, Any]):
    __slots__ = ("_path",)
    _path: str

    def look_up(self, key: object) -> Any:
        key = str(key)
        return (
            self[key] if key in self else Missing.of(f"{self._path}.{key}", "missing", holder=self, key=key)
        )

    def get(self, key: object, fallback: Any = None) -> Any:
        """With no fallback it marks nothing as optional."""
        value = self.look_up(key)
        return fallback if isinstance(value, Missing) and fallback is not None else value


class _LenientMap(Values):
    __slots__ = ()


class _LenientList(list[Any]):
    __slots__ = ()


def lenient_as_a_whole(value: Any) -> Any:
    """It may be put in whatever it holds, but a value that is taken out of it is as strict as any."""
    if isinstance(value, dict):
        mapping = _LenientMap(value)
        mapping._path = getattr(value, "_path", "this map")
        return mapping
    return _LenientList(value) if hasattr(value, "__iter__") and not isinstance(value, str) else value


def is_lenient(value: Any) -> bool:
    return isinstance(value, _LenientMap | _LenientList)


class Omitted(Undefined):
    """An optional value that is not there: false, empty, and dropped from the manifest with its key."""

    __slots__ = ()

    def __call__(self, *_: object, **__: object) -> "Omitted":  # type: ignore[override]
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_", "jinja_", "unsafe_", "alters_")):  # Jinja's own questions
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> "Omitted":  # type: ignore[override]
        return self


class Missing(Omitted):
    """Jinja also makes these itself, for an unknown name or the first item of nothing."""

    __slots__ = ("_is_noted", "_lookup", "_original", "_path", "_state")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._path, self._state, self._is_noted = "", "", False
        self._original: Any = None
        self._lookup: tuple[Values, str] | None = None

    @classmethod
    def of(
        cls, path: str, state: str, original: Any = None, holder: Values | None = None, key: str = ""
    ) -> "Missing":
        missing = cls()
        missing._path, missing._state, missing._original = path, state, original
        missing._lookup = None if holder is None else (holder, key)
        return missing

    def __getitem__(self, key: object) -> "Missing":  # type: ignore[override]
        if not self._path or isinstance(key, slice):
            return self
        deeper = Missing.of(f"{self._path}.{key}", "missing")
        deeper._lookup = self._lookup
        return deeper

    def _use(self, *_: object) -> Any:
        """Notes the problem, and gives a stand-in that notes nothing more."""
        if not self._is_noted:
            findings.get().add("MissingValue", _explain(self))
        stand_in = Missing()
        stand_in._is_noted = True
        return stand_in

    def __str__(self) -> str:
        self._use()
        return ""

    def __bool__(self, *_: object) -> bool:
        self._use()
        return False

    def __len__(self) -> int:
        self._use()
        return 0

    def __iter__(self) -> Iterator[Any]:
        self._use()
        return iter(())

    def __float__(self) -> float:  # type: ignore[override]
        return float(len(self))

    def __format__(self, _: str) -> str:
        return str(self)

    __repr__ = __str__
    __hash__ = __int__ = __index__ = __len__  # type: ignore[assignment]
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __bool__  # type: ignore[assignment]
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = __rmod__ = _use
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = __neg__ = _use


def use(missing: Missing) -> Any:
    return missing._use()


def guarded(value: Any, path: str) -> Any:
    """Sorted, and with whole numbers as such, so that a file gives what the server's copy of it gives."""
    if value is None:
        return Missing.of(path, "null")
    if value in ([], {}) or (isinstance(value, str) and not value.strip()):
        return Missing.of(path, "empty", value)
    if isinstance(value, dict):
        return guarded_map(value, path)
    if isinstance(value, list):
        return [guarded(item, f"{path}[{index}]") for index, item in enumerate(value)]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def guarded_map(mapping: dict[str, Any], path: str) -> Values:
    values = Values({key: guarded(mapping[key], f"{path}.{key}") for key in sorted(mapping)})
    values._path = path
    return values


def as_data(value: Any, *, lenient: bool = False) -> Any:
    """JSON values. An empty map or list inside is fine, as in `emptyDir: {}`; a null or empty text is not."""
    lenient = lenient or is_lenient(value)
    if isinstance(value, Missing):
        is_harmless = isinstance(value._original, dict | list) or (
            lenient and value._state in ("null", "empty")
        )
        return value._original if is_harmless else str(value)
    if isinstance(value, dict):
        return {
            as_text(key): as_data(item, lenient=lenient)
            for key, item in value.items()
            if not _is_omitted(item)
        }
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, int) or (isinstance(value, float) and abs(value) < float("inf")):
        return value
    if not hasattr(value, "__iter__") or isinstance(value, bytes):
        raise NotData("this gives no value that a manifest can hold")
    return [as_data(item, lenient=lenient) for item in value if not _is_omitted(item)]


def as_text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | float | Undefined):
        return str(value)
    if value is None:
        return str(Missing(hint="this expression gives null"))
    raise NotData(NOT_TEXT)


class NotData(Exception):
    """Its message holds no value."""


def _is_omitted(value: object) -> bool:
    return isinstance(value, Undefined) and not isinstance(value, Missing)


def _explain(missing: Missing) -> str:
    if not missing._path:
        name = missing._undefined_name
        if missing._undefined_hint or name is None:
            return f"{str(missing._undefined_hint).rstrip('.')}."
        if isinstance(missing._undefined_obj, TemplateModule):
            return f"{missing._undefined_obj.__name__} has no {name}."
        return f"{name} is not defined. Values are under `values`, and the object's name is `config.name`."
    nearest = _nearest(*missing._lookup) if missing._lookup else ""
    hint = f" The nearest key is {nearest}." if nearest else ""
    return f"{missing._path} is {missing._state}.{hint} Set it, or mark it `| optional` or `| default(...)`."


def _nearest(holder: Values, key: str) -> str:
    """A near spelling beside it, else the same key elsewhere, else whatever is least unlike it."""
    beside = list(holder)[:2000]
    if hyphenated := [name for name in beside if name.startswith(f"{key}-")]:  # Jinja saw a minus
        return f'{holder._path}["{hyphenated[0]}"]'
    if close := difflib.get_close_matches(key, beside, 1):
        return f"{holder._path}.{close[0]}"
    unvisited = [findings.get().values]
    while unvisited:
        other = unvisited.pop(0)
        if key in other:
            return f"{other._path}.{key}"
        unvisited += (inner for inner in other.values() if isinstance(inner, Values))
    return "".join(f"{holder._path}.{name}" for name in difflib.get_close_matches(key, beside, 1, 0))
