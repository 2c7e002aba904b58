"""A program and everything that it starts, and how they stop."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable

from standfast.process.keeper import REAP_TIMEOUT
from standfast.support import clock
from standfast.support.errors import StandfastError
from standfast.support.waiting import Notifier

_POLL = 0.02  # a member whose parent is not this process ends without a word to us


class ProcessGroup:
    """Made by `Supervisor.start`. A descendant that moves to another group escapes."""

    def __init__(self, process: subprocess.Popen[bytes], tell_warden: Callable[[str], None]) -> None:
        self.pid = process.pid
        self.is_gone = False
        self._process = process
        self._tell_warden = tell_warden
        self._changed = Notifier()

    @property
    def status(self) -> int | None:
        """The program's own exit status, negative for a signal, or `None` while it runs."""
        return self._process.returncode

    def signal_program(self, number: int) -> None:
        if self.status is None:
            os.kill(self.pid, number)

    def signal_all(self, number: int) -> None:
        if not self.is_gone:  # or the id may name a stranger by now
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    def die_by(self, deadline: float) -> None:
        """Has the group killed at that time, even if this process is frozen. A later call replaces it."""
        if not self.is_gone:
            self._tell_warden(f"{self.pid} {deadline}")

    async def exited(self) -> int:
        """Waits for the program itself. Others in its group may live on."""
        await self._changed.until(lambda: self.status is not None)
        return self.status or 0

    async def stop(self, deadline: Callable[[], float], number: int = signal.SIGTERM) -> int:
        """Signals the whole group, waits for all of it, and kills what is left at the deadline.

        The deadline is asked for again and again, so that it can be brought forward.
        """
        self.signal_all(number)
        self.signal_all(signal.SIGCONT)  # a stopped process cannot act on anything else
        if not await self._gone_by(deadline):
            self.signal_all(signal.SIGKILL)
            give_up = clock.now() + REAP_TIMEOUT
            if not await self._gone_by(lambda: give_up):
                raise StandfastError(
                    f"Process group {self.pid} is still there {REAP_TIMEOUT:g}s after SIGKILL."
                )
        return self.status or 0

    def reap(self) -> None:
        """Collects the members that have ended, since the dead count as members until then."""
        if self.is_gone:
            return
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-self.pid, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        if self.status is not None:
            try:
                os.killpg(self.pid, 0)
            except (ProcessLookupError, PermissionError):
                self.is_gone = True
                self._tell_warden("prune")
            self._changed.notify()

    async def _gone_by(self, deadline: Callable[[], float]) -> bool:
        self.reap()
        while not self.is_gone and (left := deadline() - clock.now()) > 0:
            await self._changed.until(lambda: self.is_gone, min(left, _POLL))
            self.reap()
        return self.is_gone
