"""What wakes the objects of one controller. Resyncs and retries are the queue's own."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from standfast.cache.entry import Entry
from standfast.cache.view import Index, View
from standfast.client.address import Key, key_for
from standfast.client.selectors import Label, Selector, labels_in
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import decode
from standfast.reconcile.brake import Change
from standfast.reconcile.cached_part import is_of_kind
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.declaration import Declaration, Mapper, Ref, keys_of
from standfast.support.errors import describe
from standfast.support.logs import ObjectLog

Wake = Callable[[Key, Change], None]


class Source(Protocol):
    def feeding(self, wake: Wake) -> contextlib.AbstractContextManager[None]:
        """Calls `wake` for the length of the block."""

    def track(self, key: Key, obj: Resource | None) -> None:
        """Comes before the object's handler runs, so that no change falls in between. `None`: it is gone."""


def sources_for(cluster: Cluster, declared: Declaration, followers: Index[tuple[Kind, Key]]) -> list[Source]:
    """`followers` files each primary under the children that concern it without naming it as their owner."""
    related = cluster.related
    return [
        Primaries(cluster.primaries[declared.kind]),
        *(
            Owned(related[kind], declared.kind, followers)
            for kind in map(kind_of, declared.owns)
            if kind in related
        ),
        *(
            Referenced(view, watch) if isinstance(watch, Ref) else Mapped(view, declared.kind, watch)
            for watch in declared.watches
            if (view := related.get(kind_of(watch.kind)))
        ),
    ]


class _Watched(ABC):
    """The changes of one cached kind."""

    def __init__(self, view: View) -> None:
        self._view = view

    @contextlib.contextmanager
    def feeding(self, wake: Wake) -> Iterator[None]:
        def on_change(key: Key, old: Entry | None, new: Entry | None) -> None:
            managers = bytes(new.all_managers) if new and old else b""  # a view would keep the whole event
            for primary, is_to_child in self._concerned(key, old, new):
                wake(primary, Change((self._view.kind, key), old, new, is_to_child, False, managers))

        self._view.subscribe(on_change)
        try:
            yield
        finally:
            self._view.unsubscribe(on_change)

    def track(self, key: Key, obj: Resource | None) -> None:  # noqa: B027
        """Most sources need not know the objects."""

    @abstractmethod
    def _concerned(self, key: Key, old: Entry | None, new: Entry | None) -> Iterable[tuple[Key, bool]]:
        """The primaries to wake, and whether each controls what has changed."""


class Primaries(_Watched):
    def _concerned(self, key: Key, old: Entry | None, new: Entry | None) -> Iterable[tuple[Key, bool]]:
        return [(key, False)]


class Owned(_Watched):
    def __init__(self, view: View, primary: Kind, followers: Index[tuple[Kind, Key]]) -> None:
        super().__init__(view)
        self._primary = primary
        self._followers = followers

    def _concerned(self, key: Key, old: Entry | None, new: Entry | None) -> Iterable[tuple[Key, bool]]:
        primary, owners = self._primary, [entry.controller if entry else None for entry in (old, new)]
        for owner in owners[:1] if owners[0] == owners[1] else owners:
            if owner and is_of_kind(owner, primary):
                yield key_for(primary, key.namespace, owner.name), True
        followers = self._followers.find((self._view.kind, key))
        # Primaries that apply one object differently would otherwise set each other off for ever.
        if len(followers) == 1 or new is None or owners[0] != owners[1]:
            yield from ((follower, False) for follower in followers)


class Referenced(_Watched):
    """For a `Ref`. Every object gets a pass when a term starts, so a standby need not run its functions."""

    def __init__(self, view: View, ref: Ref) -> None:
        super().__init__(view)
        self._ref = ref
        self._by_name: Index[Key] = Index()
        self._selectors: dict[Key, Selector] = {}
        # By the namespace that they select in, and a label that all they select has, if there is one.
        self._by_label: Index[tuple[str, Label | None]] = Index()

    def track(self, key: Key, obj: Resource | None) -> None:
        kind, ref = self._view.kind, self._ref
        self._by_name.file(key, keys_of(kind, ref.names(obj), key.namespace) if obj and ref.names else ())
        self._by_label.file(key, ())
        self._selectors.pop(key, None)
        if obj and ref.labels and (labels := ref.labels(obj)) is not None:
            selector = self._selectors[key] = Selector.parse(labels)
            where = key.namespace if kind.namespaced else ""
            choices: list[list[tuple[str, Label | None]]] = [
                [(where, each) for each in need] for need in selector.needs
            ]
            self._by_label.file(key, min(choices, key=self._by_label.count, default=[(where, None)]))

    def _concerned(self, key: Key, old: Entry | None, new: Entry | None) -> Iterable[tuple[Key, bool]]:
        concerned = dict.fromkeys(self._by_name.find(key))
        wheres = dict.fromkeys(("", key.namespace))
        for labels in [entry.labels for entry in (old, new) if entry] if self._selectors else ():
            places = [(where, label) for where in wheres for label in (None, *labels_in(labels))]
            candidates = dict.fromkeys(each for place in places for each in self._by_label.find(place))
            concerned |= {each: None for each in candidates if self._selectors[each].matches(labels)}
        return [(primary, False) for primary in concerned]


class Mapped(_Watched):
    def __init__(self, view: View, primary: Kind, mapper: Mapper) -> None:
        super().__init__(view)
        self._primary = primary
        self._mapper = mapper

    def _concerned(self, key: Key, old: Entry | None, new: Entry | None) -> Iterable[tuple[Key, bool]]:
        for entry in filter(None, (old, new)):
            try:
                names = self._mapper.names(decode(self._mapper.kind, entry.raw))
                primaries = keys_of(self._primary, names, key.namespace)
            except (Exception, SystemExit) as error:
                ObjectLog(kind=self._mapper.kind.__name__, **key._asdict()).error(
                    "Its watch function failed, so this change waits for the next resync: %s", describe(error)
                )
            else:
                yield from ((primary, False) for primary in primaries)
