"""Telling a second request to stop from an echo of the first."""

import math
import signal

from standfast.support import clock

# GNU timeout signals its child and then its whole group, and wrappers pass on what a terminal sent to both.
ECHO_SECONDS = 0.25


class Echoes:
    def __init__(self) -> None:
        self._number, self._at = 0, -math.inf

    def is_echo(self, number: int) -> bool:
        """To be asked once for each signal that arrives."""
        if number == self._number and clock.now() - self._at < ECHO_SECONDS:
            return True
        self._number, self._at = number, clock.now()
        return False


def interrupt_on_signals() -> None:
    """Has SIGTERM and SIGINT raise `KeyboardInterrupt`, but no echo cut the unwinding short."""
    echoes = Echoes()

    def interrupt(number: int, _: object) -> None:
        if not echoes.is_echo(number):
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, interrupt)
