"""Durations as Kubernetes users write them: `15s`, `1m30s`, `250ms`."""

import math
import re

from standfast.support.errors import UsageError

_UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_PART = re.compile(rf"({_NUMBER})(ms|s|m|h)")


def parse_duration(text: str) -> float:
    """Seconds. A bare number counts as seconds."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"(?:{_PART.pattern})+", text):
        raise UsageError(f"{text!r} is not a duration. Write it as in 500ms, 15s, 1m30s or 2h.")
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    """The two largest units, as in `5s`, `1m30s` or `2d3h`."""
    left, parts = max(0, int(seconds)), list[str]()
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"


def require_seconds(name: str, value: object) -> float:
    """Checks a duration that was given in code."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"{name} must be a number of seconds above zero, not {value!r}.")
    return float(value)
