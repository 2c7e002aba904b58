"""Each test has a parent start something, kills that parent, and looks for what is left."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.process.watching import assert_all_end, descendants, read_line, wait_until

PRELUDE = """
import os, signal, sys, threading, time
from pathlib import Path
from standfast.process import PIPE, ChildProcess, ScratchFolder

def start(*command, **options):
    child = ChildProcess(command, stdout=PIPE, **options)
    child.stdout.readline()
    return child
"""

STUBBORN_FAMILY = "start('sh', '-c', 'trap \"\" TERM HUP; sleep 60 & echo; wait')"

CHILDREN = {
    "with a child of its own": STUBBORN_FAMILY,
    "started by a thread": f"t = threading.Thread(target=lambda: {STUBBORN_FAMILY}); t.start(); t.join()",
    "frozen": f"{STUBBORN_FAMILY}.send_signal(signal.SIGSTOP)",
    "that signals its group": "start('sh', '-c', 'trap \"\" TERM; sleep 0.2; kill 0; echo; sleep 60')",
    "in a session of its own": (
        "start(sys.executable, '-uc', 'import os, time; os.setsid(); print(); time.sleep(60)')"
    ),
}


@contextmanager
def parent_that(does, *arguments):
    """A plain subprocess, so that no keeper of the test's own can clean up in its place."""
    program = f"{PRELUDE}\n{does}\nprint('ready', flush=True)\ntime.sleep(60)"
    command = [sys.executable, "-u", "-c", program, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            yield parent
        finally:
            parent.kill()


@pytest.mark.parametrize("start", CHILDREN.values(), ids=CHILDREN)
def test_a_child_dies_with_its_parent(start):
    with parent_that(start) as parent:
        read_line(parent.stdout)
        family = descendants(parent.pid)
        assert len(family) >= 2
        os.killpg(parent.pid, signal.SIGKILL)
        assert_all_end(family)


def test_a_fork_of_the_parent_does_not_keep_the_child_alive():
    does = f"{STUBBORN_FAMILY}\nif (fork := os.fork()) == 0: time.sleep(60); os._exit(0)\nprint(fork)"
    with parent_that(does) as parent:
        fork = int(read_line(parent.stdout))
        try:
            family = set(descendants(parent.pid)) - {fork}
            parent.kill()
            assert_all_end(family)
        finally:
            os.kill(fork, signal.SIGKILL)


def test_a_folder_goes_with_the_parent_and_nothing_else_does(tmp_path):
    does = """
folder = ScratchFolder("a b '$c' *", parent=Path(sys.argv[1]))
start('sh', '-c', 'mkdir data; echo; while :; do mkdir -p "$0/data"; done', folder.path, cwd=folder)
print(folder.path)
"""
    bystander = tmp_path / "a"
    bystander.touch()
    with parent_that(does, tmp_path) as parent:
        assert Path(read_line(parent.stdout), "data").is_dir()
        family = descendants(parent.pid)
        parent.kill()
        assert_all_end(family)
    assert list(tmp_path.iterdir()) == [bystander]


def test_a_folder_stays_until_the_child_in_it_has_been_killed(tmp_path):
    does = """
import subprocess
used, unused = ScratchFolder(parent=Path(sys.argv[1])), ScratchFolder(parent=Path(sys.argv[1]))
child = ChildProcess(['sleep', '60'], cwd=used)
delay = subprocess.Popen(['sleep', '60'], pass_fds=[child._keeper._lifeline])  # holds the child's keeper back
print(used.path, unused.path, delay.pid, sep='\\n')
"""
    with parent_that(does, tmp_path) as parent:
        used, unused = Path(read_line(parent.stdout)), Path(read_line(parent.stdout))
        delay, family = int(read_line(parent.stdout)), descendants(parent.pid)
        parent.kill()
        try:
            wait_until(lambda: not unused.exists(), timeout=5)
            assert used.exists()
        finally:
            os.kill(delay, signal.SIGKILL)
        assert_all_end(family)
    assert not used.exists()
