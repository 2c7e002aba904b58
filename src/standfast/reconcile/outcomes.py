"""How a pass ends, and what that means for `Ready`, the log and the next pass."""

import logging
import math
import traceback
from dataclasses import dataclass

from standfast.client.errors import Invalid
from standfast.support.errors import StandfastError, UsageError, describe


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


class Paused(Waiting):
    """A person has asked for this object to be left alone."""

    def __init__(self, text: str) -> None:
        super().__init__("Paused", text)


class Stalled(NotReady):
    """Retrying cannot help. The next pass comes with a change or a resync."""


class Immutable(Stalled, Invalid):
    """The server refuses to change a field. A handler may catch it as either."""

    def __init__(self, message: str, *, status: int = 422) -> None:
        Invalid.__init__(self, message, status=status)
        self.reason, self.message = "Immutable", str(self)


class TimedOut(StandfastError, TimeoutError):
    """A step was cancelled for taking too long."""


def checked_delay(after: object) -> float:
    if not isinstance(after, int | float) or math.isnan(after):
        raise UsageError(f"after= must be a number of seconds, not {after!r}.")
    return max(0.0, after)


@dataclass(frozen=True, slots=True)
class Verdict:
    ready: bool
    reason: str
    message: str = ""
    level: int = logging.DEBUG
    retry: bool = False
    after: float | None = None
    bug: BaseException | None = None  # worth a traceback
    is_paused: bool = False
    origin: int = 0  # the same for errors of one type from one place, whatever their text

    @property
    def is_stalled(self) -> bool:
        return self.level == logging.WARNING

    @property
    def outcome(self) -> str:
        return "success" if self.ready else "waiting" if self.level < logging.WARNING else "error"

    @property
    def is_timeout(self) -> bool:
        return self.retry and self.reason == "Timeout"


RECONCILED = Verdict(True, "Reconciled")


def verdict_on(error: BaseException) -> Verdict:
    if isinstance(error, BaseExceptionGroup) and error.split(NotReady)[1] is None:
        return verdict_on(error.exceptions[0])  # raised inside a TaskGroup
    if isinstance(error, Waiting):
        return Verdict(
            False,
            error.reason,
            error.message,
            logging.INFO,
            after=error.after,
            is_paused=isinstance(error, Paused),
        )
    if isinstance(error, Stalled):
        return Verdict(False, error.reason, error.message, logging.WARNING)
    if isinstance(error, TimedOut):
        return Verdict(False, "Timeout", str(error), logging.ERROR, retry=True)
    bug = None if isinstance(error, StandfastError) else error
    return Verdict(False, "Error", describe(error), logging.ERROR, retry=True, bug=bug, origin=_origin(error))


def _origin(error: BaseException) -> int:
    if isinstance(error, BaseExceptionGroup):
        return hash(frozenset(map(_origin, error.exceptions)))
    calls = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return hash((id(type(error)), *calls))
