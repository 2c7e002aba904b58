"""Writes generated files into a folder that may also hold its owner's."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from standfast.support.errors import UsageError
from standfast.support.text_files import read_text

_RECORD = ".standfast-written"
_HEADING = (
    "# What `standfast manifests` wrote here. It replaces or removes a file only if that is unchanged.\n"
)
_ENTRY = re.compile(r"^([0-9a-f]{64})  ((?:templates/)?\w[\w.-]*)$", re.MULTILINE)


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Replaces what an earlier call wrote. If that would lose anything else, it writes nothing."""
    try:
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name a folder, which need not exist yet.")
        record = read_text(folder / _RECORD) if (folder / _RECORD).exists() else ""
        sums = {name: _sum(text) for name, text in files.items()}
        ours = {(name, checksum) for checksum, name in _ENTRY.findall(record)} | set(sums.items())
        present = sorted({name for name, _ in ours if (folder / name).exists()})
        if theirs := [name for name in present if (name, _sum(read_text(folder / name))) not in ours]:
            raise UsageError(
                f"Nothing was written, as {folder} holds files that were changed or are not standfast's: "
                f"{', '.join(theirs)}. Move them away, or name another folder. Set values with --values."
            )
        _write(folder / _RECORD, _listed(ours))  # old and new, in case we are cut off
        for name, text in files.items():
            _write(folder / name, text)
        for name in set(present) - set(files):
            (folder / name).unlink()
        _write(folder / _RECORD, _listed(set(sums.items())))
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or folder}: {error.strerror}.") from None


def _sum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _listed(entries: set[tuple[str, str]]) -> str:
    return _HEADING + "".join(f"{checksum}  {name}\n" for name, checksum in sorted(entries))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(".standfast-writing")
    fresh.write_bytes(text.encode())
    fresh.replace(path)
