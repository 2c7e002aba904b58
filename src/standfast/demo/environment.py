"""What every replay works with: a cluster, replicas, and a timeline that checks what it shows."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from rich.console import Console
from rich.text import Text

from standfast import Client
from standfast.support import clock
from standfast.testing import ControlPlane
from standfast.testing.replica import ReplicaProcess


def example(name: str) -> Path:
    """From the checkout where there is one, else from the copy in the installed package."""
    checkout = Path(__file__).parents[3]
    is_checkout = (checkout / "src" / "standfast").is_dir()
    return (checkout if is_checkout else Path(__file__).parent) / "examples" / name


class Demo:
    def __init__(self, plane: ControlPlane, client: Client, folder: Path, console: Console) -> None:
        self.plane = plane
        self.client = client
        self.folder = folder
        self.promises = 0
        self.broken = 0
        self._console = console
        self._processes = contextlib.ExitStack()
        self._started = 0
        self._zero = clock.now()

    def begin(self, title: str, incident: str) -> None:
        self._console.print(Text(f"\n{title}", "bold"))
        self._console.print(Text(incident + "\n", "dim"))
        self._zero = clock.now()

    def end(self) -> None:
        self._processes.close()

    def start(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> ReplicaProcess:
        """Runs a standfast command against the local cluster, until the replay ends."""
        self._started += 1
        log_file = self.folder / f"replica-{self._started}.log"
        process = ReplicaProcess(arguments, kubeconfig=self.plane.kubeconfig, log_file=log_file, env=env)
        return self._processes.enter_context(process)

    def show(self, who: str, what: str, at: float | None = None) -> None:
        seconds = (clock.now() if at is None else at) - self._zero
        self._console.print(Text.assemble((f"{seconds:8.3f} s  ", "dim"), (f"{who:10}", "cyan"), what))

    def quote(self, output: str) -> None:
        for line in output.splitlines():
            self._console.print(Text(f"{'':12}{line}"))

    def promise(self, is_kept: bool, text: str) -> None:
        self.promises += 1
        self.broken += not is_kept
        mark = ("      kept  ", "bold green") if is_kept else ("    BROKEN  ", "bold red")
        self._console.print(Text.assemble(mark, text))
