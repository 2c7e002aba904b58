"""Whether and when a container starts again. No I/O."""

_FIRST_PAUSE = 10.0
_LONGEST_PAUSE = 300.0
_CLEAN_RUN = 600.0


def restarts(policy: str, exit_code: int) -> bool:
    return policy == "Always" or (policy == "OnFailure" and exit_code != 0)


class RestartBackoff:
    def __init__(self) -> None:
        self._next = 0.0

    def pause_after(self, ran_for: float) -> float:
        pause = 0.0 if ran_for >= _CLEAN_RUN else self._next
        self._next = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return pause
