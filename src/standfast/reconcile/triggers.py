"""Which primaries need a pass when an object of another kind changes."""

import contextlib
import functools
from collections.abc import Callable, Iterator

from standfast.cache.entry import Entry
from standfast.cache.index import Index
from standfast.cache.store import Listener
from standfast.client.address import Key, key_for
from standfast.kinds._kind import Kind
from standfast.kinds._resource import Resource, kind_of
from standfast.kinds._wire import decode
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.object_log import ObjectLog
from standfast.reconcile.runtime import Runtime
from standfast.reconcile.watches import Mapper, Ref, keys_of
from standfast.support.errors import describe


class Triggers:
    def __init__(self, runtime: Runtime, declared: Declaration, trigger: Callable[[Key], None]) -> None:
        self._runtime = runtime
        self._declared = declared
        self._trigger = trigger
        self._refs = [watch for watch in declared.watches if isinstance(watch, Ref)]
        self._referrers: Index[tuple[Kind, Key]] = Index()
        self._followers: Index[tuple[Kind, Key]] = Index()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        listeners: list[tuple[Kind, Listener]] = []
        for kind in map(kind_of, self._declared.owns):
            listeners.append((kind, functools.partial(self._child_changed, kind)))
        for watch in self._declared.watches:
            react = self._referent_changed if isinstance(watch, Ref) else self._mapped_changed
            listeners.append((kind_of(watch.kind), functools.partial(react, watch)))
        with contextlib.ExitStack() as stack:
            for kind, listener in listeners:
                self._runtime.related[kind].subscribe(listener)
                stack.callback(self._runtime.related[kind].unsubscribe, listener)
            yield

    def begin_pass(self, key: Key, obj: Resource) -> None:
        """Files the references before the handler reads them, so that no change falls in between.

        Every object gets a pass when a term starts, so a standby need not run this code of the user's.
        """
        self._followers.file(key, ())
        if self._refs:
            referents = [(kind_of(ref.kind), ref.names(obj)) for ref in self._refs]
            self._referrers.file(
                key,
                [(kind, each) for kind, names in referents for each in keys_of(kind, names, key.namespace)],
            )

    def follow(self, primary: Key, kind: Kind, key: Key) -> None:
        self._followers.add(primary, (kind, key))

    def forget(self, key: Key) -> None:
        self._referrers.file(key, ())
        self._followers.file(key, ())

    def _child_changed(self, kind: Kind, key: Key, old: Entry | None, new: Entry | None) -> None:
        primary = self._declared.kind
        owners = [entry.controller if entry else None for entry in (old, new)]
        for owner in owners:
            if owner and owner.kind == primary.name and owner.api_version.rpartition("/")[0] == primary.group:
                self._trigger(key_for(primary, key.namespace, owner.name))
        followers = self._followers.find((kind, key))
        # Primaries that apply one object differently would otherwise set each other off for ever.
        if len(followers) == 1 or new is None or owners[0] != owners[1]:
            for follower in followers:
                self._trigger(follower)

    def _referent_changed(self, ref: Ref | Mapper, key: Key, old: Entry | None, new: Entry | None) -> None:
        for referrer in self._referrers.find((kind_of(ref.kind), key)):
            self._trigger(referrer)

    def _mapped_changed(self, mapper: Ref | Mapper, key: Key, old: Entry | None, new: Entry | None) -> None:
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
                    self._trigger(primary)
