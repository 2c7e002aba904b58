"""The agent's folder: logs, Pods' credentials, and what tells a new agent the old one's processes."""

import contextlib
import fcntl
import logging
import os
import shutil
import signal
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Self

from standfast.kinds.core_v1 import Pod
from standfast.support import clock
from standfast.support.errors import StandfastError, UsageError

log = logging.getLogger("standfast.node")

_MARKER = "STANDFAST_NODE_STATE"
PROC = Path("/proc")
_KILL_TIMEOUT = 30.0
_MOST_OLD_LOGS = 100


class StateFolder:
    """Entering it locks out other agents, and ends whatever an earlier one left running."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.marker = {_MARKER: str(self.path)}
        self._logs = self.path / "logs"
        self._pods = self.path / "credentials"
        self._groups = self.path / "groups"

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(mode=0o711, parents=True, exist_ok=True)
            if self.path.stat().st_uid != os.geteuid():
                raise UsageError(
                    f"{self.path} belongs to another user. Choose a folder of your own with --state."
                )
            if not (self.path / "lock").exists() and any(
                each.exists() for each in (self._logs, self._pods, self._groups)
            ):
                raise UsageError(
                    f"{self.path} holds files that are not the agent's. Choose another with --state."
                )
            self._lock = (self.path / "lock").open("a")
        except OSError as error:
            raise UsageError(
                f"Cannot use {self.path}: {error.strerror}. Choose another with --state."
            ) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise UsageError(f"Another agent is using {self.path}. Stop it first.") from None
        self._clear()
        for folder, mode in ((self._logs, 0o700), (self._groups, 0o700), (self._pods, 0o711)):
            folder.mkdir(mode, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._clear()

    def logs_of(self, pod: Pod) -> Path:
        return self._logs / f"{pod.metadata.namespace}_{pod.metadata.name}"[:255]

    def credentials_of(self, pod: Pod, container: str) -> Path:
        return self._pods / f"{pod.metadata.uid}_{container}"

    def prune_logs(self, pods: Collection[Pod]) -> None:
        """Those of Pods that are gone stay a while: they tell why."""
        with contextlib.suppress(OSError):
            old = set(self._logs.iterdir()) - set(map(self.logs_of, pods))
            for folder in sorted(old, key=lambda each: each.stat().st_mtime)[:-_MOST_OLD_LOGS]:
                shutil.rmtree(folder, ignore_errors=True)

    @contextlib.contextmanager
    def recording(self, group: int) -> Iterator[None]:
        """For programs that overwrite their environment, and with it the marker."""
        record = self._groups / str(group)
        with contextlib.suppress(OSError):
            record.write_text(_birth_of(group))
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                record.unlink()

    def _clear(self) -> None:
        give_up, killed = clock.now() + _KILL_TIMEOUT, set[int]()
        groups = self._recorded_groups()
        while left := self._leftovers(groups):
            if clock.now() > give_up:
                raise StandfastError(f"Processes of an earlier agent will not end: {sorted(left)}.")
            for pid in left:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            killed |= left
            time.sleep(0.02)
        if killed:
            log.warning("Killed %d process(es) that Pods had left behind.", len(killed))
        for folder in (self._groups, self._pods):
            shutil.rmtree(folder, ignore_errors=True)

    def _recorded_groups(self) -> set[str]:
        groups = set()
        for record in self._groups.glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                if record.read_text() == _birth_of(int(record.name)):  # else the id is a stranger's by now
                    groups.add(record.name)
        return groups

    def _leftovers(self, groups: Collection[str]) -> set[int]:
        marker, found = os.fsencode(f"{_MARKER}={self.path}"), set()
        for process in PROC.glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, group, *_ = process_stat(int(process.name))
                if state != "Z" and (
                    group in groups or marker in (process / "environ").read_bytes().split(b"\0")
                ):
                    found.add(int(process.name))
        return found - {os.getpid()}


def process_stat(pid: int) -> list[str]:
    """The fields after the program's name, which may hold anything."""
    return (PROC / f"{pid}/stat").read_bytes().rpartition(b") ")[2].decode().split()


def _birth_of(pid: int) -> str:
    return f"{(PROC / 'sys/kernel/random/boot_id').read_text().strip()} {process_stat(pid)[19]}"
