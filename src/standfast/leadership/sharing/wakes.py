"""Calls of `ctx.wake` for other members' objects, which travel in reports. No I/O."""

import itertools
from collections import deque

from standfast.leadership.sharing.records import Report, Wake

_MOST_IN_A_REPORT = 256  # of up to 600 bytes each, and a Lease's annotations hold 256 KiB


class Outbox:
    """Each wake is in a report that was stored before later ones push it out."""

    def __init__(self, keep: float) -> None:
        self._keep = keep
        self._waiting: dict[Wake, None] = {}
        self._recent: deque[tuple[float, Wake]] = deque(maxlen=_MOST_IN_A_REPORT)
        self._count = self._stored = 0

    def add(self, wake: Wake) -> None:
        self._waiting[wake] = None

    def for_report(self, now: float) -> tuple[int, tuple[Wake, ...]]:
        """How many there have been, and the last of them."""
        for wake in list(itertools.islice(self._waiting, _MOST_IN_A_REPORT - (self._count - self._stored))):
            del self._waiting[wake]
            self._recent.append((now, wake))
            self._count += 1
        return self._count, tuple(wake for at, wake in self._recent if now < at + self._keep)

    def stored(self, report: Report) -> None:
        self._stored = report.woken


def new_wakes(last: Report | None, report: Report) -> tuple[Wake, ...] | None:
    """`None` if some were missed, so that any object may be meant."""
    count = report.woken - (last.woken if last else 0)
    if count > len(report.wakes):
        return None
    return report.wakes[-count:] if count > 0 else ()
