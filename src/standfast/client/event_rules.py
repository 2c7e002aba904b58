"""Which Events are sent, and which are only counted or dropped."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

PAUSE = 600.0
MOST_ENTRIES = 200_000  # of about 300 bytes each
_FORGET_AFTER = 3600.0  # by then the server has dropped the Event, unless it is set up otherwise
# How many new Events may come at once, and then the seconds between two.
_PER_REASON = (25, PAUSE)
_PER_OBJECT = (100, 60.0)


@dataclass(slots=True)
class Series:
    seen_at: float
    sent_at: float
    count: int = 1
    name: str = ""  # of its Event, once the server has one


@dataclass(slots=True)
class _Allowance:
    seen_at: float
    whole_at: float  # when all that was used will have come back


class SeriesTable:
    """Nothing that is in use is ever forgotten, as it would come back as a new Event.

    Keys are hashes, so that a long message costs no more than a short one.
    """

    def __init__(self, most_entries: int = MOST_ENTRIES) -> None:
        self._most_entries = most_entries
        self._series: OrderedDict[int, Series] = OrderedDict()
        self._allowances: OrderedDict[int, _Allowance] = OrderedDict()

    def __len__(self) -> int:
        return len(self._series) + len(self._allowances)

    @property
    def is_full(self) -> bool:
        return len(self) + 3 > self._most_entries  # a new series may bring two allowances

    def note(self, uid: str, reason: str, content: Hashable, now: float) -> Series | None:
        """Counts one occurrence. Gives its series if that is to be sent now."""
        self._forget(now)
        key = hash((uid, content))
        if (series := self._series.get(key)) is None:
            if self.is_full or not self._allows_new(uid, reason, now):
                return None
            series = self._series[key] = Series(now, now)
            return series
        self._series.move_to_end(key)
        series.seen_at, series.count = now, series.count + 1
        if series.count > 2 and now < series.sent_at + PAUSE:
            return None
        series.sent_at = now
        return series

    def _allows_new(self, uid: str, reason: str, now: float) -> bool:
        """The brake on messages, or reasons, that differ each time."""
        limits = []
        for key, (burst, pause) in ((hash((uid, reason)), _PER_REASON), (hash(uid), _PER_OBJECT)):
            allowance = self._allowances.setdefault(key, _Allowance(now, now))
            self._allowances.move_to_end(key)
            allowance.seen_at = now
            limits.append((allowance, burst, pause))
        if any(allowance.whole_at > now + (burst - 1) * pause for allowance, burst, pause in limits):
            return False
        for allowance, _, pause in limits:
            allowance.whole_at = max(allowance.whole_at, now) + pause
        return True

    def _forget(self, now: float) -> None:
        for table in (self._series, self._allowances):
            while table and table[next(iter(table))].seen_at < now - _FORGET_AFTER:
                table.popitem(last=False)
