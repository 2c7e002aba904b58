"""What has happened in a run, and the first promise that it has broken."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from .scheduler import Scheduler

ALL, LOCK = "", "the lock"  # what a line is about, if not one object


class Line(NamedTuple):
    time: float
    who: str
    about: str
    text: str
    is_routine: bool

    def __str__(self) -> str:
        return f"{self.time:9.3f}  {self.who:11} {self.text}"


class Failure(NamedTuple):
    check: str
    text: str
    about: str


class Timeline:
    def __init__(self, scheduler: Scheduler) -> None:
        self.lines: list[Line] = []
        self.failure: Failure | None = None
        self._scheduler = scheduler

    def note(self, who: str, text: str, about: str = ALL, *, is_routine: bool = False) -> None:
        if not self.failure:
            self.lines.append(Line(self._scheduler.now, who, about, text, is_routine))

    def fail(self, check: str, text: str, about: str = LOCK) -> None:
        """Raising would not do: the replicas catch what their handlers and sockets raise."""
        self.note("FAILED", text)
        self.failure = self.failure or Failure(check, text, about)

    def last(self, count: int, about: Collection[str]) -> list[Line]:
        return [line for line in self.lines if line.about in about and not line.is_routine][-count:]

    @property
    def digest(self) -> str:
        text = "".join([f"{line.time.hex()}{line.who}{line.text}" for line in self.lines])
        return hashlib.sha256(text.encode()).hexdigest()[:16]
