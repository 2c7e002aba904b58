"""What every kind of lock offers to the election."""

from dataclasses import dataclass
from typing import Protocol

from standfast.leadership.fence import Fence


@dataclass(frozen=True, slots=True)
class Grant:
    token: int | None  # grows with each new leader
    fence: Fence


@dataclass(frozen=True, slots=True)
class Lost:
    reason: str
    stop_by: float  # from then on, another could lead


class Lock(Protocol):
    """Its methods run on the election's thread, one at a time, and may be cancelled."""

    @property
    def problem(self) -> str | None:
        """Why the lock cannot be reached. Waiting for its holder is no problem."""

    async def acquire(self) -> Grant:
        """Retries what may heal, and raises `UsageError` where this process can never lead."""

    async def hold(self) -> Lost:
        """Keeps the fence open for as long as it can, and has closed it on return."""

    async def release(self) -> None:
        """Gives the lock up if it is ours, and waits for the answer. Raises if that fails."""

    async def let_expire(self) -> None:
        """Asks the others to wait the lock out, even if they see this process end. It may fail silently."""

    async def close(self) -> None: ...
