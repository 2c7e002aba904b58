"""All informers of a process: one for each kind and scope, however many controllers ask for it."""

import asyncio
import dataclasses
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from standfast.cache.entry import Meta, meta_of
from standfast.cache.informer import Informer, Keeps, Scope
from standfast.cache.view import View
from standfast.client.address import Collection, Key
from standfast.client.api import Api, Written
from standfast.client.errors import ApiError
from standfast.client.follow import pause_after
from standfast.client.selectors import EVERYTHING, Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.support.waiting import Notifier

log = logging.getLogger("standfast.cache")

_MOST_VERSIONS = 100  # they must fit in a Lease, once for each replica


class Cache:
    def __init__(self, api: Api, namespaces: Sequence[str] = ()) -> None:
        self._api = dataclasses.replace(api, checks_collections=False)
        self._namespaces = namespaces
        self._informers: dict[Kind, dict[Scope, Informer]] = {}
        self._views: dict[tuple[Scope, ...], View] = {}
        self._guessed: dict[Kind, tuple[View, Selector]] = {}
        self._health = Notifier()
        self._part_of: Callable[[Kind], Keeps | None] = lambda kind: None
        self._discovery_problem: str | None = None

    def view(
        self,
        kind: Kind,
        *,
        selector: Selector = EVERYTHING,
        labels: Selector = EVERYTHING,
        finalizer: str = "",
    ) -> View:
        """Declares a need, before `run`. An object that holds `finalizer` is exempt from `labels`."""
        if kind.is_guess:
            return self._guessed.setdefault(kind, (View(kind, {}), selector))[0]
        if not (finalizer and labels):  # then the server can do all the choosing
            selector, labels, finalizer = selector & labels, EVERYTHING, ""
        namespaces = self._namespaces if kind.namespaced and self._namespaces else [""]
        scopes = tuple(Scope(Collection(kind, each, selector), labels, finalizer) for each in namespaces)
        if scopes not in self._views:
            informers = {scope: Informer(self._api, scope, self._health) for scope in scopes}
            for informer in informers.values():
                informer.keep_only(self._part_of(kind))
            self._informers.setdefault(kind, {}).update(informers)
            stores = {scope.collection.namespace: informer.store for scope, informer in informers.items()}
            self._views[scopes] = View(kind, stores)
        return self._views[scopes]

    @property
    def problems(self) -> list[str]:
        """Why the cache cannot be relied on just now."""
        if self._discovery_problem:
            return [self._discovery_problem]
        unknown = [f"Looking up {kind.name}." for kind in list(self._guessed)]
        return unknown or [informer.problem for informer in self._all() if informer.problem]

    async def run(self) -> None:
        await self._confirm_kinds()
        async with asyncio.TaskGroup() as tasks:
            for informer in self._all():
                tasks.create_task(informer.run())
                tasks.create_task(informer.keep_sample_fresh())
            await asyncio.Future()

    async def synced(self) -> None:
        await self._health.until(lambda: not self.problems)

    async def catch_up(self, after: Mapping[str, int] | None = None, *, since: float = math.inf) -> None:
        """Returns once the cache holds every earlier write.

        It checks against the server, but for what the `versions` of the last writer's cache vouch for,
        and for what it has just listed, if nobody has written `since` before that.
        """
        async with asyncio.TaskGroup() as tasks:
            for informer in self._all():
                if not informer.has_just_listed(since):
                    tasks.create_task(informer.catch_up((after or {}).get(_name_of(informer))))

    def versions(self) -> dict[str, int]:
        changes: dict[str, list[int | None]] = {}
        for informer in self._all():
            changes.setdefault(_name_of(informer), []).append(informer.store.last_change)
        known = {
            name: max(filter(None, each), default=0) for name, each in changes.items() if None not in each
        }
        return known if len(known) <= _MOST_VERSIONS else {}

    def keep_only(self, part_of: Callable[[Kind], Keeps | None]) -> None:
        """Of the other objects, only stubs are kept. Those that are wanted now are loaded by `fill`."""
        self._part_of = part_of
        for informer in self._all():
            informer.keep_only(part_of(informer.scope.collection.kind))

    async def fill(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._all():
                tasks.create_task(informer.fill())

    def informers_of(self, kind: Kind) -> list[Informer]:
        return list(self._informers.get(kind, {}).values())

    def counts(self) -> Counter[str]:
        """Of the objects that are kept whole, by kind. Any thread may call it."""
        counts = Counter[str]()
        for informer in self._all():
            counts[informer.scope.collection.kind.name] += len(informer.store) - informer.store.stubs
        return counts

    async def audit(self, period: float) -> None:
        """Keeps checking every informer against the server."""
        await self.synced()  # until then, more informers may come
        async with asyncio.TaskGroup() as tasks:
            for informer in self._all():
                tasks.create_task(informer.keep_auditing(period))
            await asyncio.Future()

    def peek(self, kind: Kind, key: Key) -> bytes | None:
        """From any informer that holds it whole."""
        for scope, informer in self._informers.get(kind, {}).items():
            entry = informer.store.get(key)
            if entry and scope.collection.kind.caching == "whole" and not entry.is_stub:
                return entry.raw
        return None

    def record(self, written: Written) -> Meta:
        """Takes in the answer to a write of ours, so that the next read sees it. Says which object it was."""
        kind, namespace, answer, by_delete = written
        meta = meta_of(answer)
        if is_status := not meta.uid:  # which is how most deletes are answered
            details = parse(answer).get("details") or {}
            meta = Meta(details.get("name", ""), namespace if kind.namespaced else "", details.get("uid", ""))
        for scope, informer in self._informers.get(kind, {}).items():
            if scope.collection.namespace not in ("", namespace):
                continue
            if is_status or _is_last_state(kind, meta, by_delete):
                informer.store.deleted(meta.key, meta.uid)
            else:
                informer.wrote(meta, answer)
        return meta

    async def _confirm_kinds(self) -> None:
        failures = 0
        for kind in [*self._informers, *self._guessed]:
            while True:
                try:
                    await (self._look_up(kind) if kind.is_guess else self._api.discovery.confirm(kind))
                    break
                except ApiError as error:
                    if str(error) != self._discovery_problem:
                        log.warning("%s Retrying.", error)
                    self._discovery_problem = str(error)
                    failures += 1
                    await asyncio.sleep(pause_after(self._api, error, failures, limit=2.0))
        self._discovery_problem = None

    async def _look_up(self, kind: Kind) -> None:
        served = await self._api.discovery.find(kind.api_version, kind.name, fresh=True)
        view, selector = self._guessed[kind]
        view.become(self.view(dataclasses.replace(served.kind, caching=kind.caching), selector=selector))
        del self._guessed[kind]

    def _all(self) -> list[Informer]:
        return [informer for scopes in self._informers.values() for informer in scopes.values()]


def _name_of(informer: Informer) -> str:
    collection = informer.scope.collection
    return f"{collection.kind.resource}/{collection.namespace}".rstrip("/")


def _is_last_state(kind: Kind, meta: Meta, by_delete: bool) -> bool:
    """Whether the server removed the object with this write: nothing was left to wait for."""
    if meta.deletion_timestamp is None:
        return by_delete
    return not meta.finalizers and meta.deletion_grace_period_seconds == 0 and kind.resource != "namespaces"
