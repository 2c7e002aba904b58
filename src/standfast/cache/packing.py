"""Compressing the objects of a large collection, which have most of their text in common."""

import zlib
from collections.abc import Mapping

PLAIN_BYTES = 2 * 1024 * 1024  # so much of a collection is kept as it is, which saves CPU in most operators
LARGEST_PACKED = 64 * 1024  # beyond it lie blobs, which shrink little and would be slow to read

_SAMPLE_BYTES = 12 * 1024
_WINDOW = -14  # 16 KiB, with no header. A larger one costs more to copy for each object.


class Packer:
    """Deflates each object alone, but against a sample of its kind. Safe to share between threads."""

    def __init__(self, by_uid: Mapping[str, bytes]) -> None:
        step = sum(map(len, by_uid.values())) // _SAMPLE_BYTES + 1  # neighbours are too much alike
        self.sampled = list(by_uid)[::step]
        self._sample = b"".join(by_uid[uid] for uid in self.sampled)[-_SAMPLE_BYTES:]
        self._primed = zlib.compressobj(level=1, wbits=_WINDOW, memLevel=4, zdict=self._sample)

    def pack(self, raw: bytes) -> bytes:
        deflater = self._primed.copy()
        return deflater.compress(raw) + deflater.flush()

    def unpack(self, packed: bytes) -> bytes:
        return zlib.decompressobj(_WINDOW, self._sample).decompress(packed)
