"""Compressing the objects of a large collection, most of whose text is the same."""

import threading
from collections.abc import Mapping

PLAIN_BYTES = 2 * 1024 * 1024  # so much of a collection is kept as it is, which saves CPU in most operators
LARGEST_PACKED = 64 * 1024  # beyond it lie blobs, which shrink little and would be slow to read

_SAMPLE_BYTES = 32 * 1024


class Packer:
    """Compresses each object alone, but against a sample of its kind. Any thread may unpack."""

    def __init__(self, by_uid: Mapping[str, bytes]) -> None:
        import zstandard  # most operators never get here

        step = sum(map(len, by_uid.values())) // _SAMPLE_BYTES + 1  # neighbours are too much alike
        self.sampled = dict.fromkeys(list(by_uid)[::step])
        self._sample = b"".join(by_uid[uid] for uid in self.sampled)[-_SAMPLE_BYTES:]
        primer = zstandard.ZstdCompressionDict(self._sample, zstandard.DICT_TYPE_RAWCONTENT)
        self._compress = zstandard.ZstdCompressor(level=1, dict_data=primer).compress
        self._decompress = zstandard.ZstdDecompressor(primer).decompress
        self._unpacking = threading.Lock()

    def pack(self, raw: bytes) -> bytes:
        # A copy, because the library's own result keeps room for the worst case.
        return bytes(memoryview(self._compress(raw)))

    def unpack(self, packed: bytes) -> bytes:
        with self._unpacking:
            return self._decompress(packed)
