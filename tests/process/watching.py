"""Looks at processes from the outside."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.02)
    return result


def read_line(pipe, timeout=60):
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([pipe], [], [], timeout)[0], f"no line within {timeout} s"
        byte = os.read(pipe.fileno(), 1)
        assert byte, f"the output ended after {line!r}"
        line += byte
    return line.decode().removesuffix("\n")


def living():
    """Each process that is no zombie, as {pid: (parent, command line)}."""
    rows = _from_proc() if sys.platform == "linux" else _from_ps()  # a slim Linux image has no ps
    return {int(pid): (int(parent), command) for pid, parent, state, command in rows if state[0] != "Z"}


def _from_proc():
    for folder in (entry for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        with suppress(OSError):
            state, parent = (folder / "stat").read_text(errors="replace").rpartition(")")[2].split()[:2]
            command = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
            yield folder.name, parent, state, command


def _from_ps():
    columns = ["-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "args="]
    with subprocess.Popen(["ps", "-A", "-ww", *columns], stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split(None, 3) for line in ps.communicate(timeout=20)[0].splitlines()]
    return [row for row in rows if len(row) == 4 and int(row[0]) != ps.pid]


def descendants(ancestor):
    """{pid: command line}"""
    table, found, parents = living(), {}, {ancestor}
    while children := {pid: command for pid, (parent, command) in table.items() if parent in parents}:
        found |= children
        parents = set(children)
    return found


def assert_all_end(pids, timeout=5):
    """Survivors fail the test, and are then killed."""

    def survivors():
        return set(pids) & set(living())

    try:
        wait_until(lambda: not survivors(), timeout)
    finally:
        for pid in survivors():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
