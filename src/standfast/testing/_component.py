"""One running program of a control plane, and its log."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from standfast.process import ChildProcess, ScratchFolder, describe_exit
from standfast.support.redaction import redact

_TAIL_LINES = 15
_TAIL_BYTES = 64 * 1024
_LONGEST_LINE = 400


class Component:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        folder: ScratchFolder,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._log = folder.path / f"{self.name}.log"
        self._log.write_bytes(b"")
        self.process = ChildProcess(
            command,
            stdout=self._log,
            stderr=self._log,
            env={**clean_environment(), **(env or {})},
            cwd=folder,
        )

    def obituary(self) -> str | None:
        """How it ended and what it said last, or `None` while it runs."""
        status = self.process.poll()
        return None if status is None else self.report(describe_exit(status))

    def report(self, what_happened: str) -> str:
        lines = self._log_tail()
        if not lines:
            return f"{self.name} {what_happened}, and logged nothing."
        return "\n  ".join([f"{self.name} {what_happened}. The end of its log:", *lines])

    def _log_tail(self) -> list[str]:
        try:
            with self._log.open("rb") as log:
                log.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
                text = redact(log.read().decode(errors="replace"))
        except OSError:
            return []
        return [line[:_LONGEST_LINE] for line in text.splitlines() if line.strip()][-_TAIL_LINES:]


def clean_environment() -> dict[str, str]:
    """Ours, less what is meant for another cluster or etcd, or would send traffic through a proxy."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ETCD_", "KUBERNETES_", "KUBECONFIG")) and not name.lower().endswith("_proxy")
    }
    if os.uname().machine in ("aarch64", "arm64"):
        environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"  # etcd 3.4 refuses to start there without it
    return environment
