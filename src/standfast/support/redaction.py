"""Keeps tokens and Secrets' data out of logs, conditions and Events.

Values are noted where they enter the process, and struck from text where it leaves.
"""

import base64
import re
import threading
from collections import OrderedDict
from collections.abc import Callable

MASK = "[redacted]"
# Masking "true" or "5432" would garble every message, and so give the value away.
SHORTEST = 6
_MOST_CHARACTERS = 4_000_000
_MOST_VALUES = 4096


class _Secrets:
    """Past a fixed budget, those that were unused for longest are forgotten."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._spellings: OrderedDict[bytes, set[str]] = OrderedDict()
        self._characters = 0

    def note(self, raw: bytes) -> None:
        with self._lock:
            if raw in self._spellings:
                self._spellings.move_to_end(raw)
                return
            self._spellings[raw] = _spell(raw)
            self._characters += len(raw)
            while len(self._spellings) > _MOST_VALUES or self._characters > _MOST_CHARACTERS:
                self._characters -= len(self._spellings.popitem(last=False)[0])

    def found_in(self, text: str) -> list[str]:
        with self._lock:
            known = list(self._spellings.values())
        return [spelling for spellings in known for spelling in spellings if spelling in text]


_secrets = _Secrets()  # one for the process, since so is the log


def note_secret(value: str | bytes) -> None:
    if len(raw := value.encode(errors="replace") if isinstance(value, str) else bytes(value)) >= SHORTEST:
        _secrets.note(raw)


def redact(text: str, *, spare: Callable[[str], object] = lambda spelling: False) -> str:
    for spelling in sorted(_secrets.found_in(text), key=len, reverse=True):
        if not spare(spelling):
            text = text.replace(spelling, MASK)
    return text


def _spell(raw: bytes) -> set[str]:
    """The ways in which a value usually ends up in a message."""
    text = raw.decode(errors="replace")
    spellings = {text, text.strip(), repr(text)[1:-1], repr(raw)[2:-1], base64.b64encode(raw).decode()}
    return {spelling for spelling in spellings if len(spelling) >= SHORTEST}


_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?")
_PLAIN_WORDS = re.compile(r"[A-Za-z][a-z]{1,15}([A-Z][a-z]{1,15}){0,3}")


def as_reason(text: str) -> str:
    """`not ready` becomes `NotReady`.

    Programs decide by a reason, so its words stay even where some Secret happens to hold one of them.
    """
    text = redact(str(text), spare=_PLAIN_WORDS.fullmatch)
    if not _REASON.fullmatch(text):
        words = re.findall(r"[A-Za-z0-9]+", text)
        text = "".join(word[0].upper() + word[1:] for word in words).lstrip("0123456789")
    return text[:128].rstrip(",:") or "Unknown"


def as_message(text: object, most_bytes: int) -> str:
    encoded = redact(str(text)).encode(errors="replace") if text else b""
    if len(encoded) > most_bytes:
        encoded = encoded[: most_bytes - 3] + b"..."
    return encoded.decode(errors="ignore")
