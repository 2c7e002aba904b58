"""What a template gives out: its own text and its values, in pieces that can still be told apart."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Self

from jinja2 import Undefined

from standfast.controllers.templates.job import Problem
from standfast.controllers.templates.strict import (
    NOT_TEXT,
    Missing,
    NotData,
    Place,
    as_data,
    as_text,
    findings,
)

OMIT = object()

_MARGIN = re.compile(r" *(- +)*")
_MOST_MARGIN = 1000


class Text(NamedTuple):
    text: str
    place: Place


class Slot(NamedTuple):
    value: Any
    place: Place | None = None
    problems: tuple[Problem, ...] = ()  # they count only if the slot is used, which one in a comment is not
    is_empty_map: bool = False


class Edge(NamedTuple):
    """Of an include."""

    opens: bool


class Piece(str):
    """Jinja passes on nothing but text."""

    _part: Text | Slot | Edge

    @classmethod
    def of(cls, part: Text | Slot | Edge) -> Self:
        piece = cls()
        piece._part = part
        return piece

    def __str__(self) -> str:
        return self


class Gathered:
    """What a macro or a block gave. `fromyaml` reads its parts, so that no value is read as YAML."""

    _parts: list[Text | Slot]

    def __str__(self) -> NoReturn:
        raise NotData(NOT_TEXT)

    __iter__ = __repr__ = __str__


class _GatheredText(str, Gathered):  # type: ignore[misc]
    """With no map or list among its values, it is a text like any other."""


class Blended(str):
    """Made by a filter from a macro's text, whose values can no longer be told from the rest."""


def has_values_in_text(value: object) -> bool:
    parts = value._parts if isinstance(value, Gathered) else ()
    return isinstance(value, Blended) or any(isinstance(each, Slot) for each in parts)


def slot(value: Any, place: Place, mark: int | None) -> Slot:
    """It takes along the problems that were found since `mark`."""
    is_empty_map = isinstance(value, Missing) and value._original == {}
    if value is None or isinstance(value, Missing):
        value = as_text(value)
    value = OMIT if isinstance(value, Undefined) else as_data(value)
    if mark is None:
        return Slot(OMIT if is_empty_map else value, place)
    found = findings.get().problems
    problems, found[mark:] = tuple(found[mark:]), []
    return Slot(value, place, problems, is_empty_map)


def gather(pieces: Iterable[str]) -> Gathered:
    parts = list(spliced(pieces))
    slots = [each for each in parts if isinstance(each, Slot)]
    findings.get().problems += (problem for each in slots for problem in each.problems)
    is_text = not any(isinstance(each.value, dict | list) for each in slots)
    gathered = _GatheredText("".join(map(_text_of, parts))) if is_text else Gathered()
    gathered._parts = parts
    return gathered


def spliced(pieces: Iterable[str]) -> Iterator[Text | Slot]:
    """An included file's lines are indented as the line of its tag is, and its last line end is dropped."""
    margins: list[str] = []
    line, held = "", None
    for piece in pieces:
        part = piece._part if isinstance(piece, Piece) else Slot(as_data(piece))  # as a filter block gives
        if isinstance(part, Edge) and not part.opens:
            held = None
            margins.pop()
            continue
        if held:
            yield held
            line, held = margins[-1], None
        if isinstance(part, Edge):
            margins.append(" " * len(margin[0]) if (margin := _MARGIN.match(line)) else "")
            continue
        if isinstance(part, Text) and margins:
            text, (path, first) = part
            if text.endswith("\n"):
                text = text[:-1]
                held = Text("\n" + margins[-1], Place(path, first + text.count("\n")))
            part = Text(re.sub(r"\n(?!\n)", "\n" + margins[-1], text), part.place)
        _, is_new, rest = (part.text if isinstance(part, Text) else "value").rpartition("\n")
        line = (rest if is_new else line + rest)[:_MOST_MARGIN]
        yield part


def _text_of(part: Text | Slot) -> str:
    return part.text if isinstance(part, Text) else "" if part.value is OMIT else as_text(part.value)
