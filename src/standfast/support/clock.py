"""The clock that deadlines are kept by, and times and durations as Kubernetes writes them."""

import functools
import math
import re
import sys
import time
from datetime import UTC, datetime
from typing import Protocol, cast

from standfast.support.errors import UsageError

# CLOCK_MONOTONIC stands still while a Linux machine is suspended; a lock's deadline must not.
_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock(Protocol):
    def now(self) -> float: ...
    def wall_time(self) -> datetime: ...


now = functools.partial(time.clock_gettime, _CLOCK)
"""Seconds on a clock that never goes back and that counts suspended time."""


def wall_time() -> datetime:
    return datetime.now(UTC)


SYSTEM_CLOCK = cast(Clock, sys.modules[__name__])

# No earlier than this process's start, and as soon after it as we can tell.
STARTED_AT = wall_time()


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").removesuffix("+00:00") + "Z"


def format_micro_time(moment: datetime) -> str:
    """The API server wants exactly six fractional digits, even when they are zero."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_time(text: str) -> datetime | None:
    """`None` for what is no time, or none that Python has: the API server also stores the year 0."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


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
