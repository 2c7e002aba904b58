"""The clock that deadlines are kept by, and times as Kubernetes writes them."""

import time
from datetime import UTC, datetime

# CLOCK_MONOTONIC stands still while a Linux machine is suspended; a lock's deadline must not.
_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Seconds on a clock that never goes back and that counts suspended time."""
    return time.clock_gettime(_CLOCK)


def wall_time() -> datetime:
    return datetime.now(UTC)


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
