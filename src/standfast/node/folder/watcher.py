"""Follows a folder of manifests, so that no half-saved, broken or conflicting file stops a running Pod.

The folder may hold 1,000 manifests, each of up to 1 MiB and 1,000 objects. Subfolders are not read.
"""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from standfast.kinds.core_v1 import Pod
from standfast.node.folder.file import Entry, Key, duplicate, read_entries, title
from standfast.node.pods.admission import Identity, unenforced
from standfast.node.pods.environment import data_of
from standfast.support.errors import UsageError

MOST_FILES = 1000
MOST_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_LEFTOVERS = (".", "#", "~")


class _FileStat(NamedTuple):
    """What tells one version of a file from the next without opening it."""

    version: tuple[int, ...] = ()
    obstacle: str = ""  # why it must not be opened


@dataclass
class _File:
    seen: _FileStat | None = None  # in the last scan; None if that missed it
    read: _FileStat | None = None
    in_use: dict[Key, Entry] = field(default_factory=dict)
    offered: dict[Key, Entry] | None = None  # good content that is waiting for its names to be free
    problem: str = ""


class PodFolder:
    """The Pods, ConfigMaps and Secrets of a folder or of one file, as of the last `scan`."""

    def __init__(self, path: Path, agent: Identity) -> None:
        self.pods: dict[tuple[str, str], Pod] = {}
        self.sources: dict[tuple[str, str, str], dict[str, bytes]] = {}
        self.problems: dict[str, str] = {}
        self._agent = agent
        self._files: dict[str, _File] = {}
        self._has_scanned = False
        try:
            self._only = path.name if path.is_file() else None
            self._folder = path.parent if self._only else path
            self._list()
        except OSError as error:
            raise UsageError(
                f"Cannot list {path}: {error.strerror}. Give a folder of Pod manifests."
            ) from None

    def scan(self) -> bool:
        """Looks again, and says whether `pods`, `sources` or `problems` changed."""
        try:
            looks = self._list()
        except OSError:
            return False
        is_stale = False
        for name in self._files.keys() - looks.keys():
            # Some editors save by removing the file and writing a new one.
            if self._files[name].seen is None:
                del self._files[name]
                is_stale = True
            else:
                self._files[name].seen = None
        for name, look in looks.items():
            file = self._files.get(name) or self._files.setdefault(name, _File())
            is_settled = look == file.seen or not self._has_scanned
            file.seen = look
            if is_settled and look != file.read:
                is_stale |= self._read(name, file, look)
        self._has_scanned = True
        return is_stale and self._publish()

    def verdicts(self) -> list[tuple[bool, str]]:
        """One line for each accepted Pod and each bad file, with whether it is good news."""
        if not self._has_scanned:
            self.scan()
        lines = []
        for _, file in sorted(self._files.items()):
            if file.problem:
                lines.append((False, _printable(file.problem)))
                continue
            for key, (value, place) in file.in_use.items():
                if isinstance(value, Pod):
                    note = f" Not enforced: {', '.join(names)}." if (names := unenforced(value)) else ""
                    lines.append((True, _printable(f"{place}: {title(key)} is accepted.{note}")))
        return lines

    def _list(self) -> dict[str, _FileStat]:
        if self._only:
            self._folder.stat()  # a folder that is gone says nothing about its files
            path = self._folder / self._only
            return {self._only: _look_at(path)} if path.is_symlink() or path.exists() else {}
        with os.scandir(self._folder) as listing:
            found = [e for e in listing if e.name.lower().endswith(_SUFFIXES) and e.name[0] not in _LEFTOVERS]
        # Files that are within the limit stay within it, however many arrive.
        found.sort(key=lambda entry: (not self._has_a_place(entry.name), entry.name))
        looks = {entry.name: _look_at(entry) for entry in found[:MOST_FILES]}
        for entry in found[MOST_FILES:]:
            looks[entry.name] = _FileStat(obstacle=f"the folder passes the limit of {MOST_FILES:,} manifests")
        return looks

    def _has_a_place(self, name: str) -> bool:
        return name in self._files and bool(self._files[name].in_use)

    def _read(self, name: str, file: _File, look: _FileStat) -> bool:
        """Says whether that brought any news."""
        path, offered, problem, is_final = self._folder / name, None, "", True
        if look.obstacle:
            problem = f"Cannot read {name}: {look.obstacle}."
        else:
            try:
                offered = read_entries(path, self._agent)
            except UsageError as error:
                # A lack of descriptors or a failing disk may pass without the file changing.
                problem, is_final = str(error), not isinstance(error.__cause__, OSError)
            if self._has_scanned and _look_at(path) != look:
                return False
        is_news = offered is not None or problem != file.problem
        file.read, file.offered, file.problem = look if is_final else None, offered, problem
        return is_news

    def _publish(self) -> bool:
        while taken := self._offers_without_conflict():
            for file in taken:
                file.in_use, file.offered, file.problem = file.offered or {}, None, ""
        files = sorted(self._files.items())
        values = {key: entry.value for _, file in files for key, entry in file.in_use.items()}
        before = self.pods, self.sources, self.problems
        self.pods = {key[1:]: value for key, value in values.items() if isinstance(value, Pod)}
        self.sources = {key: data_of(value) for key, value in values.items() if not isinstance(value, Pod)}
        self.problems = {name: _printable(file.problem) for name, file in files if file.problem}
        return before != (self.pods, self.sources, self.problems)

    def _offers_without_conflict(self) -> list[_File]:
        """Judges the offers together, so that two files can trade names. The others are told why not."""
        offers = {name: file.offered for name, file in sorted(self._files.items()) if file.offered}
        while True:
            holders = {
                key: (name, entry.place)
                for name, file in self._files.items()
                for key, entry in file.in_use.items()
                if name not in offers or key in offers[name]
            }
            losers = []
            for name, offer in offers.items():
                if key_in_use := next((k for k in offer if k in holders and holders[k][0] != name), None):
                    place = offer[key_in_use].place
                    self._files[name].problem = duplicate(key_in_use, place, holders[key_in_use][1])
                    losers.append(name)
                else:
                    holders |= {key: (name, entry.place) for key, entry in offer.items()}
            if not losers:
                return [self._files[name] for name in offers]
            for name in losers:
                del offers[name]


def _look_at(path: "Path | os.DirEntry[str]") -> _FileStat:
    try:
        found = path.stat()
    except OSError as error:
        return _FileStat(obstacle=str(error.strerror))
    if not stat.S_ISREG(found.st_mode):  # opening a pipe would block
        return _FileStat(obstacle="it is not a regular file")
    if found.st_size > MOST_BYTES:
        return _FileStat(obstacle=f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
    return _FileStat((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


def _printable(text: str) -> str:
    """File names and keys may hold line breaks, terminal codes, or bytes that are not UTF-8."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
