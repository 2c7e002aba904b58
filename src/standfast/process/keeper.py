"""A tiny process that cleans up after this one, however this one ends.

The keeper reads a pipe, its lifeline, whose other end stays here. The kernel closes that end when this
process dies. Unlike PR_SET_PDEATHSIG that works on macOS, and is not tied to the starting thread.
"""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

# Signals meant for the rest of its process group must not end the keeper before its job is done.
_IGNORE_SIGNALS = "trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU"
_AWAIT_PARENTS_DEATH = 'while read -r line; do message="$line"; done'
REAP_TIMEOUT = 30.0

_lifelines: set[int] = set()


class Keeper:
    """A program that reads the lifeline, and acts when it ends. The keeper leads a new process group.

    A keeper that `precedes` another has ended before the other's lifeline does.
    """

    def __init__(self, program: Sequence[str], precedes: "Keeper | None" = None) -> None:
        keepers_end, self._lifeline = os.pipe()
        _lifelines.add(self._lifeline)
        try:
            self._process = subprocess.Popen(
                program,
                stdin=keepers_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[precedes._lifeline] if precedes else [],
                cwd="/",
                env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                process_group=0,
            )
        except BaseException:
            self._close_lifeline()
            raise
        finally:
            os.close(keepers_end)

    @property
    def group(self) -> int:
        return self._process.pid

    @property
    def on_duty(self) -> bool:
        return self._process.returncode is None

    def tell(self, message: str) -> None:
        os.write(self._lifeline, f"{message}\n".encode())

    def open_line(self) -> int:
        """A second descriptor of the lifeline, which a fork keeps. The caller closes it."""
        return os.dup(self._lifeline)

    def dismiss(self) -> None:
        """Kills the keeper, its script not run, and all else in its process group."""
        if not self.on_duty:
            return
        # Until the keeper is reaped, its id cannot name any other group.
        kill_group(self.group)
        self._process.wait(REAP_TIMEOUT)
        self._close_lifeline()

    def _close_lifeline(self) -> None:
        _lifelines.discard(self._lifeline)
        os.close(self._lifeline)


def shell_keeper(script: str, *arguments: str) -> list[str]:
    """The script finds `arguments` in `$1`..., and what the keeper was last told in `$message`."""
    program = f"message=; {_IGNORE_SIGNALS}; {_AWAIT_PARENTS_DEATH}; {script}"
    return ["/bin/sh", "-c", program, "standfast-keeper", *arguments]


def kill_group(group: int) -> None:
    # macOS answers "not permitted" where only zombies are left.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _let_go_after_fork() -> None:
    """A forked copy, such as a multiprocessing worker, must not keep the original's children alive."""
    while _lifelines:
        with suppress(OSError):
            os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_let_go_after_fork)
