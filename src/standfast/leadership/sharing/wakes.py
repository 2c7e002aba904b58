"""Calls of `ctx.wake` for other members' objects, which travel in reports. No I/O."""

from collections import deque

from standfast.leadership.sharing.records import Report, Wake

_MOST_IN_A_REPORT = 256  # of up to 600 bytes each, and a Lease's annotations hold 256 KiB


class Outbox:
    def __init__(self, keep: float) -> None:
        self.count = 0
        self._keep = keep
        self._recent: deque[tuple[float, Wake]] = deque(maxlen=_MOST_IN_A_REPORT)

    def add(self, wake: Wake, now: float) -> None:
        self.count += 1
        self._recent.append((now, wake))

    def recent(self, now: float) -> tuple[Wake, ...]:
        return tuple(wake for at, wake in self._recent if now < at + self._keep)


def new_wakes(last: Report | None, report: Report) -> tuple[Wake, ...] | None:
    """`None` if some were missed, so that any object may be meant."""
    count = report.woken - (last.woken if last else 0)
    if count > len(report.wakes):
        return None
    return report.wakes[-count:] if count > 0 else ()
