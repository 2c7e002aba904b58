"""Finding objects by something other than their name."""

from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

from standfast.client.address import Key

V = TypeVar("V", bound=Hashable)


class Index(Generic[V]):
    """Files each key under any number of values."""

    def __init__(self) -> None:
        self._keys: dict[V, set[Key]] = {}
        self._values: dict[Key, Collection[V]] = {}

    def file(self, key: Key, values: Iterable[V]) -> None:
        """Replaces what `key` was filed under."""
        for value in self._values.pop(key, ()):
            self._keys[value].discard(key)
            if not self._keys[value]:
                del self._keys[value]
        if distinct := tuple(set(values)):  # far smaller than a set
            self._values[key] = distinct
            for value in distinct:
                self._keys.setdefault(value, set()).add(key)

    def add(self, key: Key, value: V) -> None:
        values = self._values.get(key, ())
        self._values[key] = values = values if isinstance(values, set) else set(values)
        values.add(value)
        self._keys.setdefault(value, set()).add(key)

    def find(self, value: V) -> tuple[Key, ...]:
        return tuple(self._keys.get(value, ()))

    def count(self, values: Iterable[V]) -> int:
        return sum(len(self._keys.get(value, ())) for value in values)
