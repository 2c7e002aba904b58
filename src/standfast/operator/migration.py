"""Moves a kind's stored objects to its storage version, so that the other versions can be removed.

The server stores an object anew on any write, even an empty one, unless its bytes would stay the same. So
rounds of empty writes go on until one changes nothing. No progress is stored: a new leader starts over.
"""

import asyncio
import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import ApiError, Conflict, Forbidden, NotFound, refusal_of
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import InvalidObject, Json, parse
from standfast.operator.webhooks.admission import MIGRATOR
from standfast.operator.webhooks.certificates import CRD
from standfast.reconcile.fields import with_served_versions
from standfast.support.errors import StandfastError

log = logging.getLogger("standfast")

_MOST_NAMES = 5


class _Definition(NamedTuple):
    """What a round rests on. Any change to the CRD's spec makes it another."""

    uid: str
    generation: int
    storage: str
    has_status: bool
    served: frozenset[str]  # as API versions
    stored: tuple[str, ...]

    @property
    def has_other_stored(self) -> bool:
        return self.stored != (self.storage,)


class _Listed(NamedTuple):
    key: Key
    version: str
    digest: bytes
    has_stale_managers: bool


class Migration:
    period = 10.0
    # For every API server to learn of a new CRD, and to end the requests that it began under the old one.
    patience = 70.0
    pause = 0.05  # after each object

    def __init__(self, api: Api, kind: Kind, namespaces: Sequence[str]) -> None:
        self._api = dataclasses.replace(api, field_manager=api.field_manager + MIGRATOR, after_write=None)
        self._kind = kind
        self._namespaces = list(namespaces) if kind.namespaced else []
        self._definition: _Definition | None = None
        self._since = self._next_round = 0.0
        self._confirmed: dict[Key, str] = {}  # the resourceVersion at which each was known to be moved
        self._is_done = False

    async def migrate(self) -> None:
        logged = ""
        while True:
            try:
                await self._step()
            except (ApiError, _Held) as error:
                if (problem := _explain(error)) != logged:
                    log.warning("The migration of %s waits. %s", self._kind.resource, problem)
                logged = problem
            await asyncio.sleep(self.period)

    async def _step(self) -> None:
        definition, _ = await self._read()
        now = self._api.clock.now()
        if definition != self._definition:
            self._definition, self._since, self._next_round = definition, now, now
            self._confirmed, self._is_done = {}, False
        if self._is_done or now < self._next_round:
            return
        if definition.storage != self._kind.version:
            raise _Held(f"Its CRD stores {definition.storage}, and this operator {self._kind.version}.")
        is_settled = now >= self._since + self.patience
        try:
            has_moved = await self._round(definition, is_settled)
        finally:
            self._next_round = self._api.clock.now() + self.patience
        if is_settled and not has_moved:
            self._is_done = await self._finish(definition)

    async def _round(self, definition: _Definition, is_settled: bool) -> bool:
        """Whether any object had to be moved. Raises if one could not be."""
        moved, refused, first = 0, list[Key](), ""
        for listed in await self._list(definition):
            try:
                if definition.has_other_stored:
                    moved += await self._rewrite(listed, definition, is_settled)
                if listed.has_stale_managers:
                    await self._mend_managers(listed.key, definition)
            except NotFound:
                pass
            except (ApiError, InvalidObject) as error:
                if _lacks_right(error) or getattr(error, "status", None) == 0:
                    raise  # no fault of this object's
                refused.append(listed.key)
                first = first or str(error)
            await asyncio.sleep(self.pause)
        if moved:
            log.info("Moved %d object(s) of %s to %s.", moved, self._kind.resource, definition.storage)
        if refused:
            names = ", ".join(map(str, refused[:_MOST_NAMES]))
            raise _Held(f"{len(refused)} object(s) cannot be written, such as {names}. {first}")
        return moved > 0

    async def _list(self, definition: _Definition) -> list[_Listed]:
        """All before the first write, since the server keeps a list's later pages for only a few minutes."""
        found = []
        for namespace in self._namespaces or [""]:
            collection = Collection(self._kind, namespace)
            async for page in self._api.pages(collection, metadata_only=not definition.has_other_stored):
                for obj in (parse(bytes(item)) for item in page.items or ()):
                    meta = obj["metadata"]
                    key, version = Key(meta.get("namespace", ""), meta["name"]), meta["resourceVersion"]
                    is_stale = _has_stale_managers(meta, definition.served)
                    if is_stale or (definition.has_other_stored and self._confirmed.get(key) != version):
                        found.append(_Listed(key, version, _digest(obj), is_stale))
        return found

    async def _rewrite(self, listed: _Listed, definition: _Definition, is_settled: bool) -> bool:
        """Whether it needs another look. With no precondition, no other writer can hold it up."""
        # Through `status`, neither the spec's rules nor most admission webhooks have a say.
        subresource = "status" if definition.has_status else ""
        try:
            written = parse(await self._api.patch(self._kind, listed.key, {}, subresource=subresource))
        except NotFound:  # which is also what a server says that does not know the subresource yet
            await self._api.get(self._kind, listed.key)
            return True
        version = written["metadata"]["resourceVersion"]
        if version == listed.version and is_settled:
            self._confirmed[listed.key] = version
        return bool(version != listed.version and _digest(written) == listed.digest)

    async def _mend_managers(self, key: Key, definition: _Definition) -> None:
        for attempts_left in reversed(range(self._api.attempts)):
            meta = parse(await self._api.get(self._kind, key))["metadata"]
            if not _has_stale_managers(meta, definition.served):
                return
            entries = with_served_versions(meta["managedFields"], definition.served, self._kind.api_version)
            patch = {"metadata": {"managedFields": entries, "resourceVersion": meta["resourceVersion"]}}
            with contextlib.suppress(*([Conflict] if attempts_left else [])):
                await self._api.patch(self._kind, key, patch)
                return

    async def _finish(self, definition: _Definition) -> bool:
        name, storage = self._kind.resource, definition.storage
        if not definition.has_other_stored:
            return True
        current, version = await self._read()
        if current != definition:
            return False
        if self._namespaces:
            log.warning(
                "Every object of %s in %s is stored as %s. storedVersions stays as it is, since this "
                "operator does not serve the other namespaces: see docs/versions.md.",
                *(name, ", ".join(self._namespaces), storage),
            )
        else:
            patch = {"metadata": {"resourceVersion": version}, "status": {"storedVersions": [storage]}}
            await self._api.patch(CRD, Key("", name), patch, subresource="status")
            log.info("Every object of %s is stored as %s. Other versions can be removed.", name, storage)
        self._confirmed = {}
        return True

    async def _read(self) -> tuple[_Definition, str]:
        """With the CRD's resourceVersion."""
        crd = parse(await self._api.get(CRD, Key("", self._kind.resource)))
        meta, versions = crd["metadata"], crd["spec"]["versions"]
        storage = next(each for each in versions if each["storage"])
        definition = _Definition(
            meta["uid"],
            meta["generation"],
            storage["name"],
            "status" in (storage.get("subresources") or {}),
            frozenset(f"{self._kind.group}/{each['name']}" for each in versions if each["served"]),
            tuple(crd["status"]["storedVersions"]),
        )
        return definition, meta["resourceVersion"]


class _Held(StandfastError):
    """Someone has to act before the migration can go on."""


def _lacks_right(error: Exception) -> bool:
    return isinstance(error, Forbidden) and " in API group " in refusal_of(error).message


def _explain(error: Exception) -> str:
    fix = " Or apply what `standfast manifests` prints." if _lacks_right(error) else ""
    return f"{error}{fix}"


def _digest(obj: Json) -> bytes:
    """Of all but the resourceVersion."""
    content = obj | {"metadata": obj["metadata"] | {"resourceVersion": ""}}
    return hashlib.blake2b(msgspec.json.encode(content, order="sorted"), digest_size=16).digest()


def _has_stale_managers(metadata: Json, served: frozenset[str]) -> bool:
    return any(entry.get("apiVersion") not in served for entry in metadata.get("managedFields") or ())
