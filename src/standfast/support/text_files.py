"""Reads users' text files, however they were saved."""

import codecs
import os
from pathlib import Path

from standfast.support.errors import UsageError

MOST_BYTES = 16 * 2**20


def read_text(path: str | os.PathLike[str]) -> str:
    """A text file in UTF-8, or in the UTF-16 that PowerShell writes, with `\\n` for every line end."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error
    if len(raw) > MOST_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MiB.")
    encoding = _encoding_of(raw)
    try:
        return raw.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw[: error.start].decode(encoding).count("\n") + 1
        raise fault_at(str(path), line, f"this is not {encoding} text. Save the file as UTF-8") from None


def fault_at(source: str, line: int, cause: str) -> UsageError:
    return UsageError(f"{source}, line {line}: {cause}.")


def _encoding_of(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "UTF-32"
    if raw.startswith(codecs.BOM_UTF16_BE) or raw[:1] == b"\0":
        return "UTF-16BE"
    if raw.startswith(codecs.BOM_UTF16_LE) or raw[1:2] == b"\0":
        return "UTF-16LE"
    return "UTF-8"
