"""The filters and tests that templates may use."""

import base64
import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import quote

from jinja2 import Undefined
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.tests import TESTS as JINJA_TESTS

from standfast.controllers.templates.strict import Missing, Omitted, as_data, as_text, use
from standfast.support.yaml_output import dump_documents

# Made for HTML, or different each time.
_LEFT_OUT = ("e", "escape", "forceescape", "safe", "striptags", "urlize", "xmlattr", "random", "pprint")
_COUNTING = ("length", "count")


def _default(value: Any, fallback: Any = "", boolean: bool = False) -> Any:
    return fallback if isinstance(value, Undefined) or value is None or (boolean and not value) else value


def _optional(value: Any) -> Any:
    return Omitted() if isinstance(value, Undefined) or value is None else as_data(value, lenient=True)


def _bytes(value: Any) -> bytes:
    return as_text(value).encode()


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(as_data(value), indent=indent, ensure_ascii=False)


_ALL: dict[str, Any] = {
    **JINJA_FILTERS,
    "b64decode": lambda value: base64.b64decode(_bytes(value)).decode(),
    "b64encode": lambda value: base64.b64encode(_bytes(value)).decode(),
    "data_url": lambda value: "data:," + quote(_bytes(value), safe="!*'()"),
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
        subject = arguments[1 if hasattr(function, "jinja_pass_arg") else 0]
        return (
            subject if passes_omitted and isinstance(subject, Undefined) else function(*arguments, **options)
        )

    return checked


FILTERS = {
    name: _strict(function, passes_omitted=name not in _COUNTING)
    for name, function in _ALL.items()
    if name not in _LEFT_OUT
} | {"d": _default, "default": _default, "optional": _optional}

TESTS = {
    name: test if name in ("defined", "undefined") else _strict(test, passes_omitted=False)
    for name, test in cast(dict[str, Any], JINJA_TESTS).items()
}
