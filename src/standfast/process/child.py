"""Child processes and temporary folders that cannot outlive this one."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Self

from standfast.process.keeper import REAP_TIMEOUT, Keeper, kill_group, shell_keeper
from standfast.support.errors import StandfastError, UsageError

# A process that was just killed can still finish creating a file, so there is a second try.
_REMOVE = 'rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }'
PIPE = subprocess.PIPE

# Group 0 is the keeper's own, which the child is born into: there is no moment at which it is unguarded.
# `$message` is the child's pid, in case it has since made a group of its own.
_KILL_CHILD = '[ -z "$message" ] || kill -s KILL -- "-$message"; kill -s KILL 0'


class ScratchFolder:
    """A new folder, private to this user, that is removed by `remove` or when this process dies."""

    def __init__(self, prefix: str = "standfast-", *, parent: Path | None = None) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
        except OSError as error:
            raise StandfastError(f"Cannot create a temporary folder: {error}") from error
        try:
            self._keeper = Keeper(shell_keeper(_REMOVE, str(self.path)))
        except BaseException:
            self.path.rmdir()
            raise

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._keeper.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class ChildProcess:
    """Starts a program. It and its descendants are killed when this process dies, whatever the cause.

    The child is in a process group apart from ours, so Ctrl-C reaches only this process. When it is seen to
    have ended, what it left in that group is killed. A descendant that moves to another group escapes.

    `stdout` and `stderr` are each a file to append to, `PIPE`, or `None` for ours; stdin is empty.
    A `ScratchFolder` given as `cwd` is not removed before the child has been killed.
    An exit status is negative for a signal, as in `subprocess`. Any thread may call any method.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        stdout: Path | int | None = None,
        stderr: Path | int | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | ScratchFolder | None = None,
    ) -> None:
        if isinstance(command, str) or not command:
            raise UsageError("A command is a list of a program and its arguments, such as ['sleep', '1'].")
        self._sweeping = threading.RLock()
        try:
            with ExitStack() as files, ExitStack() as on_failure:
                precedes = cwd._keeper if isinstance(cwd, ScratchFolder) else None
                self._keeper = Keeper(shell_keeper(_KILL_CHILD), precedes=precedes)
                on_failure.callback(self._keeper.dismiss)
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=files.enter_context(stdout.open("ab")) if isinstance(stdout, Path) else stdout,
                    stderr=files.enter_context(stderr.open("ab")) if isinstance(stderr, Path) else stderr,
                    env=env,
                    cwd=cwd.path if isinstance(cwd, ScratchFolder) else cwd,
                    process_group=self._keeper.group,
                )
                self._keeper.tell(str(self.pid))
                on_failure.pop_all()
        except OSError as error:
            raise StandfastError(f"Cannot start {os.fspath(command[0])}: {error}") from error

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def stdout(self) -> IO[bytes]:
        return _require_pipe(self._process.stdout, "stdout")

    @property
    def stderr(self) -> IO[bytes]:
        return _require_pipe(self._process.stderr, "stderr")

    def send_signal(self, number: int) -> None:
        """Signals the child alone. Does nothing once it has ended."""
        self._process.send_signal(number)
        self.poll()

    def signal_group(self, number: int) -> None:
        """Signals the child's descendants too. Use `kill` for SIGKILL."""
        if self.poll() is None:
            os.killpg(os.getpgid(self.pid), number)

    def poll(self) -> int | None:
        """The exit status, or `None` while the child runs."""
        return self.wait(0)

    def wait(self, timeout: float) -> int | None:
        """The exit status, or `None` if the child still runs after `timeout` seconds."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        with self._sweeping:
            if self._keeper.on_duty:
                kill_group(self.pid)  # in case the child made a group of its own
                self._keeper.dismiss()
        return status

    def stop(self, grace: float = 10.0) -> int:
        """Sends SIGTERM, and SIGKILL after `grace` seconds. Returns the exit status."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)  # a frozen child cannot act on SIGTERM
        status = self.wait(grace)
        return self.kill() if status is None else status

    def kill(self) -> int:
        """Sends SIGKILL. Returns the exit status."""
        self.send_signal(signal.SIGKILL)
        status = self.wait(REAP_TIMEOUT)
        if status is None:
            raise StandfastError(f"Process {self.pid} is still there {REAP_TIMEOUT:g} s after SIGKILL.")
        return status

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        for pipe in (self._process.stdout, self._process.stderr):
            if pipe is not None:
                pipe.close()


def describe_exit(status: int) -> str:
    """Completes a sentence that begins with the program's name."""
    if status >= 0:
        return f"exited with status {status}"
    names = {known.value: known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _require_pipe(pipe: IO[bytes] | None, name: str) -> IO[bytes]:
    if pipe is None:
        raise UsageError(f"To read a child's {name}, start it with {name}=PIPE.")
    return pipe
