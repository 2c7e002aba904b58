"""From YAML text to nodes, within limits. PyYAML is imported on first use: most operators need none."""

import functools
import re
from typing import Any

import msgspec

from standfast.support.errors import UsageError
from standfast.support.text_files import fault_at

MOST_LEVELS = 100
MOST_VALUES = 500_000
_TAG = "tag:yaml.org,2002:"
TRUE = "y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON"
# How kubectl types an unquoted value. Unlike PyYAML it keeps dates and 12:30 as text, and reads 1e3.
UNQUOTED = {
    "null": "~|null|Null|NULL|",
    "bool": f"{TRUE}|n|N|no|No|NO|false|False|FALSE|off|Off|OFF",
    "int": r"[-+]?(?:0[xX][0-9a-fA-F]{1,16}|0[oO][0-7]{1,22}|0[bB][01]{1,64}|[0-9][0-9_]{0,63})",
    "float": r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9_]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_NO_BREAK_SPACE = r"[ -]*+(?:[\w./-]+:)?\xa0"
_COMMON_MISTAKES = {
    _NO_BREAK_SPACE: "this line has a no-break space, as text from a web page may. Use plain spaces",
    r"[ -]*\t": "this line is indented with a tab. YAML allows only spaces",
    r"```": "this line is a Markdown code fence. Remove it",
}
_TOO_DEEP = f"nesting passes the limit of {MOST_LEVELS} levels"
_RAW_ONLY_IN_JSON = r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]"


def compose(text: str, source: str) -> list[Any]:
    """The root of each document that is not empty."""
    import yaml

    # Joining files leaves their byte order marks at the starts of lines.
    text = _json_as_yaml(re.sub("(?m)^\ufeff+", "", text))
    try:
        _check_limits(text, source)
        roots: list[Any] = list(yaml.compose_all(text, _loader()))
    except yaml.MarkedYAMLError as error:
        raise fault_at(source, *_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        before = text.partition(chr(error.character))[0]  # libyaml's own position counts bytes
        cause = f"the control character U+{error.character:04X} is not allowed. Remove it"
        raise fault_at(source, before.count("\n") + 1, cause) from None
    except (ValueError, OverflowError):  # half of a surrogate pair, or a code beyond Unicode
        raise UsageError(f"{source} holds an escape that stands for no character.") from None
    return [root for root in roots if tag_of(root) != "null"]


def tag_of(node: Any) -> str:
    return str(node.tag).removeprefix(_TAG)


def line_of(item: Any) -> int:
    return int(item.start_mark.line) + 1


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
                raise fault_at(source, line_of(event), _COMMON_MISTAKES[_NO_BREAK_SPACE])
            size = 1 + len(event.value.encode()) // 100
            values += size
            if event.anchor:
                anchored[event.anchor] = size, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                cause = "this alias has no complete anchor above it. Quote a value that starts with *"
                raise fault_at(source, line_of(event), cause)
            size, levels = anchored[event.anchor]
            values += size
            deepest[-1] = max(deepest[-1], len(around) + levels)
        elif isinstance(event, yaml.DocumentEndEvent):
            anchored.clear()
        if deepest[-1] > MOST_LEVELS:
            raise fault_at(source, line_of(event), _TOO_DEEP)
        if values > MOST_VALUES:
            cause = f"the file passes the limit of {MOST_VALUES:,} values, counting what aliases repeat"
            raise fault_at(source, line_of(event), cause)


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
