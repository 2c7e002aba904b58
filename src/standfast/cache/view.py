"""One kind as a reader sees it, across all watched namespaces: by name, by owner and by label."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from standfast.cache.entry import Entry
from standfast.cache.store import Listener, Store
from standfast.client.address import Key
from standfast.client.selectors import Selector, labels_in
from standfast.kinds.base.kind import Kind
from standfast.support.errors import UsageError

V = TypeVar("V", bound=Hashable)


class Index(Generic[V]):
    """Files each key under any number of values, and finds keys in the order in which they were filed."""

    def __init__(self) -> None:
        self._keys: dict[V, dict[Key, None]] = {}
        self._values: dict[Key, Collection[V]] = {}

    def file(self, key: Key, values: Iterable[V]) -> None:
        """Replaces what `key` was filed under."""
        for value in self._values.pop(key, ()):
            del self._keys[value][key]
            if not self._keys[value]:
                del self._keys[value]
        if distinct := tuple(set(values)):  # far smaller than a set
            self._values[key] = distinct
            for value in distinct:
                self._keys.setdefault(value, {})[key] = None

    def add(self, key: Key, value: V) -> None:
        values = self._values.get(key, ())
        self._values[key] = values = values if isinstance(values, set) else set(values)
        values.add(value)
        self._keys.setdefault(value, {})[key] = None

    def find(self, value: V) -> tuple[Key, ...]:
        return tuple(self._keys.get(value, ()))

    def count(self, values: Iterable[V]) -> int:
        return sum(len(self._keys.get(value, ())) for value in values)


class View:
    def __init__(self, kind: Kind, stores: Mapping[str, Store]) -> None:
        """`stores` goes by namespace. The one under "" holds them all."""
        self.kind = kind
        self._stores = stores
        self._by_controller: Index[str] | None = None
        self._by_label: dict[bool, Index[tuple[str | None, str, str | None]]] = {}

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

    def select(self, selector: Selector, namespace: str | None = None) -> list[tuple[Key, Entry]]:
        if not selector.needs:
            held: Iterable[tuple[Key, Entry]] = self.items(namespace)
        else:
            if namespace is not None:
                self._store(namespace)  # raises for one that is not cached
            is_everywhere = namespace is None
            if (index := self._by_label.get(is_everywhere)) is None:
                index = self._by_label[is_everywhere] = self._indexed(
                    lambda key, entry: (
                        (None if is_everywhere else key.namespace, *label)
                        for label in labels_in(entry.labels)
                    )
                )
            rarest = min(
                ([(namespace, *label) for label in need] for need in selector.needs), key=index.count
            )
            held = self._entries(key for label in rarest for key in index.find(label))
        return [(key, entry) for key, entry in held if not selector or selector.matches(entry.labels)]

    def controlled_by(self, uid: str) -> list[tuple[Key, Entry]]:
        if self._by_controller is None:
            self._by_controller = self._indexed(
                lambda _, entry: [entry.controller.uid] if entry.controller else []
            )
        return self._entries(self._by_controller.find(uid))

    def _entries(self, keys: Iterable[Key]) -> list[tuple[Key, Entry]]:
        return [(key, entry) for key in keys if (entry := self.get(key))]

    def _indexed(self, values_of: Callable[[Key, Entry], Iterable[V]]) -> Index[V]:
        """An index that follows the cache. Each is built on first use, since most operators never ask."""
        index: Index[V] = Index()

        def file(key: Key, old: Entry | None, new: Entry | None) -> None:
            index.file(key, values_of(key, new) if new else ())

        for key, entry in self.items():
            file(key, None, entry)
        self.subscribe(file)
        return index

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
