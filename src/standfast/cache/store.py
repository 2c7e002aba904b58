"""What is known of one collection. Lists, watch events and our own writes all arrive here, in any order."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from standfast.cache.entry import Entry
from standfast.client.address import Key

Listener = Callable[[Key, Entry | None, Entry | None], None]
"""Called after each change, with the old and the new entry."""

_MOST_UNCONFIRMED_DELETES = 10_000


class Mark(NamedTuple):
    """Lets another process tell whether its store knows all that this one does."""

    position: int  # 0 where no watch position would prove it
    checksum: int


class Store:
    """No object ever goes back behind a write of ours, however far the watch lags.

    In the methods below, an entry of `None` means that the object is gone or no longer selected.
    """

    def __init__(self) -> None:
        self.position = 0  # every change up to this version has been seen
        self.listeners: list[Listener] = []
        self._by_namespace: dict[str, dict[str, Entry]] = {}
        self._ahead: dict[Key, int] = {}  # our writes that the watch has yet to bring
        self._deleted: dict[str, bool] = {}  # UIDs that we deleted, and whether the store held them
        self._unlisted: set[Key] = set()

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
        self.position = 0
        self._ahead.clear()
        self._deleted.clear()
        self._unlisted = {key for key, _ in self.items()}

    def listed(self, key: Key, entry: Entry) -> None:
        """Takes effect at once: holding a whole second copy until the end would double the memory."""
        self._unlisted.discard(key)
        if entry.version >= self._ahead.get(key, 0):
            self._put(key, entry)

    def end_list(self, version: int) -> None:
        for key in self._unlisted:
            if self._ahead.get(key, 0) <= version:
                self._put(key, None)
        self._unlisted = set()
        self._ahead = {key: written for key, written in self._ahead.items() if written > version}
        self.position = version

    def watched(self, key: Key, entry: Entry | None, uid: str, version: int) -> None:
        self.advance(version)
        if entry is None:
            self._deleted.pop(uid, None)
        if version >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)
            self._put(key, entry)

    def advance(self, version: int) -> None:
        self.position = max(self.position, version)

    def wrote(self, key: Key, entry: Entry | None, version: int) -> None:
        known = self.get(key)
        if version <= max(self.position, self._ahead.get(key, 0), known.version if known else 0):
            return
        self._ahead[key] = version
        if not self.position:
            self._unlisted.add(key)  # a list under way may be newer still, and lack it
        self._put(key, entry)

    def deleted(self, key: Key, uid: str) -> None:
        """The answer to a delete has no usable version, so the object is shut out by its UID instead."""
        known = self.get(key)
        held = known is not None and known.uid == uid
        self._deleted[uid] = held or self._deleted.get(uid, False)
        if len(self._deleted) > _MOST_UNCONFIRMED_DELETES:
            del self._deleted[next(iter(self._deleted))]
        if held:
            self._put(key, None)

    def mark(self) -> Mark:
        provable = self.position and not any(self._deleted.values())
        return Mark(max([self.position, *self._ahead.values()]) if provable else 0, self._checksum())

    def has_reached(self, mark: Mark) -> bool:
        # The watch of a quiet kind may never reach the position; equal contents prove as much.
        return 0 < mark.position <= self.position or mark.checksum == self._checksum()

    def _checksum(self) -> int:
        entries = (entry for names in self._by_namespace.values() for entry in names.values())
        return sum(entry.version**3 for entry in entries) % 2**53

    def _put(self, key: Key, entry: Entry | None) -> None:
        if entry is not None and entry.uid in self._deleted:
            entry = None
        old = self.get(key)
        if old is entry or (old and entry and old.version == entry.version != 0):
            return
        if entry is not None:
            self._by_namespace.setdefault(key.namespace, {})[key.name] = entry
        else:
            del self._by_namespace[key.namespace][key.name]
            if not self._by_namespace[key.namespace]:
                del self._by_namespace[key.namespace]
        for listener in self.listeners:
            listener(key, old, entry)
