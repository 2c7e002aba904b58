"""The filters and tests that templates may use."""

import base64
import functools
import hashlib
import json
import re
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import quote

from jinja2 import Environment, Undefined, pass_environment
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter
from jinja2.tests import TESTS as JINJA_TESTS

from standfast.controllers.templates.draft import Draft
from standfast.controllers.templates.pieces import Blended, Gathered, has_values_in_text
from standfast.controllers.templates.strict import (
    Missing,
    NotData,
    Omitted,
    as_data,
    as_text,
    findings,
    guarded,
    is_lenient,
    lenient_as_a_whole,
    use,
)
from standfast.support.yaml_files import parse_documents
from standfast.support.yaml_output import dump_documents

# Made for HTML, or different each time.
_LEFT_OUT = ("e", "escape", "forceescape", "safe", "striptags", "urlize", "xmlattr", "random", "pprint")
_COUNTING = ("length", "count")
_ON_TEXT = ("capitalize", "center", "indent", "lower", "replace", "title", "trim", "upper")


def _default(value: Any, fallback: Any = "", boolean: bool = False) -> Any:
    return fallback if isinstance(value, Undefined) or value is None or (boolean and not value) else value


def _optional(value: Any) -> Any:
    return Omitted() if isinstance(value, Undefined) or value is None else lenient_as_a_whole(value)


def _bytes(value: Any) -> bytes:
    return as_text(value).encode()


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(as_data(value), indent=indent, ensure_ascii=False)


def _from_yaml(text: Any) -> Any:
    if isinstance(text, Blended):
        raise NotData("values would be read as YAML. Put `| fromyaml` first, before any other filter")
    if isinstance(text, Gathered):
        draft = Draft(findings.get(), quotes_mean_text=True)
        draft.add(text._parts)
        documents = [data for _, data in draft.documents(lambda *_: None)]
    else:
        parsed = parse_documents(as_text(text), source="the text for fromyaml")
        documents = [guarded(each.data(), "fromyaml") for each in parsed]
    if len(documents) > 1:
        raise NotData("`| fromyaml` was given more than one document")
    return documents[0] if documents else guarded("", "the text for fromyaml")


def _regex_replace(text: Any, pattern: Any, replacement: str, /, count: int = 0) -> str:
    """A search that never ends is stopped by the limit on a render's time."""
    return re.sub(as_text(pattern), replacement, as_text(text), count=count)


def _combine(*maps: Any, recursive: bool = False) -> Any:
    """Like `<<`, it passes over a map that is empty, or optional and absent."""
    combined: dict[str, Any] = {}
    for each in maps:
        if isinstance(each, Missing) and not _is_map(each):
            use(each)
        elif not isinstance(each, dict | Undefined):
            raise NotData("`| combine` takes only maps")
        for key, value in each.items() if isinstance(each, dict) else ():
            if recursive and _is_map(value) and isinstance(combined.get(key), dict):
                combined[key] = _combine(combined[key], value, recursive=True)
            elif not isinstance(value, Undefined) or isinstance(value, Missing):
                combined[key] = value
    return lenient_as_a_whole(combined) if any(map(is_lenient, maps)) else combined


def _is_map(value: Any) -> bool:
    return isinstance(value._original if isinstance(value, Missing) else value, dict)


def _number(name: str) -> Callable[..., Any]:
    """Jinja's own make 0 of whatever they cannot read."""

    def convert(value: Any, default: Any = None, *more: Any, **options: Any) -> Any:
        if (number := _JINJA[name](value, default, *more, **options)) is None:
            raise NotData(f"`| {name}` was given something that is no number")
        return number

    return convert


def _on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja's own would spell a boolean, a null or a map as Python does."""
    at = _subject_at(function)

    @functools.wraps(function)
    def converted(*arguments: Any, **options: Any) -> Any:
        return function(*arguments[:at], as_text(arguments[at]), *arguments[at + 1 :], **options)

    return converted


@pass_environment
def _join(environment: Environment, items: Any, d: str = "", attribute: str | int | None = None) -> str:
    pick = make_attrgetter(environment, attribute)
    return as_text(d).join(as_text(pick(item)) for item in items)


def _subject_at(function: Callable[..., Any]) -> int:
    return 1 if hasattr(function, "jinja_pass_arg") else 0


_JINJA: dict[str, Any] = JINJA_FILTERS
_ALL: dict[str, Any] = {
    **_JINJA,
    **{name: _on_text(_JINJA[name]) for name in _ON_TEXT},
    "b64decode": lambda value: base64.b64decode(_bytes(value)).decode(),
    "b64encode": lambda value: base64.b64encode(_bytes(value)).decode(),
    "data_url": lambda value: "data:," + quote(_bytes(value), safe="!*'()"),
    "float": _number("float"),
    "fromyaml": _from_yaml,
    "int": _number("int"),
    "join": _join,
    "regex_replace": _regex_replace,
    "sha256": lambda value: hashlib.sha256(_bytes(value)).hexdigest(),
    "string": as_text,
    "tojson": _to_json,
    "toyaml": lambda value: dump_documents([as_data(value)]).removesuffix("...\n"),
}


def _strict(function: Callable[..., Any], *, passes_omitted: bool) -> Callable[..., Any]:
    """Many of Jinja's own would turn a missing value into 0, False or nothing, and say no more."""

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        given = (*arguments, *options.values())
        if stand_ins := [use(each) for each in given if isinstance(each, Missing)]:
            return stand_ins[0]
        subject = arguments[_subject_at(function)]
        if passes_omitted and isinstance(subject, Undefined):
            return subject
        result = function(*arguments, **options)
        return Blended(result) if isinstance(result, str) and has_values_in_text(subject) else result

    return checked


FILTERS = {
    name: _strict(function, passes_omitted=name not in _COUNTING)
    for name, function in _ALL.items()
    if name not in _LEFT_OUT
} | {"combine": _combine, "d": _default, "default": _default, "optional": _optional}

TESTS = {
    name: test if name in ("defined", "undefined") else _strict(test, passes_omitted=False)
    for name, test in cast(dict[str, Any], JINJA_TESTS).items()
}
