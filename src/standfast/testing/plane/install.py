"""Installs conda-forge's programs into the cache: once, and either whole or not at all."""

import fcntl
import json
import os
import select
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Bundle:
    """What goes into one folder."""

    name: str
    version: str  # a prefix such as "8.2", or "" for the newest
    title: str  # as the subject of "are"
    packages: tuple[str, ...]  # those that have that version
    needed: str  # in a folder of the user's own
    companions: tuple[str, ...] = ()  # whole specs
    only: tuple[str, ...] | None = None  # the programs to keep

    @classmethod
    def kubernetes(cls, version: str) -> "Bundle":
        packages, title = ("kubernetes-server", "kubernetes-client"), f"etcd and Kubernetes {version}"
        return cls(
            "Kubernetes", version, title, packages, "etcd and kube-apiserver", ("etcd >=3.4.16,<4",), PROGRAMS
        )

    @classmethod
    def package(cls, name: str, version: str, program: str) -> "Bundle":
        return cls(name, version, f"the programs of {name} {version}".strip(), (name,), program)

    @property
    def specs(self) -> list[str]:
        return [
            *(f"{each} {self.version}.*" if self.version else each for each in self.packages),
            *self.companions,
        ]


# -P keeps the script's neighbours from shadowing the modules that it imports.
_DOWNLOADER = [sys.executable, "-P", str(Path(__file__).with_name("download.py"))]
_SILENCE_TIMEOUT = 60.0
_LOCK_TIMEOUT = 1800.0
_LOCK_PAUSE = 0.1


def install(bundle: Bundle, prefix: Path) -> None:
    """Creates `prefix`, with the programs in its `bin`. One rename does it, so if it exists it is whole."""
    require_extra("cluster", "rattler", "rich")
    cache, partial = prefix.parent, f"{prefix.name}.partial-"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with _locked(cache / f"{prefix.name}.lock", bundle):
            if prefix.is_dir():
                return
            for abandoned in cache.glob(f"{partial}*"):  # left by a power cut, say
                shutil.rmtree(abandoned, ignore_errors=True)
            say(f"Installing {bundle.title} from conda-forge into {prefix} (first use only)")
            started = now()
            with ScratchFolder(partial, parent=cache) as staging:
                _download(bundle, staging)
                for program in (staging.path / "prefix/bin").iterdir():
                    if bundle.only and program.name not in bundle.only:
                        program.unlink()
                (staging.path / "prefix").rename(prefix)
            say(f"Installed in {now() - started:.0f} s")
    except OSError as error:
        raise StandfastError(
            f"Cannot install {bundle.name} into {cache}: {error}. "
            "Set STANDFAST_CACHE to a writable folder with 1 GB free."
        ) from error


@contextmanager
def _locked(path: Path, bundle: Bundle) -> Iterator[None]:
    """The kernel frees this lock when its holder dies, so it is never stale."""
    with path.open("a") as file:
        if not _try_lock(file):
            say(f"Waiting for another process that is installing {bundle.name}")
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


def _download(bundle: Bundle, staging: ScratchFolder) -> None:
    log = staging.path / "download.log"
    command: list[str | Path] = [*_DOWNLOADER, bundle.version, staging.path, *bundle.specs]
    with (
        ChildProcess(command, stdout=PIPE, stderr=log, cwd=staging) as child,
        _bar() if sys.stderr.isatty() else nullcontext(_plain_lines()) as show,
    ):
        try:
            for report in _reports(child.stdout):
                match report:
                    case {"received": received, "total": total}:
                        show(received, total)
                    case {"versions": versions}:
                        raise _no_such_version(bundle, versions)
                    case {"failure": cause}:
                        raise _failed(bundle, cause)
                    case {"done": True}:
                        return
        except TimeoutError:
            raise _failed(bundle, f"no progress for {_SILENCE_TIMEOUT:g} s") from None
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        raise _failed(bundle, f"the installer {describe_exit(child.stop())}. {last_words}")


def _reports(pipe: IO[bytes]) -> Iterator[dict[str, Any]]:
    unfinished = b""
    while True:
        if not select.select([pipe], [], [], _SILENCE_TIMEOUT)[0]:
            raise TimeoutError
        if not (chunk := os.read(pipe.fileno(), 65536)):
            return
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from (json.loads(line) for line in lines if line.startswith(b"{"))


def _no_such_version(bundle: Bundle, versions: list[str]) -> UsageError:
    advice = f"Choose one of {', '.join(versions)}, or set" if versions else "Set"
    return UsageError(
        f"conda-forge has no {bundle.name} {bundle.version or 'at all'} for this platform. "
        f"{advice} STANDFAST_BINARIES to a folder that holds {bundle.needed}."
    )


def _failed(bundle: Bundle, cause: str) -> StandfastError:
    return StandfastError(
        f"{bundle.title} are not installed yet, and fetching them from conda-forge failed.\n"
        f"  Cause: {cause}\n"
        "  They are downloaded once. Check the network (and HTTPS_PROXY or SSL_CERT_FILE, if needed),\n"
        f"  or set STANDFAST_BINARIES to a folder that holds {bundle.needed}."
    )
