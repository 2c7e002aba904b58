"""Which bucket an object is in. Replicas of different versions must agree on this."""

import hashlib

from standfast.client.address import Key

Buckets = frozenset[int]

COUNT = 64
TASKS = COUNT  # moves like a bucket, but follows the lock


def bucket_of(key: Key) -> int:
    """By name, so that an object which is made again stays with the replica that had the old one."""
    return hashlib.sha256(f"{key.namespace}/{key.name}".encode(errors="replace")).digest()[0] % COUNT
