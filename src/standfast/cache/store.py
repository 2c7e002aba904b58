"""What is known of one collection. Lists, watch events and our own writes all arrive here, in any order."""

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
_MOST_SAMPLE_CANDIDATES = 256


class _Listing(NamedTuple):
    """A list under way, and the writes of ours that it is sure to hold."""

    unlisted: dict[Key, None]
    ahead: dict[Key, int]
    deleted: set[str]


class Store:
    """No object ever goes back behind a write of ours, however far the watch lags.

    The answer to a delete has no version, so it shuts out one UID. If we delete an object that the store
    has yet to hear of, an earlier bearer of its name shows until the watch catches up.

    In the methods below, an entry of `None` means that the object is gone or no longer selected.
    """

    def __init__(self, *, is_secret: bool = False) -> None:
        """Secrets lend no sample to the compression: it would outlive them."""
        self.position = 0  # every change up to this version has been seen
        self.stubs = 0
        self._last_change = 0
        self.listeners: list[Listener] = []
        self._by_namespace: dict[str, dict[str, Entry]] = {}
        self._size = 0  # of all but blobs, in bytes as kept
        self.has_stale_sample = False  # it holds a part of an object that is gone
        self._is_secret = is_secret
        self._packer: Packer | None = None
        self._ahead: dict[Key, int] = {}  # our writes that the watch has yet to bring
        self._deleted: dict[str, None] = {}  # the same for our deletes, by UID and oldest first
        self._recently_gone: deque[str] = deque(maxlen=_MOST_RECENT_DELETIONS)
        self._listing: _Listing | None = None

    @property
    def is_listing(self) -> bool:
        return self._listing is not None

    @property
    def latest_version(self) -> int:
        """A server that is at an earlier one has been restored from a backup."""
        return max(self.position, max(self._ahead.values(), default=0))

    @property
    def last_change(self) -> int | None:
        """A store whose position is there knows all that this one does. `None` where no version says that."""
        return None if self._deleted or self._listing or not self.position else self._last_change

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
        self._listing = _Listing({key: None for key, _ in self.items()}, ahead, set(self._deleted))
        # The list overrules them, even where a restore took versions back and brought objects back.
        self._ahead = {}
        self._recently_gone.clear()

    def listed(self, key: Key, entry: Entry) -> None:
        """Takes effect at once: holding a whole second copy until the end would double the memory."""
        assert self._listing
        self._listing.unlisted.pop(key, None)
        if entry.uid in self._listing.deleted:
            self._listing.deleted.remove(entry.uid)
            self._deleted.pop(entry.uid, None)
        if entry.version > self._last_change:
            self._last_change = entry.version
        if entry.version >= self._ahead.get(key, 0):
            self._put(key, entry)

    def end_list(self, version: int) -> None:
        assert self._listing
        listing, self._listing = self._listing, None
        for key in listing.unlisted:
            if self._ahead.get(key, 0) <= version:
                self._last_change = max(self._last_change, version)
                self._put(key, None)
        for uid in listing.deleted:
            self._deleted.pop(uid, None)
        self.position = 0
        self.advance(version)
        self._last_change = min(self._last_change, self.latest_version)  # after a restore

    def watched(self, key: Key, entry: Entry | None, version: int) -> None:
        if 0 < version < self.position:  # one transaction may change several objects
            return
        self.position, self._last_change = version, max(self._last_change, version)
        if version >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)
            self._put(key, entry)

    def confirm_deletion(self, uid: str) -> None:
        """The watch says that the object is gone for good. One that is merely deselected may come back."""
        self._deleted.pop(uid, None)
        self._recently_gone.append(uid)  # the event often outruns the answer to our delete

    def advance(self, version: int) -> None:
        """The store is known to hold every change up to `version`, so earlier events are stale."""
        self.position = max(self.position, version)
        self._ahead = {key: written for key, written in self._ahead.items() if written > version}

    def wrote(self, key: Key, entry: Entry | None, version: int) -> None:
        known = self.get(key)
        earlier = self._listing.ahead.get(key, 0) if self._listing else 0
        if version <= max(self.position, self._ahead.get(key, 0), earlier, known.version if known else 0):
            return
        self.filled(key, entry, version)

    def filled(self, key: Key, entry: Entry | None, version: int) -> None:
        """From beside the watch, and no older than what the store has."""
        if version > self.position:
            self._ahead[key] = version
            if self._listing:
                self._listing.unlisted[key] = None  # the list may be newer still, and lack it
        self._last_change = max(self._last_change, version)
        self._put(key, entry)

    def make_stub(self, key: Key, entry: Entry) -> None:
        self._put(key, entry.as_stub())

    def deleted(self, key: Key, uid: str) -> None:
        if uid in self._recently_gone:
            return
        self._deleted[uid] = None
        if len(self._deleted) > _MOST_UNCONFIRMED_DELETES:
            del self._deleted[next(iter(self._deleted))]
        if (known := self.get(key)) and known.uid == uid:
            self._put(key, None)

    def repack(self) -> Iterator[None]:
        """Moves every packed object to a new sample, one at each step. The store may change in between."""
        self.has_stale_sample = False
        self._packer = packer = self._new_packer()
        for key in [key for key, entry in self.items() if entry.packer]:
            if (old := self.get(key)) and old.packer not in (None, packer):
                new = self._by_namespace[key.namespace][key.name] = self._packed(old)
                self._size += _packable_size(new) - _packable_size(old)
            yield

    def _put(self, key: Key, entry: Entry | None) -> None:
        if entry is not None and entry.uid in self._deleted:
            entry = None
        old = self.get(key)
        if old is entry:
            return
        if self._packer and old and old.uid in self._packer.sampled and not (entry and entry.uid == old.uid):
            self.has_stale_sample = True
        if old is not None:
            self._size -= _packable_size(old)
            self.stubs -= old.is_stub
        if entry is not None:
            self.stubs += entry.is_stub
            if self._size > PLAIN_BYTES and _packable_size(entry) and not entry.packer:
                entry = self._packed(entry)
            self._size += _packable_size(entry)
            self._by_namespace.setdefault(key.namespace, {})[key.name] = entry
        else:
            del self._by_namespace[key.namespace][key.name]
            if not self._by_namespace[key.namespace]:
                del self._by_namespace[key.namespace]
            if not self._by_namespace:
                self._packer, self.has_stale_sample = None, False
        for listener in self.listeners:
            listener(key, old, entry)

    def _packed(self, entry: Entry) -> Entry:
        packer = self._packer = self._packer or self._new_packer()
        return msgspec.structs.replace(entry, kept=packer.pack(entry.raw), packer=packer)

    def _new_packer(self) -> Packer:
        entries = [] if self._is_secret else [entry for _, entry in self.items() if _packable_size(entry)]
        step = len(entries) // _MOST_SAMPLE_CANDIDATES + 1
        return Packer({entry.uid: entry.raw for entry in entries[::step]})


def _packable_size(entry: Entry) -> int:
    return size if (size := len(entry.kept)) <= LARGEST_PACKED and not entry.is_stub else 0
