"""The one outcome of a pass that went on after some of its writes had failed. No I/O."""

from collections.abc import Sequence

from standfast.reconcile.outcomes import NotReady, Stalled, Waiting
from standfast.reconcile.summary import summary
from standfast.support.errors import StandfastError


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
