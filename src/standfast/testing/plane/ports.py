"""Loopback ports for programs that must be told theirs long before they listen."""

import contextlib
import itertools
import random
import socket

from standfast.testing.plane.flags import LOOPBACK

# Below the range from which the system hands out ports, so that no connection takes one meanwhile.
_FIRST, _COUNT = 20000, 12000
_turns = itertools.count(random.SystemRandom().randrange(_COUNT))


def unused_port() -> int:
    while True:
        with contextlib.suppress(OSError), socket.socket() as listener:
            listener.bind((LOOPBACK, port := _FIRST + next(_turns) % _COUNT))
            return port
