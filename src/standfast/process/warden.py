"""A program of its own: kills process groups when its input ends, or when their deadline passes.

Each line of input is `GROUP DEADLINE`, or `prune` to forget the groups that have ended. It imports nothing of
standfast's, so that it starts quickly and stays small.
"""

import os
import select
import signal
import time

_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # the clock of support/clock.py
_LONGEST_SLEEP = 1.0  # select's own clock stops while the machine is suspended


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        signal.signal(number, signal.SIG_IGN)
    deadlines: dict[int, float] = {}
    unfinished = b""
    while True:
        soonest = min(deadlines.values(), default=float("inf")) - time.clock_gettime(_CLOCK)
        if not select.select([0], [], [], max(0.0, min(soonest, _LONGEST_SLEEP)))[0]:
            for group in [group for group, due in deadlines.items() if due <= time.clock_gettime(_CLOCK)]:
                del deadlines[group]
                _send(group, signal.SIGKILL)
            continue
        received = os.read(0, 65536)
        if not received:
            break
        *lines, unfinished = (unfinished + received).split(b"\n")
        for name, *deadline in map(bytes.split, lines):
            if deadline:
                deadlines[int(name)] = float(deadline[0])
            else:
                deadlines = {group: due for group, due in deadlines.items() if _send(group, 0)}
    for group in deadlines:
        _send(group, signal.SIGKILL)


def _send(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main()
