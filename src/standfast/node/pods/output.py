"""Where processes' output goes."""

import asyncio
import contextlib
import hashlib
import logging
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from standfast.support import clock
from standfast.support.waiting import Notifier

log = logging.getLogger("standfast.node")

MOST_LOG_BYTES = 10 << 20
_CHUNK = 1 << 16
_RECORD = struct.Struct("<8sIIId")  # Pod, restart count, offset, length, time
_BATCH = 1024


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


class Piece(NamedTuple):
    time: float
    output: bytes


class Place(NamedTuple):
    """In a log. It stays good when the file is rotated."""

    rotations: int
    record: int


class LogFile:
    """Plain output, and beside it in `NAME.index` when each piece came, and from which run.

    Once the two are full they become `NAME.1` and `NAME.1.index`, in place of those before.
    """

    def __init__(self, path: Path, pod_uid: str) -> None:
        self.changed = Notifier()
        self._path = path
        self._rotated = Path(f"{path}.1")
        self._pod = hashlib.blake2b(pod_uid.encode(), digest_size=8).digest()  # namesakes share the file
        self._rotations = 0
        self._has_complained = False

    @property
    def start(self) -> Place:
        return Place(self._rotations - 1, 0)

    @property
    def end(self) -> Place:
        try:
            return Place(self._rotations, _index_of(self._path).stat().st_size // _RECORD.size)
        except OSError:
            return Place(self._rotations, 0)

    def write(self, run: int, output: bytes) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file, _index_of(self._path).open("ab") as index:
                offset = file.tell()
                file.write(output)
                file.flush()
                if torn := index.tell() % _RECORD.size:  # by a disk that was full
                    index.truncate(index.tell() - torn)
                index.write(_RECORD.pack(self._pod, run, offset, len(output), clock.wall_time().timestamp()))
                if file.tell() + index.tell() >= MOST_LOG_BYTES:
                    self._path.replace(self._rotated)
                    _index_of(self._path).replace(_index_of(self._rotated))
                    self._rotations += 1
        except OSError as error:  # a full disk must not stop a service
            if not self._has_complained:
                log.warning("Dropping output, as %s cannot be written: %s.", self._path, error.strerror)
            self._has_complained = True
        self.changed.notify()

    def read(self, run: int, place: Place, end: Place) -> tuple[list[Piece], Place]:
        """Some of that run's output, and where to go on. What was rotated away meanwhile is left out."""
        if place < self.start:
            return [], self.start
        path = self._path if place.rotations == self._rotations else self._rotated
        most = min(_BATCH, end.record - place.record) if place.rotations == end.rotations else _BATCH
        pieces, count, size = [], 0, 0
        with (
            contextlib.suppress(FileNotFoundError),
            path.open("rb") as file,
            _index_of(path).open("rb") as index,
        ):
            index.seek(place.record * _RECORD.size)
            while count < most and size < _CHUNK and len(record := index.read(_RECORD.size)) == _RECORD.size:
                pod, its_run, offset, length, time = _RECORD.unpack(record)
                count += 1
                if (pod, its_run) == (self._pod, run):
                    pieces.append(Piece(time, os.pread(file.fileno(), length, offset)))
                    size += length
        return pieces, place._replace(record=place.record + count) if count else Place(place.rotations + 1, 0)


def _index_of(path: Path) -> Path:
    return Path(f"{path}.index")
