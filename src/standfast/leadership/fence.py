"""The gate that every write of one term passes through."""

import math
import threading
from collections.abc import Callable

from standfast.support import clock
from standfast.support.errors import StandfastError


class LeadershipLost(StandfastError):
    """This process no longer leads, so the work must stop. Whoever leads next will take it up."""


class Fence:
    """Open until its deadline passes or it is closed, and never again.

    It reads the clock itself, so it shuts on time even if the thread that extends it is frozen.
    """

    def __init__(
        self,
        deadline: float = math.inf,
        *,
        now: Callable[[], float] = clock.now,
        after: "Fence | None" = None,
    ) -> None:
        self._lock = threading.RLock()
        self._now = now
        self._deadline = deadline
        self._expired = False
        self._closed = False
        self._writes_in_flight = 0
        # Until then, a write that got no answer may still land, also one from the term before.
        self.doubt_until: float = after.doubt_until if after else 0.0

    @property
    def is_open(self) -> bool:
        with self._lock:
            return not (self._has_expired() or self._closed)

    @property
    def deadline(self) -> float:
        return self._deadline

    def extend(self, deadline: float) -> bool:
        """False if it came too late."""
        with self._lock:
            if not self._has_expired():
                self._deadline = deadline
            return not self._expired

    def close(self) -> None:
        with self._lock:
            self._closed = True

    def check(self) -> None:
        if not self.is_open:
            raise LeadershipLost("This replica no longer leads, so the write was not sent.")

    def begin_write(self) -> None:
        with self._lock:
            self.check()
            self._writes_in_flight += 1

    def end_write(self, doubt: float) -> None:
        with self._lock:
            self._writes_in_flight -= 1
            if doubt:
                self.doubt_until = max(self.doubt_until, self._now() + doubt)

    @property
    def is_settled(self) -> bool:
        """Whether the outcome of every write is known."""
        with self._lock:
            return not self._writes_in_flight and self._now() >= self.doubt_until

    def _has_expired(self) -> bool:
        self._expired = self._expired or self._now() >= self._deadline
        return self._expired
