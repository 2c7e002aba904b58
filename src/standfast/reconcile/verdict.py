"""What the way a pass ended means for `Ready`, the log and the next pass."""

import logging
import traceback
from dataclasses import dataclass

from standfast.reconcile.outcomes import NotReady, Stalled, Waiting
from standfast.support.errors import StandfastError, describe


@dataclass(frozen=True, slots=True)
class Verdict:
    ready: bool
    reason: str
    message: str = ""
    level: int = logging.DEBUG
    retry: bool = False
    after: float | None = None
    bug: BaseException | None = None  # worth a traceback
    origin: int = 0  # the same for errors of one type from one place, whatever their text

    @property
    def is_stall(self) -> bool:
        return self.level == logging.WARNING

    @property
    def is_timeout(self) -> bool:
        return self.retry and self.reason == "Timeout"


RECONCILED = Verdict(True, "Reconciled")


def timed_out(seconds: float) -> Verdict:
    return Verdict(False, "Timeout", f"The pass took longer than {seconds:g}s.", logging.ERROR, retry=True)


def verdict_on(error: BaseException) -> Verdict:
    if isinstance(error, BaseExceptionGroup) and error.split(NotReady)[1] is None:
        return verdict_on(error.exceptions[0])  # raised inside a TaskGroup
    if isinstance(error, Waiting):
        return Verdict(False, error.reason, error.message, logging.INFO, after=error.after)
    if isinstance(error, Stalled):
        return Verdict(False, error.reason, error.message, logging.WARNING)
    bug = None if isinstance(error, StandfastError) else error
    return Verdict(False, "Error", describe(error), logging.ERROR, retry=True, bug=bug, origin=_origin(error))


def _origin(error: BaseException) -> int:
    if isinstance(error, BaseExceptionGroup):
        return hash(frozenset(map(_origin, error.exceptions)))
    calls = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return hash((type(error), *calls))
