"""One file's YAML with a placeholder for each value, and the manifests that filling them in gives."""

import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import inspect as shapes

from standfast.controllers.templates.job import MOST_OUTPUT_BYTES, Problem
from standfast.controllers.templates.pieces import OMIT, Slot, Text
from standfast.controllers.templates.strict import Findings, NotData, Place, as_text
from standfast.support.errors import UsageError
from standfast.support.yaml_files import Merging, StyledText, parse_documents, without_none

_MARK = f"v{secrets.token_hex(4)}x"
_PLACEHOLDER = re.compile(rf"{_MARK}([0-9]+)x")
_LINE = re.compile(r"^(?P<margin> *)(?P<rest>.*)", re.MULTILINE)


class TooLarge(BaseException):
    """No `except Exception` in a filter may swallow it."""

    def __init__(self, place: Place | None = None) -> None:
        self.place = place


class Draft:
    def __init__(self, found: Findings, *, quotes_mean_text: bool = False) -> None:
        self._found = found
        self._quotes_mean_text = quotes_mean_text
        self._pieces: list[str] = []
        self._slots: list[Slot] = []
        self._size = 0
        self._places = [Place(found.path, 1)]  # of each of the draft's lines

    def add(self, parts: Iterable[Text | Slot]) -> None:
        for part in parts:
            if isinstance(part, Slot):
                self._pieces.append(f"{_MARK}{len(self._slots)}x")
                self._slots.append(part)
                self._size += len(part.value) if isinstance(part.value, str) else 0
            else:
                self._pieces.append(part.text)
                path, line = part.place
                if part.text[:1] not in ("", "\n"):
                    self._places[-1] = part.place
                self._places += (Place(path, line + 1 + at) for at in range(part.text.count("\n")))
            self._size += len(self._pieces[-1])
            if self._size > MOST_OUTPUT_BYTES:
                raise TooLarge(part.place)

    def give_up(self) -> None:
        self._found.problems += (problem for slot in self._slots for problem in slot.problems)

    def documents(self, shape_of: Callable[[object, object], shapes.Type | None]) -> list[tuple[Place, Any]]:
        """`shape_of` gives the fields of an apiVersion and kind."""
        documents = []
        try:
            for document in parse_documents("".join(self._pieces), source=self._found.path):
                data = document.styled_data()
                head = data.own if isinstance(data, Merging) else data if isinstance(data, dict) else {}
                shape = shape_of(self._fill(head.get("apiVersion"), None), self._fill(head.get("kind"), None))
                documents.append((self._place(document.line), self._fill(data, shape)))
        except UsageError as error:
            text = _PLACEHOLDER.sub("{{ ... }}", self._relocated(str(error)))
            self._found.problems.append(Problem("InvalidTemplate", text))
            self.give_up()
        return [(place, data) for place, data in documents if data is not OMIT]

    def _relocated(self, fault: str) -> str:
        """With the templates' own files and lines."""
        if not (head := re.match(rf"{re.escape(self._found.path)}, line ([0-9]+)", fault)):
            return fault
        place = self._place(int(head[1]))

        def other(found: re.Match[str]) -> str:
            path, line = self._place(int(found[0]))
            return str(line) if path == place.path else f"{line} of {path}"

        return str(place) + re.sub(r"(?<=line )[0-9]+", other, fault[head.end() :])

    def _place(self, line: int) -> Place:
        return self._places[min(line, len(self._places)) - 1]

    def _fill(self, node: Any, shape: shapes.Type | None) -> Any:
        shape = without_none(shape)
        if isinstance(node, StyledText):
            return self._fill_scalar(node, shape)
        if isinstance(node, Merging):
            return self._merge(node, shape)
        if isinstance(node, list):
            items = [self._fill(item, getattr(shape, "item_type", None)) for item in node]
            return [item for item in items if item is not OMIT]
        if not isinstance(node, dict):
            return node
        fields = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        filled: dict[str, Any] = {}
        for written, item in node.items():
            key = self._fill_text(written)
            value = self._fill(item, fields.get(key, getattr(shape, "value_type", None)))
            if value is OMIT or (written and not key):
                continue
            if key in filled:
                self._found.add(
                    "InvalidValues", "a value repeats a key of its map.", self._place_in(" ".join(node))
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
                elif each is not OMIT and not (slot and slot.problems):
                    reason = "InvalidValues" if slot else "InvalidTemplate"
                    self._found.add(reason, "<< can merge only mappings.", self._place(node.line))
        own: dict[str, Any] = self._fill(node.own, shape)
        return merged | own

    def _fill_scalar(self, scalar: StyledText, shape: shapes.Type | None) -> Any:
        alone = _PLACEHOLDER.fullmatch(scalar.text)
        if not alone or scalar.style in ("|", ">"):
            return self._fill_text(scalar.text, keeps_margin=scalar.style == "|")
        value = self._take(alone).value
        # In quotes, and where Kubernetes takes nothing but text, a number can only be meant as text.
        takes_text = self._quotes_mean_text or isinstance(shape, shapes.StrType)
        is_meant_as_text = scalar.style and takes_text and isinstance(value, int | float)
        return as_text(value) if is_meant_as_text else value

    def _fill_text(self, text: str, *, keeps_margin: bool = False) -> str:
        def as_part(found: re.Match[str]) -> str:
            slot = self._take(found)
            try:
                return "" if slot.value is OMIT else as_text(slot.value)
            except NotData as error:
                self._found.add("InvalidValues", f"{error}.", slot.place)
                return ""

        def as_lines(found: re.Match[str]) -> str:
            margin = found["margin"] if _PLACEHOLDER.fullmatch(found["rest"]) else ""
            return re.sub(r"\n(?=.)", "\n" + margin, _PLACEHOLDER.sub(as_part, found[0]))

        return _LINE.sub(as_lines, text) if keeps_margin else _PLACEHOLDER.sub(as_part, text)

    def _take(self, placeholder: re.Match[str]) -> Slot:
        slot = self._slots[int(placeholder[1])]
        self._found.problems += slot.problems
        return slot

    def _place_in(self, text: str) -> Place | None:
        return next((self._slots[int(index)].place for index in _PLACEHOLDER.findall(text)), None)
