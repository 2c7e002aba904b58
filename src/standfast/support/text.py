"""Making any text fit for a condition or an Event, which the server would otherwise refuse whole."""

import re

from standfast.support.redaction import redact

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
