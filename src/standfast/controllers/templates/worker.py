"""The process that renders: Jinja's sandbox bounds neither time nor memory, but the kernel does.

It reads the folder and then one job to a line, answers each with a line, and ends when its input does.
"""

import contextlib
import math
import resource
import signal
import sys
import time
from typing import NoReturn

import msgspec

from standfast.controllers.templates.engine import Engine, OutOfTime
from standfast.controllers.templates.folder import Folder
from standfast.controllers.templates.job import CPU_SECONDS, MOST_MEMORY, Job


def main() -> None:
    engine = Engine(msgspec.json.decode(sys.stdin.buffer.readline(), type=Folder))
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_AS, MOST_MEMORY)
    signal.signal(signal.SIGPROF, _out_of_time)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for line in sys.stdin.buffer:
        job = msgspec.json.decode(line, type=Job)
        # The timer gives a file and a line. The limit also ends a single operation that never returns.
        _limit(resource.RLIMIT_CPU, math.ceil(time.process_time()) + CPU_SECONDS + 1)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        rendering = engine.render(job)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(msgspec.json.encode(rendering) + b"\n")
        sys.stdout.buffer.flush()


def _limit(which: int, most: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # a lower limit is in force, or the system has none
        resource.setrlimit(which, (most, resource.getrlimit(which)[1]))


def _out_of_time(*_: object) -> NoReturn:
    raise OutOfTime


if __name__ == "__main__":
    main()
