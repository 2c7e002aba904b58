"""Values that only Helm will know, and the few things that manifests do with a value.

Each function here takes plain values and gives a plain result. If it is given a `Late`, it gives the Go
template expression that has the same result. So the code that builds the manifests also builds the chart.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from standfast.kinds.base.wire import Json

Part = TypeVar("Part", list[Any], dict[Any, Any])


@dataclass(frozen=True)
class Late:
    source: str
    needs: tuple[str, ...] = ()  # the assignments of the variables in `source`, in order

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self.source} is not known yet. Use `when` or `pick`.")

    def __str__(self) -> NoReturn:
        raise TypeError(f"{self.source} is not known yet. Use `text`.")


@dataclass(frozen=True, eq=False)
class Branch:
    """Stands for items of a list or, as a key, for entries of a mapping."""

    condition: Late
    then: Any
    otherwise: Any


@dataclass(frozen=True, eq=False)
class Loop:
    """Stands for items of a list. In `body`, `ITEM` is each of `items` in turn."""

    items: Late
    body: list[Any]


ITEM = Late("$item")


def when(condition: object, then: Part, otherwise: Part | None = None) -> Part:
    """Items or entries, to be unpacked with `*` or `**`."""
    otherwise = type(then)() if otherwise is None else otherwise
    if not isinstance(condition, Late):
        return then if condition else otherwise
    if then == otherwise:
        return then
    branch = Branch(condition, then, otherwise)
    return [branch] if isinstance(then, list) else {branch: None}


def given(**entries: object) -> Json:
    """Those that are not empty."""
    return {key: part for name, value in entries.items() for key, part in when(value, {name: value}).items()}


def each(items: Any, body: Callable[[Any], list[Any]]) -> list[Any]:
    if isinstance(items, Late):
        return [Loop(items, body(ITEM))]
    return [part for item in items for part in body(item)]


def items_of(parts: Iterable[Any]) -> Iterator[Any]:
    """Whatever a list may come to hold."""
    for part in parts:
        if isinstance(part, Branch):
            yield from items_of([*part.then, *part.otherwise])
        elif isinstance(part, Loop):
            yield from items_of(part.body)
        else:
            yield part


def named(variable: str, value: Any) -> Any:
    """Keeps templates readable. A name must have one meaning throughout."""
    if not isinstance(value, Late):
        return value
    return Late(f"${variable}", (*value.needs, f"${variable} := {bare(value)}"))


def call(function: str, *arguments: object) -> Late:
    parts = [expression(argument) for argument in arguments]
    needs = dict.fromkeys(need for part in parts for need in part.needs)
    return Late(f"({' '.join([function, *(part.source for part in parts)])})", tuple(needs))


def expression(value: object) -> Late:
    if isinstance(value, Late):
        return value
    if isinstance(value, dict):
        return call("dict", *(part for entry in value.items() for part in entry))
    if isinstance(value, list | tuple):
        return call("list", *value)
    return Late(json.dumps(value, ensure_ascii=False))


def bare(value: Late) -> str:
    return value.source[1:-1] if value.source.startswith("(") else value.source


def _is_late(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_is_late, value.items()))
    return any(map(_is_late, value)) if isinstance(value, list | tuple) else isinstance(value, Late)


def _twin(function: str, plain: Callable[..., object]) -> Callable[..., Any]:
    """A function of Helm's, and the same in Python."""
    return lambda *arguments: call(function, *arguments) if _is_late(arguments) else plain(*arguments)


text = _twin("print", lambda *parts: "".join(parts))
cut = _twin("trunc", lambda length, words: words[:length])
joined = _twin("join", lambda separator, parts: separator.join(parts))
matches = _twin("regexMatch", lambda pattern, words: bool(re.search(pattern, words)))
same = _twin("eq", lambda one, other: one == other)
negated = _twin("not", lambda value: not value)
has = _twin("has", lambda item, items: item in items)
without = _twin("without", lambda items, item: [other for other in items if other != item])
added = _twin("concat", lambda first, second: [*first, *second])
distinct = _twin("uniq", lambda items: list(dict.fromkeys(items)))
merged = _twin("mergeOverwrite (dict)", lambda *maps: {key: part[key] for part in maps for key in part})


def either(first: Any, second: Any) -> Any:
    return call("or", first, second) if isinstance(first, Late) else first or second


def both(first: Any, second: Any) -> Any:
    return call("and", first, second) if isinstance(first, Late) else first and second


def pick(condition: object, then: object, otherwise: object) -> Any:
    if isinstance(condition, Late):
        return call("ternary", otherwise, then, call("empty", condition))
    return then if condition else otherwise
