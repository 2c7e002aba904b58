"""Reads users' text files, however they were saved."""

import json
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
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        name = encoding.upper().removesuffix("-SIG")
        raise fault_at(str(path), line, f"this is not {name} text. Save the file as UTF-8") from None


def fault_at(source: str, line: int, cause: str) -> UsageError:
    return UsageError(f"{source}, line {line}: {cause}.")
