"""Installs etcd and Kubernetes into the cache: once, and either whole or not at all."""

import fcntl
import json
import os
import select
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from standfast.process import PIPE, ChildProcess, ScratchFolder, describe_exit
from standfast.support.clock import now
from standfast.support.errors import StandfastError, UsageError, require_extra

Show = Callable[[int, int], None]
"""Takes the bytes received and the bytes expected."""

_PLAIN_STEPS = 5


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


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


PROGRAMS = ("etcd", "etcdctl", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

# -P keeps the script's neighbours from shadowing the modules that it imports.
_DOWNLOADER = [sys.executable, "-P", str(Path(__file__).with_name("download.py"))]
_SILENCE_TIMEOUT = 60.0
_LOCK_TIMEOUT = 1800.0
_LOCK_PAUSE = 0.1


def install(version: str, prefix: Path) -> None:
    """Creates `prefix`, with `PROGRAMS` in its `bin`. One rename does it, so if it exists it is whole."""
    require_extra("cluster", "rattler", "rich")
    cache, partial = prefix.parent, f"{prefix.name}.partial-"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with _locked(cache / f"{prefix.name}.lock"):
            if prefix.is_dir():
                return
            for abandoned in cache.glob(f"{partial}*"):  # left by a power cut, say
                shutil.rmtree(abandoned, ignore_errors=True)
            say(f"Installing Kubernetes {version} and etcd from conda-forge into {prefix} (first use only)")
            started = now()
            with ScratchFolder(partial, parent=cache) as staging:
                _download(version, staging)
                for program in (staging.path / "prefix/bin").iterdir():
                    if program.name not in PROGRAMS:
                        program.unlink()
                (staging.path / "prefix").rename(prefix)
            say(f"Installed in {now() - started:.0f} s")
    except OSError as error:
        raise StandfastError(
            f"Cannot install Kubernetes into {cache}: {error}. "
            "Set STANDFAST_CACHE to a writable folder with 1 GB free."
        ) from error


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel frees this lock when its holder dies, so it is never stale."""
    with path.open("a") as file:
        if not _try_lock(file):
            say("Waiting for another process that is installing Kubernetes")
            deadline = now() + _LOCK_TIMEOUT
            while not _try_lock(file):
                if now() > deadline:
                    raise StandfastError(f"Another process still holds {path}. End it, then try again.")
                time.sleep(_LOCK_PAUSE)
        yield


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _download(version: str, staging: ScratchFolder) -> None:
    log = staging.path / "download.log"
    with (
        ChildProcess([*_DOWNLOADER, version, staging.path], stdout=PIPE, stderr=log, cwd=staging) as child,
        _bar() if sys.stderr.isatty() else nullcontext(_plain_lines()) as show,
    ):
        try:
            for report in _reports(child.stdout):
                match report:
                    case {"received": received, "total": total}:
                        show(received, total)
                    case {"versions": versions}:
                        raise _no_such_version(version, versions)
                    case {"failure": cause}:
                        raise _failed(version, cause)
                    case {"done": True}:
                        return
        except TimeoutError:
            raise _failed(version, f"no progress for {_SILENCE_TIMEOUT:g} s") from None
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise _failed(version, f"the installer {describe_exit(child.stop())}. {last_words}")


def _reports(pipe: IO[bytes]) -> Iterator[dict[str, Any]]:
    unfinished = b""
    while True:
        if not select.select([pipe], [], [], _SILENCE_TIMEOUT)[0]:
            raise TimeoutError
        if not (chunk := os.read(pipe.fileno(), 65536)):
            return
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from (json.loads(line) for line in lines if line.startswith(b"{"))


def _no_such_version(version: str, versions: list[str]) -> UsageError:
    advice = f"Choose one of {', '.join(versions)}, or set" if versions else "Set"
    return UsageError(
        f"conda-forge has no Kubernetes {version} for this platform. "
        f"{advice} STANDFAST_BINARIES to a folder that holds etcd and kube-apiserver."
    )


def _failed(version: str, cause: str) -> StandfastError:
    return StandfastError(
        f"etcd and Kubernetes {version} are not installed yet, and fetching them from conda-forge failed.\n"
        f"  Cause: {cause}\n"
        "  They are downloaded once. Check the network (and HTTPS_PROXY or SSL_CERT_FILE, if needed),\n"
        "  or set STANDFAST_BINARIES to a folder that holds etcd and kube-apiserver."
    )
