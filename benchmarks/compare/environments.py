"""Installs each peer into an environment of its own in the user's cache, and compiles all bytecode."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import standfast
from standfast.support.errors import StandfastError
from standfast.testing.plane.binaries import _cache_folder

_STEP_TIMEOUT = 900.0


def compile_standfast() -> Path:
    """Without bytecode, a cold start would measure the compiler. Gives this environment's Python."""
    _compile(Path(sys.executable), Path(standfast.__file__).parent, Path(sysconfig.get_path("purelib")))
    return Path(sys.executable)


def unpack_standfast(commit: str) -> Path:
    """Gives the folder that holds that commit's package."""
    folder = _cache_folder() / "benchmarks" / "earlier"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    archive = folder / "source.tar"
    _step(
        "git", "git", "-C", Path(__file__).parents[2], "archive", f"--output={archive}", "--", commit, "src"
    )
    _step("tar", "tar", "-x", "-f", archive, "-C", folder)
    _compile(Path(sys.executable), folder / "src")
    return folder / "src"


def install(name: str, requirements: Sequence[str], conda_python: str = "") -> Path:
    """Gives the environment's Python: this one's version, unless one from conda-forge is named."""
    recipe = repr([requirements, conda_python or (sys.version, sys.base_prefix)])
    folder = _cache_folder() / "benchmarks" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    python, is_whole = folder / "prefix/bin/python", folder / "installed"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_whole.exists():
            return python
        print(f"Installing {name} into {folder} (first use only)", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        if conda_python:
            script = Path(__file__).with_name("conda_python.py")
            _step(f"Fetching Python {conda_python}", sys.executable, "-P", script, conda_python, folder)
        else:
            _step("Making an environment", sys.executable, "-m", "venv", folder / "prefix")
        _step("pip", python, "-m", "pip", "install", "--disable-pip-version-check", *requirements)
        _compile(python, folder / "prefix/lib")
        is_whole.touch()
    return python


def _compile(python: Path, *folders: Path) -> None:
    # Packages hold test data that is not valid Python, so the exit status means nothing.
    command = [python, "-m", "compileall", "-qq", *folders]
    subprocess.run(list(map(str, command)), capture_output=True, timeout=_STEP_TIMEOUT, check=False)


def _step(what: str, *command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, timeout=_STEP_TIMEOUT, check=False)
    if done.returncode != 0:
        last_words = done.stderr.strip().rpartition("\n")[2]
        raise StandfastError(f"{what} failed: {last_words}")
