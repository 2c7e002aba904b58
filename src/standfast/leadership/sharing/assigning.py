"""How the lock's holder changes the assignment. No I/O: the time is passed in.

A bucket goes through a receiver's `awaits`, the giver's `gives` and the receiver's `serves`, in that order.
It leaves a member only on that member's word, or when its fence must have closed.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from standfast.leadership.sharing.buckets import COUNT, TASKS, Buckets
from standfast.leadership.sharing.records import Part, Report, Versions, merged

_SUSPECT = 2 / 3  # of its lease. From then on others load its buckets, so that they can take them at once.


@dataclass(slots=True)
class Heard:
    """What is known of one member."""

    beat: int
    at: float  # when that beat was first heard of, which is after it was sent
    seconds: int
    report: Report | None = None  # the latest, which may be of an earlier beat
    has_ended: bool = False  # its Pod proves that

    def is_gone(self, now: float) -> bool:
        return self.has_ended or now >= self.expires_at

    @property
    def expires_at(self) -> float:
        return self.at + self.seconds

    @property
    def suspect_at(self) -> float:
        return self.at + _SUSPECT * self.seconds


def reassigned(
    old: Mapping[str, Part], holder: str, heard: Mapping[str, Heard], version: int, now: float
) -> dict[str, Part]:
    """What to write over that version of the lock. `heard` must have all of `old`."""
    parts: dict[str, Part] = {}
    freed: dict[int, Versions] = {}
    reports: dict[str, Report] = {}
    for name, each in sorted(heard.items()):
        part, report = old.get(name), each.report
        if each.is_gone(now):
            continue
        if report is None or (part and report.beat < part.beat):
            parts |= {name: part} if part else {}
        elif report.state == "left":
            freed |= dict.fromkeys(part.owns if part else (), report.knew)
        elif part or not report.cached:  # a report from an earlier membership is no request to join
            part = replace(part or Part(0, each.seconds), beat=report.beat, state=report.state)
            if report.since == part.since:
                freed |= dict.fromkeys(part.gives - report.holds, report.knew)
                part = replace(part, gives=part.gives & report.holds, after={})
            parts[name], reports[name] = part, report

    able = [name for name, part in parts.items() if part.state == "serving" and now < heard[name].suspect_at]
    targets = _spread({name: parts[name] for name in able})
    if holder in targets:
        targets[holder] |= {TASKS}
    owned = frozenset[int]().union(*(part.owns for part in parts.values()))
    wanted = {name: buckets - parts[name].serves for name, buckets in targets.items()}
    ready = {name: each & reports[name].cached for name, each in wanted.items() if name in reports}
    recalled = frozenset[int]().union(*ready.values())
    for name, part in parts.items():
        gets, gives = ready.get(name, frozenset()) - owned, part.serves & recalled
        part = replace(part, awaits=wanted.get(name, frozenset()) - gets)
        if gets:
            unread = [] if reports[name].since == part.since else [part.after]
            part = replace(part, after=merged([*unread, *(freed.get(each, {}) for each in gets)]))
        if gets or gives:
            part = replace(part, serves=(part.serves | gets) - gives, gives=part.gives | gives, since=version)
        parts[name] = part
    return parts


def _spread(parts: Mapping[str, Part]) -> dict[str, Buckets]:
    """Evenly, and with the fewest moves."""
    awaited = frozenset[int]().union(*(part.awaits for part in parts.values()))
    claims = {
        name: sorted(part.serves - awaited - {TASKS}) + sorted(part.awaits - {TASKS})
        for name, part in parts.items()
    }
    fullest_first = sorted(parts, key=lambda name: -len(claims[name]))
    quotas = {
        name: COUNT // len(parts) + (place < COUNT % len(parts)) for place, name in enumerate(fullest_first)
    }
    targets = {name: claims[name][:quota] for name, quota in quotas.items()}
    rest = set(range(COUNT)).difference(*targets.values())
    for only_own, name in itertools.product((True, False), targets):
        taken = sorted(rest & parts[name].serves if only_own else rest)[: quotas[name] - len(targets[name])]
        targets[name] += taken
        rest.difference_update(taken)
    return {name: frozenset(buckets) for name, buckets in targets.items()}
