"""Finding objects by something other than their name."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from standfast.client.address import Key

V = TypeVar("V", bound=Hashable)


class Index(Generic[V]):
    """Files each key under any number of values."""

    def __init__(self) -> None:
        self._keys: dict[V, set[Key]] = {}
        self._values: dict[Key, tuple[V, ...]] = {}

    def file(self, key: Key, values: Iterable[V]) -> None:
        """Replaces what `key` was filed under."""
        for value in self._values.pop(key, ()):
            self._keys[value].discard(key)
            if not self._keys[value]:
                del self._keys[value]
        if distinct := tuple(set(values)):
            self._values[key] = distinct
            for value in distinct:
                self._keys.setdefault(value, set()).add(key)

    def add(self, key: Key, value: V) -> None:
        self.file(key, (*self._values.get(key, ()), value))

    def find(self, value: V) -> tuple[Key, ...]:
        return tuple(self._keys.get(value, ()))
