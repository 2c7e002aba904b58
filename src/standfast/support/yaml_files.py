"""Reads users' YAML and JSON files, giving values the types that kubectl gives them.

Every fault is a `UsageError` that names the file and the line. None quotes the line, which may hold a
secret. PyYAML is imported on first use, so an operator in a Pod never loads it.
"""

from __future__ import annotations

import codecs
import functools
import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import msgspec.inspect as shapes

from standfast.support.errors import UsageError

if TYPE_CHECKING:
    from yaml import MappingNode, ScalarNode, SequenceNode

    Node = ScalarNode | SequenceNode | MappingNode

T = TypeVar("T")

MOST_BYTES = 16 * 2**20
MOST_LEVELS = 100
MOST_VALUES = 500_000

_shapes: dict[type, shapes.Type] = {}  # working one out takes milliseconds

_TAG = "tag:yaml.org,2002:"
_TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
# How kubectl types an unquoted value. Unlike PyYAML it keeps dates and 12:30 as text, and reads 1e3.
UNQUOTED = {
    "null": "~|null|Null|NULL|",
    "bool": f"{_TRUE}|n|N|no|No|NO|false|False|FALSE|off|Off|OFF",
    "int": r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|[0-9][0-9_]{0,63})",
    "float": r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_TAGS = {"scalar": {*UNQUOTED, "str", "timestamp"}, "sequence": {"seq"}, "mapping": {"map"}}
_NO_BREAK_SPACE = r"[ -]*+(?:[\w./-]+:)?\xa0"
_COMMON_MISTAKES = {
    _NO_BREAK_SPACE: "this line has a no-break space, as text from a web page may. Use plain spaces",
    r"[ -]*\t": "this line is indented with a tab. YAML allows only spaces",
    r"```": "this line is a Markdown code fence. Remove it",
}
_PATH_STEP = r"\.([^.\[`]+)|\[(\w+|\.\.\.)\]"
_TOO_DEEP = f"nesting passes the limit of {MOST_LEVELS} levels"
_RAW_ONLY_IN_JSON = r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]"
_UNPRINTABLE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]"


@dataclass(frozen=True, slots=True)
class StyledText:
    text: str
    style: str  # the quote, `|` or `>`; empty for none


@dataclass(frozen=True)
class Document:
    """One document of a file."""

    source: str
    _root: Node = field(repr=False)
    _keeps_style: bool = False

    @property
    def line(self) -> int:
        return _line(self._root)

    def data(self) -> Any:
        """Plain JSON values. Keys are always text, and what an alias repeats is a copy."""
        return self._build(self._root, None)

    def styled_data(self) -> Any:
        """Like `data`, with each value that is text as a `StyledText`."""
        return Document(self.source, self._root, True).data()

    def convert(self, to: type[T]) -> T:
        """Fits the document to a msgspec type.

        Where the type wants text, `007` and `no` stay as written. A field that is null counts as absent.
        """
        try:
            return msgspec.convert(self._build(self._root, _shape_of(to)), to, strict=False)
        except msgspec.ValidationError as error:
            _, _, path = str(error).partition(" - at `$")
            cause = str(error).replace("`$.", "`")
            if cause.startswith("Invalid enum value") and (choices := _choices_at(path, _shape_of(to))):
                cause += f". Choose from: {', '.join(choices)}"
            raise _fault(self.source, _line(self._find(path)), cause) from None

    def at(self, path: str) -> Document:
        """The part at a path such as `.users[0].name`, or the nearest one above it."""
        return Document(self.source, self._find(path))

    def _build(self, node: Node, shape: shapes.Type | None) -> Any:
        if isinstance(shape, shapes.UnionType):
            choices = [choice for choice in shape.types if not isinstance(choice, shapes.NoneType)]
            shape = choices[0] if len(choices) == 1 else None
        if _tag(node) not in _TAGS[node.id]:
            raise _fault(self.source, _line(node), "tags are not supported. Quote a value that starts with !")
        if isinstance(node.value, str):
            return self._scalar(node, as_text=isinstance(shape, shapes.StrType))
        if _tag(node) == "seq":
            return [self._build(item, getattr(shape, "item_type", None)) for item in node.value]
        entries = self._entries(node)
        if not isinstance(shape, shapes.StructType):
            inner = getattr(shape, "value_type", None)
            return {key: self._build(value, inner) for key, value in entries.items()}
        fields = {known.encode_name: known.type for known in shape.fields}
        return {k: self._build(v, fields.get(k)) for k, v in entries.items() if _tag(v) != "null"}

    def _scalar(self, node: Node, *, as_text: bool) -> Any:
        tag, text = _tag(node), node.value
        if tag == "null":
            return None
        if as_text or tag not in ("bool", "int", "float"):
            return StyledText(text, getattr(node, "style", "") or "") if self._keeps_style else text
        if not re.fullmatch(UNQUOTED[tag], text):
            raise _fault(self.source, _line(node), f"this value is not the !!{tag} that its tag says")
        if tag == "bool":
            return text in _TRUE.split("|")
        digits = text.replace("_", "")
        if tag == "float":
            return float(digits) if math.isfinite(float(digits)) else text
        if re.fullmatch(r"[-+]?0[0-7]+", digits):
            return int(digits, 8)
        return int(digits, 10 if digits.lstrip("+-").isdigit() else 0)

    def _entries(self, node: Node) -> dict[str, Node]:
        """A mapping's entries, with those that `<<` merges in."""
        if node.id != "mapping":
            raise _fault(self.source, _line(node), "<< can merge only mappings")
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise _fault(self.source, _line(key), "a key must be text. Quote a value that starts with {{")
            if _tag(key) == "merge":
                for base in value.value if value.id == "sequence" else [value]:
                    for name, inherited in self._entries(base).items():
                        merged.setdefault(name, inherited)
            elif key.value in own:
                cause = f"{key.value!r} is already set on line {_line(own[key.value])}. Remove one of the two"
                raise _fault(self.source, _line(key), cause)
            else:
                own[key.value] = value
        return merged | own

    def _find(self, path: str) -> Node:
        node = self._root
        for key, index in re.findall(_PATH_STEP, path):
            if index.isdigit() and _tag(node) == "seq":
                node = node.value[int(index)]
            elif _tag(node) == "map" and key in (entries := self._entries(node)):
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
        raise _fault(str(path), documents[1].line, "a second document starts here. Give it a file of its own")
    return documents[0] if documents else None


def parse_documents(text: str, *, source: str) -> list[Document]:
    """The documents of a text, without the empty ones. `source` names it in messages."""
    import yaml

    # Joining files leaves their byte order marks at the starts of lines.
    text = _json_as_yaml(re.sub("(?m)^\ufeff+", "", text))
    if found := re.search(_UNPRINTABLE, text):
        cause = f"the control character U+{ord(found[0]):04X} is not allowed. Remove it"
        raise _fault(source, text.count("\n", 0, found.start()) + 1, cause)
    try:
        _check_limits(text, source)
        roots: list[Any] = list(yaml.compose_all(text, _loader()))
    except yaml.MarkedYAMLError as error:
        raise _fault(source, *_explain(error, text)) from None
    except (ValueError, OverflowError):  # without libyaml
        raise UsageError(f"{source} holds an escape that stands for no character.") from None
    return [Document(source, root) for root in roots if _tag(root) != "null"]


def read_text(path: str | os.PathLike[str]) -> str:
    """A text file in UTF-8, or in the UTF-16 that PowerShell writes, with `\\n` for every line end."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if len(raw) > MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB.")
    encoding = _encoding_of(raw)
    try:
        return raw.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding).count("\n") + 1
        raise _fault(str(path), line, f"this is not {encoding} text. Save the file as UTF-8") from None


def _shape_of(cls: type) -> shapes.Type:
    if cls not in _shapes:
        _shapes[cls] = shapes.type_info(cls)
    return _shapes[cls]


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


def _encoding_of(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "UTF-32"
    if raw.startswith(codecs.BOM_UTF16_BE) or raw[:1] == b"\0":
        return "UTF-16BE"
    if raw.startswith(codecs.BOM_UTF16_LE) or raw[1:2] == b"\0":
        return "UTF-16LE"
    return "UTF-8"


def _json_as_yaml(text: str) -> str:
    """Respells what YAML refuses or misreads in JSON: tabs, escaped surrogate pairs, some raw characters."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return text

    def respell(escape: re.Match[str]) -> str:
        character = msgspec.json.decode(f'"{escape[0]}"')
        return f"\\U{ord(character):08x}"

    # An escaped backslash is matched too, so that its second half starts no pair.
    return re.sub(rf"\\\\|\\u[dD][89abAB]\w\w\\u\w{{4}}|{_RAW_ONLY_IN_JSON}", respell, text).replace(
        "\t", " "
    )


def _check_limits(text: str, source: str) -> None:
    """Measures the text as if its aliases were written out, before anything recurses into it."""
    import yaml

    values = 0
    anchored: dict[str, tuple[int, int]] = {}  # values, levels
    around: list[tuple[str | None, int]] = []  # each open collection's anchor, and the values before it
    deepest = [0]  # the level reached inside each open collection
    for event in yaml.parse(text, _loader()):
        if isinstance(event, yaml.CollectionStartEvent):
            around.append((event.anchor, values))
            deepest.append(len(around))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), reached = around.pop(), deepest.pop()
            deepest[-1] = max(deepest[-1], reached)
            if anchor:
                anchored[anchor] = values - before, reached - len(around)
        elif isinstance(event, yaml.ScalarEvent):
            if not event.style and re.match(_NO_BREAK_SPACE, event.value):  # it would pass as text
                raise _fault(source, _line(event), _COMMON_MISTAKES[_NO_BREAK_SPACE])
            size = 1 + len(event.value.encode()) // 100
            values += size
            if event.anchor:
                anchored[event.anchor] = size, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                cause = "this alias has no complete anchor above it. Quote a value that starts with *"
                raise _fault(source, _line(event), cause)
            size, levels = anchored[event.anchor]
            values += size
            deepest[-1] = max(deepest[-1], len(around) + levels)
        elif isinstance(event, yaml.DocumentEndEvent):
            anchored.clear()
        if deepest[-1] > MOST_LEVELS:
            raise _fault(source, _line(event), _TOO_DEEP)
        if values > MOST_VALUES:
            cause = f"the file passes the limit of {MOST_VALUES:,} values, counting what aliases repeat"
            raise _fault(source, _line(event), cause)


@functools.cache
def _loader() -> Any:
    import yaml

    loader: Any = type("Loader", (getattr(yaml, "CBaseLoader", yaml.BaseLoader),), {})
    for tag, pattern in UNQUOTED.items():
        loader.add_implicit_resolver(_TAG + tag, re.compile(rf"(?:{pattern})\Z"), None)
    return loader


def _explain(error: Any, text: str) -> tuple[int, str]:
    """The line and the cause. A parser may stumble one line after the mistake."""
    number = error.problem_mark.line + 1
    for suspect, line in list(enumerate(text.split("\n"), 1))[:number][-2:]:
        for pattern, cause in _COMMON_MISTAKES.items():
            if re.match(pattern, line):
                return suspect, cause
    cause = _TOO_DEEP if "nesting depth" in error.problem else f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f" ({error.context}, line {error.context_mark.line + 1})"
    return number, re.sub(r" '\S{3,}'", "", cause)  # without libyaml, PyYAML quotes what it found


def _tag(node: Node) -> str:
    return node.tag.removeprefix(_TAG)


def _line(item: Any) -> int:
    return int(item.start_mark.line) + 1


def _fault(source: str, line: int, cause: str) -> UsageError:
    return UsageError(f"{source}, line {line}: {cause}.")
