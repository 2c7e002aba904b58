"""What is known of one collection. Lists, watch events and our own writes all arrive here, in any order."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from standfast.cache.entry import Entry
from standfast.cache.packing import LARGEST_PACKED, PLAIN_BYTES, Packer
from standfast.client.address import Key

Listener = Callable[[Key, Entry | None, Entry | None], None]
"""Called after each change, with the old and the new entry."""

_MOST_UNCONFIRMED_DELETES = 10_000
_MOST_RECENT_DELETIONS = 256
_CHECKSUM_PRIME = 2**53 - 111


class Mark(NamedTuple):
    """Lets another process tell whether its store knows all that this one does."""

    position: int
    written: int  # no write of ours has a later version
    checksum: int


class _Listing(NamedTuple):
    """A list under way, and the writes of ours that it is sure to hold."""

    unlisted: set[Key]
    ahead: dict[Key, int]
    deleted: set[str]


class Store:
    """No object ever goes back behind a write of ours, however far the watch lags.

    The answer to a delete has no version, so it shuts out one UID. If we delete an object that the store
    has yet to hear of, an earlier bearer of its name shows until the watch catches up.

    In the methods below, an entry of `None` means that the object is gone or no longer selected.
    """

    def __init__(self) -> None:
        self.position = 0  # every change up to this version has been seen
        self.listeners: list[Listener] = []
        self._by_namespace: dict[str, dict[str, Entry]] = {}
        self._size = 0  # of all but blobs, in bytes as kept
        self._packer: Packer | None = None
        self._checksum = 0
        self._written = 0
        self._ahead: dict[Key, int] = {}  # our writes that the watch has yet to bring
        self._deleted: dict[str, None] = {}  # the same for our deletes, by UID and oldest first
        self._recently_gone: deque[str] = deque(maxlen=_MOST_RECENT_DELETIONS)
        self._listing: _Listing | None = None

    @property
    def is_listing(self) -> bool:
        return self._listing is not None

    def __len__(self) -> int:
        return sum(map(len, self._by_namespace.values()))

    def get(self, key: Key) -> Entry | None:
        names = self._by_namespace.get(key.namespace)
        return names.get(key.name) if names else None

    def items(self, namespace: str | None = None) -> Iterator[tuple[Key, Entry]]:
        for each in self._by_namespace if namespace is None else [namespace]:
            for name, entry in self._by_namespace.get(each, {}).items():
                yield Key(each, name), entry

    def begin_list(self) -> None:
        """Called before the list is requested, so that it will hold every write answered so far."""
        ahead = (self._listing.ahead if self._listing else {}) | self._ahead
        self._listing = _Listing({key for key, _ in self.items()}, ahead, set(self._deleted))
        self._ahead = {}  # the list overrules them, even where a restored server's versions went back

    def listed(self, key: Key, entry: Entry) -> None:
        """Takes effect at once: holding a whole second copy until the end would double the memory."""
        assert self._listing
        self._listing.unlisted.discard(key)
        if entry.version >= self._ahead.get(key, 0):
            self._put(key, entry)

    def end_list(self, version: int) -> None:
        assert self._listing
        listing, self._listing = self._listing, None
        for key in listing.unlisted:
            if self._ahead.get(key, 0) <= version:
                self._put(key, None)
        for uid in listing.deleted:
            self._deleted.pop(uid, None)
            self._written = max(self._written, version)
        self.position = 0
        self.advance(version)

    def watched(self, key: Key, entry: Entry | None, version: int) -> None:
        if 0 < version <= self.position:
            return
        self.position = version
        if version >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)
            self._put(key, entry)

    def confirm_deletion(self, uid: str, version: int) -> None:
        """The watch says that the object is gone for good. One that is merely deselected may come back."""
        self._deleted.pop(uid, None)
        self._recently_gone.append(uid)  # the event often outruns the answer to our delete
        self._written = max(self._written, version)

    def advance(self, version: int) -> None:
        """The store is known to hold every change up to `version`, so earlier events are stale."""
        self.position = max(self.position, version)
        self._ahead = {key: written for key, written in self._ahead.items() if written > version}

    def wrote(self, key: Key, entry: Entry | None, version: int) -> None:
        self._written = max(self._written, version)
        known = self.get(key)
        earlier = self._listing.ahead.get(key, 0) if self._listing else 0
        if version <= max(self.position, self._ahead.get(key, 0), earlier, known.version if known else 0):
            return
        self._ahead[key] = version
        if self._listing:
            self._listing.unlisted.add(key)  # the list may be newer still, and lack it
        self._put(key, entry)

    def deleted(self, key: Key, uid: str) -> None:
        if uid in self._recently_gone:
            return
        self._deleted[uid] = None
        if len(self._deleted) > _MOST_UNCONFIRMED_DELETES:
            del self._deleted[next(iter(self._deleted))]
        if (known := self.get(key)) and known.uid == uid:
            self._put(key, None)

    def mark(self) -> Mark | None:
        """`None` while the version of one of our deletes is unknown."""
        if self._deleted or not self.position:
            return None
        return Mark(max(self.position, self._written), self._written, self._checksum)

    def has_reached(self, mark: Mark) -> bool:
        # The watch of a quiet kind may never reach the position. Equal contents prove as much, unless the
        # watch has yet to bring writes that cancel out, such as a create and a delete.
        is_equal = mark.checksum == self._checksum and self.position >= max(mark.written, 1)
        return is_equal or self.position >= mark.position

    def _put(self, key: Key, entry: Entry | None) -> None:
        if entry is not None and entry.uid in self._deleted:
            entry = None
        old = self.get(key)
        if old is entry or (old and entry and old.version == entry.version != 0):
            return
        self._size -= _packable_size(old) if old else 0
        if entry is not None:
            if self._size > PLAIN_BYTES and _packable_size(entry) and not entry.packer:
                entry = self._packed(entry)
            self._size += _packable_size(entry)
            self._by_namespace.setdefault(key.namespace, {})[key.name] = entry
        else:
            del self._by_namespace[key.namespace][key.name]
            if not self._by_namespace[key.namespace]:
                del self._by_namespace[key.namespace]
        self._checksum = (self._checksum - _digest(old) + _digest(entry)) % _CHECKSUM_PRIME
        for listener in self.listeners:
            listener(key, old, entry)

    def _packed(self, entry: Entry) -> Entry:
        if self._packer is None:
            self._packer = Packer([each.kept for _, each in self.items() if _packable_size(each)])
        return msgspec.structs.replace(entry, kept=self._packer.pack(entry.kept), packer=self._packer)


def _packable_size(entry: Entry) -> int:
    return size if (size := len(entry.kept)) <= LARGEST_PACKED else 0


def _digest(entry: Entry | None) -> int:
    """Sums of these tell sets of versions apart. `hash` would not: it is close to linear."""
    return int.from_bytes(hashlib.blake2b(b"%d" % entry.version, digest_size=8).digest()) if entry else 0
