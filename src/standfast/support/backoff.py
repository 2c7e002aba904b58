"""Growing pauses between retries."""

from random import Random

_RANDOM = Random()


def backoff(failures: int, *, first: float, limit: float) -> float:
    """The pause after that many failures in a row."""
    return min(limit, first * 2.0 ** min(failures - 1, 32))


def jittered(pause: float, rng: Random = _RANDOM) -> float:
    """Keeps replicas that failed together from retrying together."""
    return pause * rng.uniform(0.75, 1.25)
