"""Loading the objects of which a store has only stubs, by a list beside its watch. No I/O."""

from collections.abc import Callable

from standfast.cache.entry import Entry, Meta, meta_of, version_number
from standfast.cache.store import Store
from standfast.client.address import Key
from standfast.client.api import Page
from standfast.client.follow import ListEnds


class Filling:
    """Made before the list is requested. A stub that changes after that is the watch's business."""

    def __init__(self, store: Store, entry_for: Callable[[Key, Meta, bytes], Entry | None]) -> None:
        self.stubs = {key: entry for key, entry in store.items() if entry.is_stub}
        self._store = store
        self._entry_for = entry_for

    def take(self, update: object) -> None:
        store = self._store
        if isinstance(update, Page):
            for raw in update.items or ():
                meta = meta_of(raw)
                if (stub := self.stubs.pop(key := meta.key, None)) and store.get(key) is stub:
                    entry = self._entry_for(key, meta, raw)
                    if not (entry and entry.is_stub):
                        store.filled(key, entry, meta.version)
        elif isinstance(update, ListEnds):
            for key, stub in self.stubs.items():
                if store.get(key) is stub:
                    store.filled(key, None, version_number(update.version))
