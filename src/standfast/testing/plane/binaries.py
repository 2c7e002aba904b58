"""Finds the programs of a control plane, and tools for tests: in the user's own folder, else in the cache."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from standfast.support.errors import StandfastError, UsageError
from standfast.testing.plane.install import PROGRAMS, Bundle, install

DEFAULT_VERSION = "1.34.3"
_VERSION = re.compile(r"v?([0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?)")


class Binaries:
    def __init__(self, version: str | None) -> None:
        self._version = _parse_version(
            version or os.environ.get("STANDFAST_KUBERNETES_VERSION") or DEFAULT_VERSION
        )
        self._users_folder = _path_setting("STANDFAST_BINARIES")

    def find(self, name: str) -> Path:
        return self.require([name]) / name

    def require(self, names: Sequence[str]) -> Path:
        """The folder that holds all of these programs, installing them if need be."""
        if unknown := [name for name in names if name not in PROGRAMS]:
            raise UsageError(f"The control plane has no {unknown[0]!r}. It has: {', '.join(PROGRAMS)}.")
        return _folder_with(names, Bundle.kubernetes(self._version), self._users_folder)


def tool(program: str, *, package: str = "", version: str = "") -> Path:
    """A program of another conda-forge package, by default its namesake. It is installed on first use.

    `version` is a prefix such as "8.2". It stays at the release that was first installed.
    """
    bundle = Bundle.package(package or program, version, program)
    return _folder_with([program], bundle, _path_setting("STANDFAST_BINARIES")) / program


def _folder_with(names: Sequence[str], bundle: Bundle, users_folder: Path | None) -> Path:
    if users_folder is not None:
        if missing := _missing(users_folder, names):
            raise UsageError(
                f"STANDFAST_BINARIES names {users_folder}, which has no executable {missing}. "
                "Add what is missing, or unset STANDFAST_BINARIES to have standfast install its own."
            )
        return users_folder

    name = f"{bundle.name.lower()}-{bundle.version or 'any'}-{sys.platform}-{os.uname().machine}"
    prefix = _cache_folder() / name
    if not os.path.isdir(prefix):  # noqa: PTH112 (Path.is_dir raises where a folder is unreadable)
        install(bundle, prefix)
    if missing := _missing(prefix / "bin", names):
        raise StandfastError(f"{prefix} has no executable {missing}. Remove that folder to install anew.")
    return prefix / "bin"


def _parse_version(text: object) -> str:
    if not isinstance(text, str) or not (match := _VERSION.fullmatch(text.strip())):
        raise UsageError(
            f"{text!r} is not a Kubernetes version. Write it as in '{DEFAULT_VERSION}' or '1.33'."
        )
    return match[1]


def _missing(folder: Path, names: Sequence[str]) -> str:
    return ", ".join(
        name for name in names if not (os.access(folder / name, os.X_OK) and (folder / name).is_file())
    )


def _cache_folder() -> Path:
    if chosen := _path_setting("STANDFAST_CACHE"):
        return chosen
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return (_path_setting("XDG_CACHE_HOME") or _absolute(usual)) / "standfast"


def _path_setting(name: str) -> Path | None:
    value = os.environ.get(name)
    return _absolute(value) if value else None


def _absolute(path: str) -> Path:
    try:
        return Path(path).expanduser().absolute()
    except RuntimeError as error:
        raise UsageError(
            f"There is no home folder in which to find {path}. Set HOME or STANDFAST_CACHE."
        ) from error
