"""Which Pods stop when. No I/O."""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

from standfast.support.clock import parse_duration
from standfast.support.errors import UsageError

CRITICAL = 2_000_000_000
_TIME_TO_REPORT = 0.25  # of logind's limit, kept back for the last kills and statuses


class Group(NamedTuple):
    priority: int
    seconds: float


@dataclass(frozen=True)
class ShutdownPlan:
    groups: tuple[Group, ...]  # lowest priority first

    @classmethod
    def of_two(cls, total: float, critical: float) -> "ShutdownPlan":
        if critical > total:
            raise UsageError("--critical-grace is a part of --shutdown-grace, so it cannot be longer.")
        ordinary = Group(0, total - critical)
        return cls((ordinary, Group(CRITICAL, critical)) if critical else (ordinary,))

    @classmethod
    def parse(cls, table: str) -> "ShutdownPlan":
        groups: dict[int, float] = {}
        for row in table.split(","):
            found = re.fullmatch(r"\s*(-?[0-9]{1,10})\s*=(.+)", row)
            if not found or int(found[1]) in groups:
                raise UsageError(
                    f"--priority-grace cannot use {row!r}. Name each priority once, as in 0=20s,1000=5s."
                )
            groups[int(found[1])] = parse_duration(found[2])
        return cls(tuple(Group(*row) for row in sorted(groups.items())))

    @property
    def total(self) -> float:
        return sum(group.seconds for group in self.groups)

    def fitted_to(self, limit: float) -> "ShutdownPlan":
        if self.total <= limit:
            return self
        share = max(limit - _TIME_TO_REPORT, limit / 2) / self.total
        return ShutdownPlan(tuple(Group(priority, seconds * share) for priority, seconds in self.groups))

    def group_of(self, priority: int) -> int:
        """The highest that is not above it, or else the lowest."""
        return max(
            (index for index, group in enumerate(self.groups) if group.priority <= priority), default=0
        )

    def deadlines(self, start: float) -> list[float]:
        """Counted from the start, so that what one group leaves unused goes to the later ones."""
        return [start + elapsed for elapsed in itertools.accumulate(group.seconds for group in self.groups)]
