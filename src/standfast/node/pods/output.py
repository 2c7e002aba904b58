"""Where processes' output goes."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

log = logging.getLogger("standfast.node")

MOST_LOG_BYTES = 10 << 20
_CHUNK = 1 << 16


@contextlib.contextmanager
def draining(sink: Callable[[bytes], None]) -> Iterator[int]:
    """A descriptor for children. What they write there goes to `sink`, until the block ends."""
    loop = asyncio.get_running_loop()
    reader, writer = os.pipe()
    os.set_blocking(reader, False)

    def drain(most: int = _CHUNK) -> None:
        with contextlib.suppress(BlockingIOError):
            sink(os.read(reader, most))

    loop.add_reader(reader, drain)
    try:
        yield writer
    finally:
        loop.remove_reader(reader)
        drain(1 << 20)
        os.close(reader)
        os.close(writer)


class LogFile:
    """Once full it becomes `NAME.1`, in place of the one before."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_complained = False

    def write(self, output: bytes) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                file.write(output)
                if file.tell() >= MOST_LOG_BYTES:
                    self._path.replace(f"{self._path}.1")
        except OSError as error:  # a full disk must not stop a service
            if not self._has_complained:
                log.warning("Dropping output, as %s cannot be written: %s.", self._path, error.strerror)
            self._has_complained = True
