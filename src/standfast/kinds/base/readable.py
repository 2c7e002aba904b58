"""Keeps what the server stores, but Python cannot read, from harming the objects around it.

Such a part is replaced by a stand-in. An object that holds one is never decoded into a class, and a
body that holds one is never sent.
"""

import re
import secrets
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

# The server takes 10,000. Python allows 1,000 calls, and a walk such as `deepcopy` makes several a level.
MOST_LEVELS = 200

# Random, so that no stored text can pass for it. In managedFields, it reads as the name of a field.
_STAND_IN = b"f:unreadable-%s" % secrets.token_hex(8).encode()
_FOR_NESTING = b'{"%s~nesting":{}}' % _STAND_IN
_FOR_TEXT = b'"%s~text"' % _STAND_IN

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)
_ESCAPE = re.compile(rb'\\[\\"]')
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def readable(answer: bytes, wrapping: int = 0) -> bytes:
    """Nearly always `answer` itself. `wrapping` is the number of levels around the objects in it."""
    levels = MOST_LEVELS + wrapping
    return _with_stand_ins(answer, levels) if _is_deeper(answer, levels) or _has_odd_text(answer) else answer


def skimmed(decode: Callable[[bytes], T], answer: bytes, wrapping: int = 0) -> T:
    """For a `decode` that skips most of an object. It costs nothing, but what it skips is still unchecked."""
    try:
        return decode(answer)
    except (RecursionError, msgspec.DecodeError):
        return decode(readable(bytes(answer), wrapping))


def why_unreadable(raw: bytes) -> str:
    """Nothing, unless it holds a stand-in."""
    if b"~" not in raw or _STAND_IN not in raw:  # one rare byte is far quicker to look for
        return ""
    if _FOR_TEXT in raw:
        return "holds text that is not valid Unicode"
    return f"is nested more than {MOST_LEVELS} levels deep"


def _is_deeper(answer: bytes, levels: int) -> bool:
    """Exact, and with no step in Python for each bracket."""
    if len(answer) <= 2 * levels or len(answer.translate(None, _NOT_BRACKETS)) <= 2 * levels:
        return False
    skeleton = answer.translate(_SQUARE, _NOT_STRUCTURE)
    if b"\\" in answer:
        skeleton = _ESCAPE.sub(b"", answer).translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(skeleton.replace(b'""', b"").split(b'"')[::2])
    for levels_left in range(levels, -1, -1):
        if len(brackets) <= 2 * levels_left:
            return False
        brackets = brackets.replace(b"[]", b"")  # the innermost level
    return True


def _has_odd_text(answer: bytes) -> bool:
    """The server keeps some fields byte for byte, such as a ControllerRevision's data."""
    if not answer.isascii():
        try:
            answer.decode()
        except UnicodeDecodeError:
            return True
    return b"\\" in answer and _SURROGATE.search(answer) is not None


def _with_stand_ins(answer: bytes, levels: int) -> bytes:
    kept: list[bytes] = []
    depth = copied = 0
    for token in _TOKEN.finditer(answer):
        opens, closes = token.groups()
        depth += bool(opens)
        if opens and depth == levels + 1:
            kept += (answer[copied : token.start()], _FOR_NESTING)
        elif closes and depth == levels + 1:
            copied = token.end()
        elif not (opens or closes) and depth <= levels and not _is_text(token[0]):
            kept += (answer[copied : token.start()], _FOR_TEXT)
            copied = token.end()
        depth -= bool(closes)
    return b"".join((*kept, answer[copied:]))


def _is_text(string: bytes) -> bool:
    try:
        msgspec.json.decode(string)
    except ValueError:
        return False
    return True
