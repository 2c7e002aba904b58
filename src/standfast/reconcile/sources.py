"""Which primaries need a pass when an object of another kind changes."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from standfast.cache.entry import Entry
from standfast.cache.store import Listener
from standfast.cache.view import Index
from standfast.client.address import Key, key_for
from standfast.client.selectors import Label, Selector, labels_in
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import decode
from standfast.reconcile.brake import Change
from standfast.reconcile.declaration import Declaration, Mapper, Ref, keys_of
from standfast.reconcile.tenure import Runtime
from standfast.support.errors import describe
from standfast.support.logs import ObjectLog

Revision = tuple[Kind, int]
"""One version of one child."""


Trigger = Callable[[Key, Change, bool], None]
"""Asks for a pass of that primary. True says that it controls what changed."""


class Triggers:
    def __init__(self, runtime: Runtime, declared: Declaration, trigger: Trigger) -> None:
        self._runtime = runtime
        self._declared = declared
        self._trigger = trigger
        self._refs = [watch for watch in declared.watches if isinstance(watch, Ref)]
        self._referrers: Index[tuple[Kind, Key]] = Index()
        self._followers: Index[tuple[Kind, Key]] = Index()
        self._selectors: dict[Key, list[tuple[Kind, Selector]]] = {}
        # By the namespace that they select in, and a label that all they select has, if there is one.
        self._selecting: Index[tuple[Kind, str, Label | None]] = Index()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        listeners: list[tuple[Kind, Listener]] = []
        for kind in map(kind_of, self._declared.owns):
            listeners.append((kind, functools.partial(self._child_changed, kind)))
        for watch in self._declared.watches:
            kind = kind_of(watch.kind)
            if isinstance(watch, Ref):
                listeners.append((kind, functools.partial(self._referent_changed, kind)))
            else:
                listeners.append((kind, functools.partial(self._mapped_changed, watch)))
        with contextlib.ExitStack() as stack:
            for kind, listener in listeners:
                if view := self._runtime.related.get(kind):
                    view.subscribe(listener)
                    stack.callback(view.unsubscribe, listener)
            yield

    def begin_pass(self, key: Key, obj: Resource) -> None:
        """Files the references before the handler reads them, so that no change falls in between.

        Every object gets a pass when a term starts, so a standby need not run this code of the user's.
        """
        self._followers.file(key, ())
        if self._refs:
            referents = [(self._served(ref), ref.names(obj)) for ref in self._refs if ref.names]
            self._referrers.file(
                key,
                [(kind, each) for kind, names in referents for each in keys_of(kind, names, key.namespace)],
            )
            given = [(self._served(ref), ref.labels(obj)) for ref in self._refs if ref.labels]
            self._select(
                key, [(kind, Selector.parse(labels)) for kind, labels in given if labels is not None]
            )

    def follow(self, primary: Key, kind: Kind, key: Key) -> None:
        self._followers.add(primary, (kind, key))

    def forget(self, key: Key) -> None:
        self._referrers.file(key, ())
        self._followers.file(key, ())
        self._select(key, [])

    def _served(self, ref: Ref) -> Kind:
        return self._runtime.related[kind_of(ref.kind)].kind

    def _select(self, key: Key, selectors: list[tuple[Kind, Selector]]) -> None:
        self._selecting.file(key, ())
        for kind, selector in selectors:
            where = key.namespace if kind.namespaced else ""
            choices: list[list[tuple[Kind, str, Label | None]]] = [
                [(kind, where, label) for label in need] for need in selector.needs
            ]
            for place in min(choices, key=self._selecting.count, default=[(kind, where, None)]):
                self._selecting.add(key, place)
        if selectors:
            self._selectors[key] = selectors
        else:
            self._selectors.pop(key, None)

    def _child_changed(self, kind: Kind, key: Key, old: Entry | None, new: Entry | None) -> None:
        primary = self._declared.kind
        change = Change((kind, key), old, new)
        owners = [entry.controller if entry else None for entry in (old, new)]
        for owner in owners[:1] if owners[0] == owners[1] else owners:
            if owner and owner.kind == primary.name and owner.api_version.rpartition("/")[0] == primary.group:
                self._trigger(key_for(primary, key.namespace, owner.name), change, True)
        followers = self._followers.find((kind, key))
        # Primaries that apply one object differently would otherwise set each other off for ever.
        if len(followers) == 1 or new is None or owners[0] != owners[1]:
            for follower in followers:
                self._trigger(follower, change, False)

    def _referent_changed(self, kind: Kind, key: Key, old: Entry | None, new: Entry | None) -> None:
        concerned = set(self._referrers.find((kind, key)))
        for labels in [entry.labels for entry in (old, new) if entry] if self._selectors else ():
            places = [
                (kind, where, label) for where in {"", key.namespace} for label in (None, *labels_in(labels))
            ]
            for primary in {each for place in places for each in self._selecting.find(place)}:
                if any(of == kind and selector.matches(labels) for of, selector in self._selectors[primary]):
                    concerned.add(primary)
        for primary in concerned:
            self._trigger(primary, Change((kind, key), old, new), False)

    def _mapped_changed(self, mapper: Mapper, key: Key, old: Entry | None, new: Entry | None) -> None:
        for entry in filter(None, (old, new)):
            try:
                names = mapper.names(decode(mapper.kind, entry.raw))
                primaries = keys_of(self._declared.kind, names, key.namespace)
            except Exception as error:
                ObjectLog(kind=mapper.kind.__name__, **key._asdict()).error(
                    "Its watch function failed, so this change waits for the next resync: %s", describe(error)
                )
            else:
                for primary in primaries:
                    self._trigger(primary, Change((kind_of(mapper.kind), key), old, new), False)
