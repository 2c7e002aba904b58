"""One kind as a reader sees it, across the informers of all watched namespaces."""

from collections.abc import Iterator, Mapping

from standfast.cache.entry import Entry
from standfast.cache.index import Index
from standfast.cache.store import Listener, Store
from standfast.client.address import Key
from standfast.kinds._kind import Kind
from standfast.support.errors import UsageError


class View:
    def __init__(self, kind: Kind, stores: Mapping[str, Store]) -> None:
        """`stores` goes by namespace. The one under "" holds them all."""
        self.kind = kind
        self._stores = stores
        self._by_controller: Index[str] | None = None

    def become(self, other: "View") -> None:
        """For a kind that had to be looked up first. Nobody has subscribed yet."""
        self.kind, self._stores = other.kind, other._stores

    def covers(self, namespace: str) -> bool:
        return "" in self._stores or namespace in self._stores

    def get(self, key: Key) -> Entry | None:
        return self._store(key.namespace).get(key)

    def items(self, namespace: str | None = None) -> Iterator[tuple[Key, Entry]]:
        for store in self._stores.values() if namespace is None else [self._store(namespace)]:
            yield from store.items(namespace)

    def controlled_by(self, uid: str) -> list[tuple[Key, Entry]]:
        if self._by_controller is None:  # built on first use: most operators never ask
            index = self._by_controller = Index()

            def file(key: Key, old: Entry | None, new: Entry | None) -> None:
                index.file(key, [new.controller.uid] if new and new.controller else [])

            for key, entry in self.items():
                file(key, None, entry)
            self.subscribe(file)
        return [(key, child) for key in self._by_controller.find(uid) if (child := self.get(key))]

    def subscribe(self, listener: Listener) -> None:
        for store in self._stores.values():
            store.listeners.append(listener)

    def unsubscribe(self, listener: Listener) -> None:
        for store in self._stores.values():
            store.listeners.remove(listener)

    def _store(self, namespace: str) -> Store:
        store = self._stores.get("" if "" in self._stores else namespace)
        if store is None:
            raise UsageError(
                f"{self.kind.name} is not cached in namespace {namespace!r}. "
                f"Add `--namespace {namespace}`, or read it live with ctx.client."
            )
        return store
