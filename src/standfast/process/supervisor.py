"""Starts process groups that cannot outlive this process, and does the duties of an init process."""

import asyncio
import contextlib
import math
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from standfast.process.group import ProcessGroup
from standfast.process.keeper import Keeper
from standfast.support.errors import UsageError

_WARDEN = [sys.executable, "-I", "-S", str(Path(__file__).with_name("warden.py"))]
_PR_SET_CHILD_SUBREAPER = 36
_STRAY_PATIENCE = 1.0


class Supervisor:
    """One to a process, entered on the main thread's event loop. At the end, what still runs is killed."""

    def __init__(self) -> None:
        self._groups: dict[int, ProcessGroup] = {}
        self._stray: int | None = None
        self._stray_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        _adopt_orphans()
        self._warden = Keeper(_WARDEN)
        self._previous_handler = signal.signal(signal.SIGCHLD, self._on_child_ended)
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(signal.SIGCHLD, self._previous_handler)
        if self._stray_timer:
            self._stray_timer.cancel()
        for group in self._groups.values():
            group.signal_all(signal.SIGKILL)
        self._warden.dismiss()

    def start(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        die_by: float = math.inf,
        cwd: str | None = None,
        output: int | None = None,
        stdin: int | None = None,
        stderr: int | None = None,
        run_as: tuple[int, int, Sequence[int]] | None = None,
        is_brief: bool = False,
    ) -> ProcessGroup:
        """The program leads a session of its own, so Ctrl-C reaches only this process.

        It shares our standard streams, unless it is given a descriptor for its `output`. Then `stderr` goes
        there too and `stdin` is empty, unless they are given. `run_as` is a user, a group and further groups.
        One that `is_brief` starts more cheaply, and is unguarded for a moment.
        """
        self._tell_warden("prune")  # also replaces a warden that has died
        line = self._warden.open_line()

        def report_to_warden() -> None:
            # By the child itself, before the program starts: there is no moment at which it is unguarded.
            os.write(line, f"{os.getpid()} {die_by}\n".encode())

        user, user_group, more_groups = run_as or (None, None, None)
        try:
            process = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL if stdin is None and output is not None else stdin,
                stdout=output,
                stderr=output if stderr is None else stderr,
                user=user,
                group=user_group,
                extra_groups=more_groups,
                start_new_session=True,
                preexec_fn=None if is_brief else report_to_warden,
            )
        except (OSError, ValueError) as error:
            self._tell_warden("prune")  # the child has reported an id that is now free for others
            raise UsageError(f"Cannot start {command[0]!r}: {_why(error, cwd)}.") from None
        finally:
            os.close(line)
        group = self._groups[process.pid] = ProcessGroup(process, self._tell_warden)
        if is_brief:
            group.die_by(die_by)
        return group

    def _tell_warden(self, line: str) -> None:
        try:
            self._warden.tell(line)
        except BrokenPipeError:
            self._warden.dismiss()
            self._warden = Keeper(_WARDEN)
            for pid, group in self._groups.items():
                if not group.is_gone:
                    self._warden.tell(f"{pid} inf")
            self._warden.tell(line)

    def _on_child_ended(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        for pid, group in list(self._groups.items()):
            group.reap()
            if group.is_gone:
                del self._groups[pid]
        if self._stray_timer is None:
            self._reap_strays()

    def _reap_strays(self) -> None:
        """Orphans from outside our groups. Other code in this process gets a moment to collect its own."""
        self._stray_timer = None
        if sys.platform != "linux":
            return
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if group := self._groups.get(ended.si_pid):
                    group.reap()
                elif ended.si_pid == self._stray or os.getsid(ended.si_pid) != os.getsid(0):
                    os.waitpid(ended.si_pid, os.WNOHANG)
                else:
                    self._stray = ended.si_pid
                    self._stray_timer = self._loop.call_later(_STRAY_PATIENCE, self._reap_strays)
                    return


def _adopt_orphans() -> None:
    """Else they go to an init that may never collect them, and their group is never seen to end."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _why(error: OSError | ValueError, cwd: str | None) -> str:
    if isinstance(error, OSError) and cwd and error.filename == cwd:
        return f"its working directory {cwd} cannot be entered ({error.strerror})"
    if isinstance(error, FileNotFoundError):
        return "it does not exist, or the interpreter in its #! line does not (Windows line ends cause that)"
    return getattr(error, "strerror", None) or str(error)
