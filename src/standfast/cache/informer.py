"""Keeps one store in step with one collection on the server."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from standfast.cache.entry import (
    Entry,
    Envelope,
    Meta,
    Owner,
    entry_for,
    is_same_content,
    meta_of,
    only_metadata,
    stub_for,
    version_number,
)
from standfast.cache.store import Store
from standfast.cache.stubs import Filling
from standfast.client.address import Collection, Key
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import ApiError
from standfast.client.follow import (
    Failed,
    ListBegins,
    ListEnds,
    Update,
    Watching,
    follow,
    list_pages,
    pause_after,
)
from standfast.client.selectors import EVERYTHING, Selector
from standfast.support.waiting import Notifier

log = logging.getLogger("standfast.cache")

# How long a watch may lag before a list is the quicker way to catch up.
_CATCH_UP_PATIENCE = 0.1
_HANDOVER_PATIENCE = 0.3
_AUDIT_PATIENCE = 2.0
_FRESH = 5.0  # for so long after it began, a list is as good as a check
# Work that goes through a whole collection is done less often for a large one, so that its cost stays level.
_SECONDS_PER_OBJECT = 0.01
_REPACK_PERIOD = 60.0
_REPACKED_AT_ONCE = 100

Keeps = Callable[[Key, Owner | None], bool]
"""Is given an object's controller, and says whether to keep more than a stub."""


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


class _MetadataPage(Page):
    items: list[Envelope] | None = None  # type: ignore[assignment]


@dataclass
class _Snapshot:
    """Which objects the server held at one version."""

    version: int = 0
    objects: dict[Key, int] = field(default_factory=dict)
    # No lag explains it: the store holds a history that the server, restored from a backup, never had.
    is_other_history: bool = False

    def differs(self, key: Key, entry: Entry | None) -> bool:
        """An entry that is later than the whole snapshot does not."""
        version = self.objects.get(key)
        if entry is None:
            return version is not None
        return entry.version != version and entry.version <= max(self.version, version or 0)

    def differences(self, store: Store) -> set[Key]:
        differing = {
            key
            for key, version in self.objects.items()
            if not (entry := store.get(key)) or entry.version != version
        }
        if differing or len(store) != len(self.objects):  # else the store need not be gone through as well
            differing.update(key for key, _ in store.items() if key not in self.objects)
        return {key for key in differing if self.differs(key, store.get(key))}


class Informer:
    def __init__(self, api: Api, scope: Scope, health: Notifier) -> None:
        self.scope = scope
        self.store = Store(is_secret=scope.collection.kind.resource == "secrets")
        self.problem: str | None = f"Loading {scope.collection}."
        self._api = api
        self._is_selective = bool(scope.labels or scope.collection.labels)
        self._keeps: Keeps | None = None
        self._health = health
        self._progress = Notifier()
        self._restart: asyncio.Timeout | None = None
        self._lists_begun = 0
        self._lists_ended = 0
        self._list_began_at = -math.inf
        # A restore of etcd breaks the watch, and after it one version may name two contents.
        self._breaks = 0
        self._breaks_checked = 0
        self._had_outage = False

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

    def keep_only(self, keeps: Keeps | None) -> None:
        """From now on. Stubs that are there stay until `fill`."""
        self._keeps = keeps
        if keeps:
            for key, entry in list(self.store.items()):
                if not (entry.is_stub or keeps(key, entry.controller)):
                    self.store.make_stub(key, entry)

    def filling(self) -> Filling:
        return Filling(self.store, self._entry)

    async def fill(self) -> None:
        for failures in itertools.count(1):
            filling = self.filling()
            try:
                if filling.stubs:
                    async for update in list_pages(self._api, self.scope.collection):
                        filling.take(update)
                return
            except ApiError as error:
                await self._pause(error, failures)

    async def _pause(self, error: ApiError, failures: int) -> None:
        if failures == 1:
            log.warning("%s Retrying.", error)
        await asyncio.sleep(pause_after(self._api, error, failures))

    @property
    def _is_unbroken(self) -> bool:
        return self._breaks == self._breaks_checked and not (self.problem or self.store.is_listing)

    def has_just_listed(self, since: float) -> bool:
        return max(since, self._api.clock.now() - _FRESH) <= self._list_began_at and self._is_unbroken

    async def catch_up(self, after: int | None = None) -> None:
        """Returns once the store holds just what the server did at the call, or something later.

        With the `last_change` of the store of whoever wrote last, an unbroken watch that gets there will do.
        """
        store = self.store

        def is_there() -> bool:
            return self._is_unbroken and store.position >= (after or 1)

        if after is not None and await self._progress.until(is_there, _HANDOVER_PATIENCE):
            return
        for failures in itertools.count(1):
            with self._noting_changes() as changed:
                try:
                    snapshot = await self._take_snapshot()
                except ApiError as error:
                    await self._pause(error, failures)
                    continue
                if await self._comes_to_match(snapshot, changed):
                    store.advance(snapshot.version)
                else:
                    await self._relist()
                return

    async def _comes_to_match(self, snapshot: _Snapshot, changed: set[Key]) -> bool:
        store = self.store
        differences = snapshot.differences(store)

        def matches(key: Key) -> bool:
            entry = store.get(key)
            is_deleted_since = entry is None and key in changed and store.position > snapshot.version
            return is_deleted_since or not snapshot.differs(key, entry)

        def all_match() -> bool:
            # A list that is under way may be older than the snapshot.
            return not store.is_listing and all(map(matches, differences | changed))

        can_match = snapshot.version and not snapshot.is_other_history
        return bool(can_match) and await self._progress.until(all_match, _CATCH_UP_PATIENCE)

    async def keep_auditing(self, period: float) -> None:
        """An outage brings the next audit forward, but only once in each pause."""
        pause, hurried_at = period, -math.inf

        def is_urgent() -> bool:
            return self._had_outage and not self.problem and self._api.clock.now() > hurried_at + pause

        while True:
            began = self._api.clock.now()
            if not await self._health.until(is_urgent, period):
                pause = max(period, await self._cost_of_a_list() * _SECONDS_PER_OBJECT)
                await self._health.until(is_urgent, began + pause - self._api.clock.now())
            if is_urgent():
                hurried_at = self._api.clock.now()
            if not self.problem:
                await self.audit()

    async def audit(self) -> None:
        """Checks the store against the server, because a watch that lost an event does not say so."""
        with self._noting_changes() as changed:
            try:
                snapshot = await self._take_snapshot()
            except ApiError as error:  # if it lasts, the watch meets it too, and reports it
                await asyncio.sleep(pause_after(self._api, error, 1))
                return
            differences = snapshot.differences(self.store)
            # An event that is only on its way, or a later one, shows as a change.
            agrees = not snapshot.is_other_history and await self._progress.until(
                lambda: differences <= changed, _AUDIT_PATIENCE
            )
        if not agrees:
            log.warning("The watch of %s has missed a change. Listing again.", self.scope.collection)
            await self._relist()

    async def keep_sample_fresh(self) -> None:
        """So that the compression does not keep a deleted object's text."""
        while True:
            await asyncio.sleep(max(_REPACK_PERIOD, len(self.store) * _SECONDS_PER_OBJECT))
            if self.store.has_stale_sample:
                for number, _ in enumerate(self.store.repack()):
                    if number % _REPACKED_AT_ONCE == 0:
                        await asyncio.sleep(0)

    async def _cost_of_a_list(self) -> int:
        """In objects. The server reads those that a selector rejects too."""
        if self._is_selective and not self.problem:
            try:
                whole = self.scope.collection._replace(labels=EVERYTHING)
                return max(await self._api.count(whole), len(self.store))
            except ApiError as error:
                await asyncio.sleep(pause_after(self._api, error, 1))
        return len(self.store)

    @contextlib.contextmanager
    def _noting_changes(self) -> Iterator[set[Key]]:
        changed: set[Key] = set()

        def note(key: Key, old: Entry | None, new: Entry | None) -> None:
            changed.add(key)

        self.store.listeners.append(note)
        try:
            yield changed
        finally:
            self.store.listeners.remove(note)

    async def _take_snapshot(self) -> _Snapshot:
        """From metadata alone, unless the watch has broken since contents were last compared."""
        snapshot, breaks, known_version = _Snapshot(), self._breaks, self.store.latest_version
        in_full = breaks > self._breaks_checked or self.problem is not None
        shape = Page if in_full else _MetadataPage
        async for update in list_pages(
            self._api, self.scope.collection, metadata_only=not in_full, shape=shape
        ):
            match update:
                case ListBegins():
                    snapshot.objects.clear()
                case _MetadataPage(items=envelopes):
                    for each in envelopes or ():
                        self._count_in(snapshot, each.metadata, None)
                case Page(items=items):
                    for raw in items or ():
                        self._count_in(snapshot, meta_of(raw), raw)
                case ListEnds():
                    snapshot.version = version_number(update.version)
        snapshot.is_other_history |= 0 < snapshot.version < known_version
        if breaks == self._breaks and not snapshot.is_other_history:
            self._breaks_checked, self._had_outage = breaks, self._had_outage and self.problem is not None
        return snapshot

    def _count_in(self, snapshot: _Snapshot, meta: Meta, raw: bytes | None) -> None:
        if self._is_selective and not self.scope.holds(meta):
            return
        key = meta.key
        snapshot.objects[key] = meta.version
        if (known := self.store.get(key)) and known.version == meta.version != 0:
            is_same = known.uid == meta.uid
            if raw and not known.is_stub:
                is_same = self._entry(key, meta, raw, compare=True) is known
            snapshot.is_other_history |= not is_same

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
                if entry and change == "MODIFIED":
                    entry.all_managers = meta.managed_fields
                self.store.watched(key, entry, meta.version)
                if entry and entry.all_managers:  # the store may keep a packed copy in its place
                    entry.all_managers = (self.store.get(key) or entry).all_managers = b""
                # Under a selector, the server says the same of an object whose labels changed.
                if change == "DELETED" and not self.scope.collection.labels:
                    self.store.confirm_deletion(meta.uid)
            case ListBegins():
                self._lists_begun += 1
                self._list_began_at = self._api.clock.now()
                self._breaks_checked = self._breaks
                self.store.begin_list()
            case Page(items=items):
                for raw in items or ():
                    meta = meta_of(raw)
                    key = meta.key
                    if entry := self._entry(key, meta, raw, compare=True):
                        self.store.listed(key, entry)
            case ListEnds(version):
                self.store.end_list(version_number(version))
                self._lists_ended = self._lists_begun
                self._had_outage = False
            case Watching(after_break):
                self._breaks += after_break
                self._report(None)
            case Failed(error):
                if str(error) != self.problem:
                    log.warning("%s Retrying.", error)
                self._had_outage |= error.status != 429
                self._report(str(error))
        self._progress.notify()

    def _entry(self, key: Key, meta: Meta, raw: bytes, *, compare: bool = False) -> Entry | None:
        """The store's own where nothing has changed. Unless told to `compare`, it trusts the version."""
        if self._is_selective and not self.scope.holds(meta):
            return None
        known = self.store.get(key)
        if not (known and known.version == meta.version != 0 and known.uid == meta.uid):
            known = None
        if self._keeps and not self._keeps(key, meta.controller):
            return known if known and known.is_stub else stub_for(meta)
        if known and known.is_stub:
            known = None
        elif known and not compare:
            return known  # as for the event of a write of ours
        if self.scope.collection.kind.caching == "metadata":
            meta = meta_of(raw := only_metadata(raw))
        entry = entry_for(raw, meta, self._api.field_manager)
        return known if known and is_same_content(known.raw, entry.raw) else entry

    def _report(self, problem: str | None) -> None:
        self.problem = problem
        self._health.notify()
