"""Shows an installation's progress on stderr: a bar on a terminal, a few plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Show = Callable[[int, int], None]
"""Takes the bytes received and the bytes expected."""

_PLAIN_STEPS = 5


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def download_display() -> AbstractContextManager[Show]:
    return _bar() if sys.stderr.isatty() else nullcontext(_plain_lines())


@contextmanager
def _bar() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn, TransferSpeedColumn

    columns = (
        "{task.description}",
        BarColumn(),
        DownloadColumn(),
        TransferSpeedColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("Finding packages", total=None)

        def show(received: int, total: int) -> None:
            progress.update(task, description="Downloading", completed=received, total=total)

        yield show


def _plain_lines() -> Show:
    shown = -1

    def show(received: int, total: int) -> None:
        nonlocal shown
        step = _PLAIN_STEPS * received // max(total, received, 1)
        if step > shown:
            shown = step
            say(f"  downloaded {received / 1e6:.0f} of {total / 1e6:.0f} MB")

    return show
