"""What every kind of lock offers to the election, and its timing."""

import math
from dataclasses import dataclass
from typing import Protocol

from standfast.leadership.fence import Fence
from standfast.support.clock import require_seconds
from standfast.support.errors import StandfastError, UsageError

LONGEST_LEASE = 24 * 3600


@dataclass(frozen=True, slots=True)
class Timing:
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        lease = require_seconds("The lease duration", self.lease_duration)
        renew = require_seconds("The renew deadline", self.renew_deadline)
        retry = require_seconds("The retry period", self.retry_period)
        if lease > LONGEST_LEASE:
            raise UsageError(f"The lease duration ({lease:g}s) must be at most 24h.")
        if lease <= renew:
            raise UsageError(
                f"The lease duration ({lease:g}s) must be longer than the renew deadline ({renew:g}s), or a "
                "standby could lead before the leader has stopped. Raise the first or lower the second."
            )
        if renew <= 1.2 * retry:
            raise UsageError(
                f"The renew deadline ({renew:g}s) must be more than 1.2 times the retry period ({retry:g}s), "
                "or a leader would have no time to renew. Raise the first or lower the second."
            )

    @property
    def request_timeout(self) -> float:
        """Leaves time for a second try after a request that hangs."""
        return max(1.0, self.renew_deadline / 2)

    @property
    def stop_deadline(self) -> float:
        """How long after its last renewal a leader's work must be over.

        client-go compares times in whole seconds, and so may take over up to a second early.
        """
        return self.lease_duration - min(1.0, (self.lease_duration - self.renew_deadline) / 2)


@dataclass(frozen=True, slots=True)
class Grant:
    token: int | None  # grows with each new leader
    fence: Fence
    free_since: float = math.inf  # nobody has led from then until this grant


@dataclass(frozen=True, slots=True)
class Lost:
    reason: str
    stop_by: float  # from then on, another could lead


class LockHeld(StandfastError):
    """Another holds the lock, and this candidate was told not to wait."""


class Lock(Protocol):
    """Its methods run on the election's thread, one at a time, and may be cancelled."""

    @property
    def problem(self) -> str | None:
        """Why the lock cannot be reached. Waiting for its holder is no problem."""

    @property
    def holder(self) -> str:
        """As last seen while standing by."""

    async def acquire(self) -> Grant:
        """Retries what may heal, and raises `UsageError` where this process can never lead, or `LockHeld`."""

    async def hold(self) -> Lost:
        """Keeps the fence open for as long as it can, and has closed it on return."""

    async def release(self) -> None:
        """Gives the lock up if it is ours, and waits for the answer. Raises if that fails."""

    async def let_expire(self) -> None:
        """Asks the others to wait the lock out, even if they see this process end. It may fail silently."""

    async def close(self) -> None: ...
