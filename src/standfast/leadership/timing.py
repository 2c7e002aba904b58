"""The three durations of an election, and what follows from them."""

from dataclasses import dataclass

from standfast.support.durations import require_seconds
from standfast.support.errors import UsageError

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
