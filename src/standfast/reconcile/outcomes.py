"""How a handler says that its object is not ready."""

import math

from standfast.client.errors import Invalid
from standfast.support.errors import StandfastError, UsageError


class NotReady(StandfastError):
    def __init__(self, reason: str, message: str = "") -> None:
        super().__init__(f"{reason}: {message}" if message else reason)
        self.reason = str(reason)
        self.message = str(message)


class Waiting(NotReady):
    """Not ready yet, and no error. The next pass comes with a change, a resync, or in `after` seconds."""

    def __init__(self, reason: str, message: str = "", after: float | None = None) -> None:
        super().__init__(reason, message)
        self.after = None if after is None else checked_delay(after)


class Stalled(NotReady):
    """Retrying cannot help. The next pass comes with a change or a resync."""


class Immutable(Stalled, Invalid):
    """The server refuses to change a field. A handler may catch it as either."""

    def __init__(self, message: str, *, status: int = 422) -> None:
        Invalid.__init__(self, message, status=status)
        self.reason, self.message = "Immutable", str(self)


def checked_delay(after: object) -> float:
    if not isinstance(after, int | float) or math.isnan(after):
        raise UsageError(f"after= must be a number of seconds, not {after!r}.")
    return max(0.0, after)
