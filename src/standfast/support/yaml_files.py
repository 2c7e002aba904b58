"""Reads users' YAML and JSON files, giving values the types that kubectl gives them.

Every fault is a `UsageError` that names the file and the line. None quotes the line, which may hold a
secret.
"""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import msgspec.inspect as shapes

from standfast.support.text_files import fault_at, read_text
from standfast.support.yaml_syntax import TRUE, UNQUOTED, compose, line_of, tag_of

if TYPE_CHECKING:
    from yaml import MappingNode, ScalarNode, SequenceNode

    Node = ScalarNode | SequenceNode | MappingNode

T = TypeVar("T")


shape_of: Callable[[type], shapes.Type] = functools.cache(shapes.type_info)  # each takes milliseconds

_TAGS = {"scalar": {*UNQUOTED, "str", "timestamp"}, "sequence": {"seq"}, "mapping": {"map"}}
_PATH_STEP = r"\.([^.\[`]+)|\[(\w+|\.\.\.)\]"


@dataclass(frozen=True, slots=True)
class StyledText:
    text: str
    style: str  # the quote, `|` or `>`; empty for none


@dataclass(frozen=True, slots=True)
class Merging:
    """A mapping that has text after `<<`, where a template will put a mapping."""

    own: dict[str, Any]
    bases: list[Any]  # the first wins
    line: int


@dataclass(frozen=True)
class Document:
    """One document of a file."""

    source: str
    _root: Node = field(repr=False)
    _keeps_style: bool = False

    @property
    def line(self) -> int:
        return line_of(self._root)

    def data(self) -> Any:
        """Plain JSON values. Keys are always text, and what an alias repeats is a copy."""
        return self._build(self._root, None)

    def styled_data(self) -> Any:
        """Like `data`, with each value that is text as a `StyledText`, and with `Merging`."""
        return Document(self.source, self._root, True).data()

    def convert(self, to: type[T]) -> T:
        """Fits the document to a msgspec type.

        Where the type wants text, `007` and `no` stay as written. A field that is null counts as absent.
        """
        try:
            return msgspec.convert(self._build(self._root, shape_of(to)), to, strict=False)
        except msgspec.ValidationError as error:
            _, _, path = str(error).partition(" - at `$")
            cause = str(error).replace("`$.", "`")
            if cause.startswith("Invalid enum value") and (choices := _choices_at(path, shape_of(to))):
                cause += f". Choose from: {', '.join(choices)}"
            raise fault_at(self.source, line_of(self._find(path)), cause) from None

    def at(self, path: str) -> Document:
        """The part at a path such as `.users[0].name`, or the nearest one above it."""
        return Document(self.source, self._find(path))

    def _build(self, node: Node, shape: shapes.Type | None) -> Any:
        shape = without_none(shape)
        if tag_of(node) not in _TAGS[node.id]:
            raise fault_at(
                self.source, line_of(node), "tags are not supported. Quote a value that starts with !"
            )
        if isinstance(node.value, str):
            return self._scalar(node, as_text=isinstance(shape, shapes.StrType))
        if tag_of(node) == "seq":
            return [self._build(item, getattr(shape, "item_type", None)) for item in node.value]
        if self._keeps_style and self._merges_text(node):
            own, bases = self._parts(node)
            built = {key: self._build(value, None) for key, value in own.items()}
            return Merging(built, [self._build(base, None) for base in bases], line_of(bases[0]))
        entries = self._entries(node)
        if not isinstance(shape, shapes.StructType):
            inner = getattr(shape, "value_type", None)
            return {key: self._build(value, inner) for key, value in entries.items()}
        fields = {known.encode_name: known.type for known in shape.fields}
        return {k: self._build(v, fields.get(k)) for k, v in entries.items() if tag_of(v) != "null"}

    def _scalar(self, node: Node, *, as_text: bool) -> Any:
        tag, text = tag_of(node), node.value
        if tag == "null":
            return None
        if as_text or tag not in ("bool", "int", "float"):
            return StyledText(text, getattr(node, "style", "") or "") if self._keeps_style else text
        if not re.fullmatch(UNQUOTED[tag], text):
            raise fault_at(self.source, line_of(node), f"this value is not the !!{tag} that its tag says")
        if tag == "bool":
            return text in TRUE.split("|")
        digits = text.replace("_", "")
        if tag == "float":
            return float(digits) if math.isfinite(float(digits)) else text
        if re.fullmatch(r"[-+]?0[0-7]+", digits):
            return int(digits, 8)
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)

    def _entries(self, node: Node) -> dict[str, Node]:
        """A mapping's entries, with those that `<<` merges in."""
        if node.id != "mapping":
            raise fault_at(self.source, line_of(node), "<< can merge only mappings")
        own, bases = self._parts(node)
        merged: dict[str, Node] = {}
        for base in bases:
            for name, inherited in self._entries(base).items():
                merged.setdefault(name, inherited)
        return merged | own

    def _merges_text(self, node: Node) -> bool:
        bases = self._parts(node)[1] if node.id == "mapping" else []
        return any(tag_of(base) == "str" or self._merges_text(base) for base in bases)

    def _parts(self, node: Node) -> tuple[dict[str, Node], list[Node]]:
        """A mapping's own entries, and what it merges."""
        own: dict[str, Node] = {}
        bases: list[Node] = []
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise fault_at(
                    self.source, line_of(key), "a key must be text. Quote a value that starts with {{"
                )
            if tag_of(key) == "merge":
                bases += value.value if value.id == "sequence" else [value]
            elif key.value in own:
                cause = (
                    f"{key.value!r} is already set on line {line_of(own[key.value])}. Remove one of the two"
                )
                raise fault_at(self.source, line_of(key), cause)
            else:
                own[key.value] = value
        return own, bases

    def _find(self, path: str) -> Node:
        node = self._root
        for key, index in re.findall(_PATH_STEP, path):
            if index.isdigit() and tag_of(node) == "seq":
                node = node.value[int(index)]
            elif tag_of(node) == "map" and key in (entries := self._entries(node)):
                node = entries[key]
            else:
                break
        return node


def read_documents(path: str | os.PathLike[str]) -> list[Document]:
    """A file's documents, without the empty ones."""
    return parse_documents(read_text(path), source=str(path))


def read_document(path: str | os.PathLike[str]) -> Document | None:
    """The document of a file that may hold only one. `None` if the file is empty."""
    documents = read_documents(path)
    if len(documents) > 1:
        raise fault_at(
            str(path), documents[1].line, "a second document starts here. Give it a file of its own"
        )
    return documents[0] if documents else None


def parse_documents(text: str, *, source: str) -> list[Document]:
    """The documents of a text, without the empty ones. `source` names it in messages."""
    return [Document(source, root) for root in compose(text, source)]


def without_none(shape: shapes.Type | None) -> shapes.Type | None:
    """The one shape of an `X | None`. A wider union gives none."""
    if isinstance(shape, shapes.UnionType):
        choices = [choice for choice in shape.types if not isinstance(choice, shapes.NoneType)]
        return choices[0] if len(choices) == 1 else None
    return shape


def _choices_at(path: str, shape: Any) -> list[str]:
    """The values of the `Literal` at a path. An empty one stands for a field that is left out."""
    if isinstance(shape, shapes.UnionType):
        return [choice for member in shape.types for choice in _choices_at(path, member)]
    if not (step := re.match(_PATH_STEP, path)):
        return [str(value) for value in getattr(shape, "values", ()) if value != ""]
    if isinstance(shape, shapes.StructType):
        inner = next((known.type for known in shape.fields if known.encode_name == step[1]), None)
    else:
        inner = getattr(shape, "item_type", None) or getattr(shape, "value_type", None)
    return _choices_at(path[step.end() :], inner)
