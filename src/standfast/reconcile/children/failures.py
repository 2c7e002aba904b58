"""The one outcome of a pass that went on after some of its writes had failed. No I/O."""

from collections.abc import Callable, Sequence

from standfast.reconcile.outcomes import NotReady, Stalled, Waiting
from standfast.reconcile.summary import summary
from standfast.support.errors import StandfastError
from standfast.support.logs import ObjectLog


class Failures:
    def __init__(self, log: ObjectLog, maker: Callable[[], str]) -> None:
        self._maker = maker
        self._log = log
        self._met: list[tuple[str, StandfastError]] = []  # with the step, timer or daemon that met it

    def add(self, error: StandfastError) -> None:
        self._log.debug("Going on after a failure: %s", error)
        self._met.append((self._maker(), error))

    def raise_any(self, beside: NotReady | None, made_by: str | None) -> None:
        if self._met and (met := [error for maker, error in self._met if made_by in (None, maker)]):
            self._met = [each for each in self._met if made_by not in (None, each[0])]
            raise combined([*met, *filter(None, [beside])])


def combined(failures: Sequence[StandfastError]) -> StandfastError:
    """It brings the next pass as soon as the most urgent of them would."""
    if len(failures) == 1:
        return failures[0]
    ranked = sorted(failures, key=lambda each: (isinstance(each, NotReady), isinstance(each, Waiting)))
    message = summary([(isinstance(each, NotReady) and each.message) or str(each) for each in ranked])
    if not isinstance(worst := ranked[0], NotReady):
        return StandfastError(message)
    delays = [each.after for each in ranked if isinstance(each, Waiting) and each.after is not None]
    if isinstance(worst, Stalled) and not delays:
        return Stalled(worst.reason, message)
    return Waiting(worst.reason, message, after=min(delays, default=None))
