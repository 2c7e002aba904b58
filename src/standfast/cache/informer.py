"""Keeps one store in step with one collection on the server."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

from standfast.cache.entry import Entry, Meta, entry_for, meta_of, only_metadata, version_number
from standfast.cache.store import Mark, Store
from standfast.client.address import Collection, Key
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import ApiError
from standfast.client.follow import ListBegins, ListEnds, Trouble, Update, follow, list_pages
from standfast.client.selectors import EVERYTHING, Selector
from standfast.client.watch import Watching
from standfast.support.waiting import Pulse

log = logging.getLogger("standfast.cache")

# How long a watch may lag before a list is the quicker way to catch up.
_CATCH_UP_PATIENCE = 0.1
_AUDIT_PATIENCE = 2.0


class Scope(NamedTuple):
    """What an informer holds: the server sends `collection`, of which `labels` may pick a part."""

    collection: Collection
    labels: Selector = EVERYTHING
    or_finalizer: str = ""  # objects that hold it stay, whatever their labels

    def holds(self, meta: Meta) -> bool:
        labels = meta.labels or {}
        if self.collection.labels and not self.collection.labels.matches(labels):
            return False
        return not self.labels or self.labels.matches(labels) or self.or_finalizer in (meta.finalizers or ())

    def __str__(self) -> str:
        return f"{self.collection.kind.version} {self.collection} {self.labels} {self.or_finalizer}".strip()


class _Census(NamedTuple):
    """Which objects the server held at one version."""

    version: int
    objects: dict[Key, int]

    def missed_by(self, store: Store) -> Iterator[Key]:
        for key, version in self.objects.items():
            entry = store.get(key)
            if entry is None or entry.version < version:
                yield key
        for key, entry in store.items():
            if key not in self.objects and entry.version <= self.version:
                yield key


class Informer:
    def __init__(self, api: Api, scope: Scope, health: Pulse) -> None:
        self.scope = scope
        self.store = Store()
        self.problem: str | None = f"Loading {scope.collection}."
        self._api = api
        self._is_selective = bool(scope.labels or scope.collection.labels)
        self._health = health
        self._progress = Pulse()
        self._restart: asyncio.Timeout | None = None
        self._lists_begun = 0
        self._lists_ended = 0

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with (
                    contextlib.aclosing(follow(self._api, self.scope.collection)) as updates,
                    asyncio.timeout(None) as self._restart,
                ):
                    async for update in updates:
                        self._take(update)

    def wrote(self, meta: Meta, raw: bytes) -> None:
        key = meta.key
        self.store.wrote(key, self._entry(key, meta, raw), meta.version)

    async def catch_up(self, handed_over: Mark | None) -> None:
        """Returns once the store holds all that the mark stands for, or else all that the server held."""
        store = self.store
        if handed_over and await self._progress.until(
            lambda: store.has_reached(handed_over), _CATCH_UP_PATIENCE
        ):
            return
        with contextlib.suppress(ApiError):  # the relist retries, and reports what is wrong
            census = await self._take_census()

            def is_caught_up() -> bool:
                if store.is_listing:  # that list may be older than the census
                    return False
                return store.position >= census.version or not any(census.missed_by(store))

            if census.version and await self._progress.until(is_caught_up, _CATCH_UP_PATIENCE):
                store.advance(census.version)
                return
        await self._relist()

    async def audit(self) -> None:
        """Checks the store against the server, because a watch that lost an event does not say so."""
        changed: set[Key] = set()

        def note(key: Key, old: Entry | None, new: Entry | None) -> None:
            changed.add(key)

        position = self.store.position
        self.store.listeners.append(note)
        try:
            census = await self._take_census()
            missed = set(census.missed_by(self.store))
            # An event that is only on its way, or a later one, shows as a change.
            agrees = await self._progress.until(lambda: missed <= changed, _AUDIT_PATIENCE)
        except ApiError:
            return  # if it lasts, the watch meets it too, and reports it
        finally:
            self.store.listeners.remove(note)
        # A version that went back means that etcd was restored from a backup.
        if not agrees or census.version < position:
            log.warning("The watch of %s has missed a change. Listing again.", self.scope.collection)
            await self._relist()

    async def _take_census(self) -> _Census:
        objects: dict[Key, int] = {}
        version = 0
        async for update in list_pages(self._api, self.scope.collection, metadata_only=True):
            match update:
                case ListBegins():
                    objects.clear()
                case Page(items=items):
                    for meta in map(meta_of, items or ()):
                        if not self._is_selective or self.scope.holds(meta):
                            objects[meta.key] = meta.version
                case ListEnds():
                    version = version_number(update.version)
        return _Census(version, objects)

    async def _relist(self) -> None:
        wanted = self._lists_begun + 1
        if self._restart and not self._restart.expired():
            self._restart.reschedule(0)
        await self._progress.until(lambda: self._lists_ended >= wanted)

    def _take(self, update: Update) -> None:
        match update:
            case WatchEvent("BOOKMARK", raw):
                self.store.advance(meta_of(raw).version)
            case WatchEvent(change, raw):
                meta = meta_of(raw)
                key = meta.key
                entry = None if change == "DELETED" else self._entry(key, meta, raw)
                self.store.watched(key, entry, meta.version)
                # Under a selector, the server says the same of an object whose labels changed.
                if change == "DELETED" and not self.scope.collection.labels:
                    self.store.confirm_deletion(meta.uid, meta.version)
            case ListBegins():
                self._lists_begun += 1
                self.store.begin_list()
            case Page(items=items):
                for raw in items or ():
                    meta = meta_of(raw)
                    key = meta.key
                    if entry := self._entry(key, meta, raw):
                        self.store.listed(key, entry)
            case ListEnds(version):
                self.store.end_list(version_number(version))
                self._lists_ended = self._lists_begun
            case Watching():
                self._report(None)
            case Trouble(error):
                if str(error) != self.problem:
                    log.warning("%s Retrying.", error)
                self._report(str(error))
        self._progress.notify()

    def _entry(self, key: Key, meta: Meta, raw: bytes) -> Entry | None:
        if self._is_selective and not self.scope.holds(meta):
            return None
        known = self.store.get(key)
        if known and known.version == meta.version != 0 and known.uid == meta.uid:
            return known  # as for the event of a write of ours, and most of a relist
        if self.scope.collection.kind.caching == "metadata":
            meta = meta_of(raw := only_metadata(raw))
        return entry_for(raw, meta, self._api.field_manager)

    def _report(self, problem: str | None) -> None:
        self.problem = problem
        self._health.notify()
