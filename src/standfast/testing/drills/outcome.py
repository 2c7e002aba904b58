"""What a drill found."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Verdict = Literal["passed", "failed", "not applicable"]


class Moment(NamedTuple):
    seconds: float
    who: str
    what: str
    is_notable: bool  # a write, a fault or a step of the drill; not a read or a renewal


@dataclass(frozen=True)
class Outcome:
    drill: str
    promise: str
    verdict: Verdict
    detail: str
    seconds: float
    timeline: list[Moment] = field(repr=False)


class Failed(Exception):
    pass


class NotApplicable(Exception):
    pass
