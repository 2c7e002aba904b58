"""One file's YAML with a placeholder for each value, and the manifests that filling them in gives."""

import re
import secrets
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from jinja2 import Undefined
from msgspec import inspect as shapes

from standfast.controllers.templates.job import MOST_OUTPUT_BYTES, Problem
from standfast.controllers.templates.strict import Findings, Missing, NotData, as_data, as_text
from standfast.support.errors import UsageError
from standfast.support.yaml_files import Merging, StyledText, parse_documents, without_none

_MARK = f"v{secrets.token_hex(4)}x"
_PLACEHOLDER = re.compile(rf"{_MARK}([0-9]+)x")
_LINE = re.compile(r"^(?P<margin> *)(?P<rest>.*)", re.MULTILINE)
_OMIT = object()


class TooLarge(BaseException):
    """No `except Exception` in a filter may swallow it."""


class _Slot(NamedTuple):
    value: Any
    line: int
    problems: list[Problem]  # they count only if the slot is used, which one in a comment is not
    is_empty_map: bool


class Draft:
    def __init__(self, found: Findings) -> None:
        self._found = found
        self._pieces: list[str] = []
        self._slots: list[_Slot] = []
        self._size = 0
        self._lines = [1]  # for each of the draft's, the template's

    def add_text(self, text: str, line: int) -> None:
        self._add(text)
        if text:
            self._lines[-1] = line
            self._lines += range(line + 1, line + 1 + text.count("\n"))

    def mark(self) -> int:
        return len(self._found.problems)

    def add_value(self, mark: int, value: Any, line: int) -> None:
        is_empty_map = isinstance(value, Missing) and value._original == {}
        if value is None or isinstance(value, Missing):
            value = as_text(value)
        value = _OMIT if isinstance(value, Undefined) else as_data(value)
        self._add(f"{_MARK}{len(self._slots)}x", len(value) if isinstance(value, str) else 0)
        self._slots.append(_Slot(value, line, self._found.problems[mark:], is_empty_map))
        del self._found.problems[mark:]

    def give_up(self) -> None:
        self._found.problems += (problem for slot in self._slots for problem in slot.problems)

    def manifests(self, shape_of: Callable[[object, object], shapes.Type | None]) -> list[tuple[int, Any]]:
        """Each with its line. `shape_of` gives the fields of an apiVersion and kind."""
        manifests = []
        try:
            for document in parse_documents("".join(self._pieces), source=self._found.path):
                data = document.styled_data()
                head = data.own if isinstance(data, Merging) else data if isinstance(data, dict) else {}
                shape = shape_of(self._fill(head.get("apiVersion"), None), self._fill(head.get("kind"), None))
                manifests.append((self._template_line(document.line), self._fill(data, shape)))
        except UsageError as error:
            text = re.sub(
                r"(?<=line )[0-9]+", lambda found: str(self._template_line(int(found[0]))), str(error)
            )
            self._found.problems.append(Problem("InvalidTemplate", _PLACEHOLDER.sub("{{ ... }}", text)))
            self.give_up()
        return [(line, manifest) for line, manifest in manifests if manifest is not _OMIT]

    def _add(self, piece: str, hidden_size: int = 0) -> None:
        self._size += len(piece) + hidden_size
        if self._size > MOST_OUTPUT_BYTES:
            raise TooLarge
        self._pieces.append(piece)

    def _template_line(self, line: int) -> int:
        return self._lines[min(line, len(self._lines)) - 1]

    def _fill(self, node: Any, shape: shapes.Type | None) -> Any:
        shape = without_none(shape)
        if isinstance(node, StyledText):
            return self._fill_scalar(node, shape)
        if isinstance(node, Merging):
            return self._merge(node, shape)
        if isinstance(node, list):
            items = [self._fill(item, getattr(shape, "item_type", None)) for item in node]
            return [item for item in items if item is not _OMIT]
        if not isinstance(node, dict):
            return node
        fields = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        filled: dict[str, Any] = {}
        for written, item in node.items():
            key = self._fill_text(written)
            value = self._fill(item, fields.get(key, getattr(shape, "value_type", None)))
            if value is _OMIT or (written and not key):
                continue
            if key in filled:
                self._found.add(
                    "InvalidValues", "a value repeats a key of its map.", self._line_in(" ".join(node))
                )
            filled[key] = value
        return filled

    def _merge(self, node: Merging, shape: shapes.Type | None) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for base in node.bases:
            alone = _PLACEHOLDER.fullmatch(base.text) if isinstance(base, StyledText) else None
            slot = self._slots[int(alone[1])] if alone else None
            if slot and slot.is_empty_map:
                continue
            filled = self._fill(base, shape)
            for each in filled if isinstance(filled, list) else [filled]:
                if isinstance(each, dict):
                    merged = each | merged
                elif each is not _OMIT and not (slot and slot.problems):
                    reason = "InvalidValues" if slot else "InvalidTemplate"
                    self._found.add(reason, "<< can merge only mappings.", self._template_line(node.line))
        own: dict[str, Any] = self._fill(node.own, shape)
        return merged | own

    def _fill_scalar(self, scalar: StyledText, shape: shapes.Type | None) -> Any:
        alone = _PLACEHOLDER.fullmatch(scalar.text)
        if not alone or scalar.style in ("|", ">"):
            return self._fill_text(scalar.text, keeps_margin=scalar.style == "|")
        value = self._take(alone).value
        # In quotes, and where Kubernetes takes nothing but text, a number can only be meant as text.
        is_meant_as_text = (
            scalar.style and isinstance(shape, shapes.StrType) and isinstance(value, int | float)
        )
        return as_text(value) if is_meant_as_text else value

    def _fill_text(self, text: str, *, keeps_margin: bool = False) -> str:
        def as_part(found: re.Match[str]) -> str:
            slot = self._take(found)
            try:
                return "" if slot.value is _OMIT else as_text(slot.value)
            except NotData as error:
                self._found.add("InvalidValues", f"{error}.", slot.line)
                return ""

        def as_lines(found: re.Match[str]) -> str:
            margin = found["margin"] if _PLACEHOLDER.fullmatch(found["rest"]) else ""
            return re.sub(r"\n(?=.)", "\n" + margin, _PLACEHOLDER.sub(as_part, found[0]))

        return _LINE.sub(as_lines, text) if keeps_margin else _PLACEHOLDER.sub(as_part, text)

    def _take(self, placeholder: re.Match[str]) -> _Slot:
        slot = self._slots[int(placeholder[1])]
        self._found.problems += slot.problems
        return slot

    def _line_in(self, text: str) -> int | None:
        return next((self._slots[int(index)].line for index in _PLACEHOLDER.findall(text)), None)


draft: ContextVar[Draft] = ContextVar("draft")
