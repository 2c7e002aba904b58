"""Applying over a child that exists, so that it ends as it is given whatever its history."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from standfast.cache.entry import meta_of
from standfast.client.address import Key
from standfast.client.errors import Cause, Conflict, Invalid, KindNotServed, NotFound, refusal_of
from standfast.client.patches import merge_patch
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.schema import UNKNOWN, Schema
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.children.applied import differing_fields, is_applied, is_built_in
from standfast.reconcile.children.leftovers import merged, no_longer_given, stale_defaults, suspects
from standfast.reconcile.fields import (
    ABSENT,
    Path,
    applied_entry,
    entries_of,
    owners_of,
    parse_path,
    show_paths,
    union,
    value_at,
    with_served_versions,
    without,
)
from standfast.reconcile.outcomes import Immutable
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure

_REPLICAS = ("spec", "replicas")
# Validation has no reason code for this, only many wordings.
_IMMUTABLE = re.compile(
    r"immutable|(may not|cannot|can ?not|must not) (be )?(change|update|modif)|updates to .* are forbidden"
    r"|can ?not be less than (previous|status)",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'"[^"\\]*(\\.[^"\\]*)*"')  # users' values
# Others' data is not removed just to make room.
_ABOUT_SIZE = ("FieldValueTooLong", "FieldValueTooMany")


class ChildUpdate:
    """Where the apply alone would not do, one patch goes first.

    That patch also holds all that the apply gives, so a workload rolls out only once. It has a field manager
    of its own, whose fields then pass to ours. So even after a crash they go when they are no longer given.
    """

    def __init__(self, tenure: Tenure, log: ObjectLog, kind: Kind, key: Key, body: Json, live: Json) -> None:
        """`live` may come from the cache, which keeps only our own entry of `managedFields`."""
        self._tenure = tenure
        self._api = tenure.api
        self._log = log
        self._kind = kind
        self._key = key
        self._body = body
        self._live = live
        self._ours = applied_entry(live, tenure.api.field_manager, body["apiVersion"])
        self._repairer = f"{tenure.api.field_manager}/repair"
        self._dry_run = False

    async def is_needed(self, *, may_be_same: bool) -> bool:
        """Call it first. `may_be_same` is false where the body is known to differ from the last one."""
        await self._keep_replicas()
        body, live, manager = self._body, self._live, self._api.field_manager
        if self._has_open_repair():
            return True
        if is_applied(body, live, manager):
            return False
        if is_built_in(body) or not (may_be_same and self._ours):
            return True
        return not is_applied((await self._schema()).defaulted(body), live, manager)

    async def send(self, *, is_owned: bool, may_repair: bool, dry_run: bool) -> bytes:
        """Raises `Conflict` where the child has to be read again."""
        self._dry_run = dry_run

        async def apply(repaired: bytes | None) -> bytes:
            if repaired and dry_run:
                return repaired
            if repaired:
                self._live = parse(repaired)
                await self._close_repair()
            found = self._live["metadata"]
            checked = {"uid": found["uid"]}
            # A child may have been given away since, and a count of replicas that we keep may have changed.
            if is_owned or value_at(self._body, _REPLICAS) is not ABSENT:
                checked["resourceVersion"] = found["resourceVersion"]
            manifest = self._body | {"metadata": self._body["metadata"] | checked}
            return await self._api.apply(self._kind, self._key, manifest, dry_run=dry_run)

        if self._has_open_repair() and not dry_run:
            await self._read_all_managers()
            await self._close_repair()
        may_repair = may_repair and is_owned
        try:
            return await apply(await self._remove_leftovers() if may_repair else None)
        except Invalid as error:
            refusal = refusal_of(error)
            if refusal.is_for_dropped_version:
                await self._rename_dropped_versions()
                raise self._changed() from error
            if any(cause.field == "metadata.uid" for cause in refusal.details.causes):
                raise self._changed() from error
            if immutable := self._as_immutable(error):
                raise immutable from None
            if may_repair and _faults(error) and (repaired := await self._repair(await self._schema())):
                return await apply(repaired)
            raise

    def _has_open_repair(self) -> bool:
        return any(entry.get("manager") == self._repairer for entry in entries_of(self._live))

    async def _close_repair(self) -> None:
        ours = {"manager": self._api.field_manager, "operation": "Apply"}
        mine = [each for each in entries_of(self._live) if each.get("manager") == self._repairer]
        if mine:
            mine += [
                each
                for each in entries_of(self._live)
                if ours.items() <= each.items() and not each.get("subresource")
            ]
            fields = functools.reduce(union, (each.get("fieldsV1") or {} for each in mine))
            others = [each for each in entries_of(self._live) if each not in mine]
            await self._set_managers([*others, mine[0] | ours | {"fieldsV1": fields}])

    async def _set_managers(self, entries: list[Json]) -> None:
        metadata = {"managedFields": entries, "resourceVersion": self._live["metadata"]["resourceVersion"]}
        self._live = parse(await self._api.patch(self._kind, self._key, {"metadata": metadata}))
        self._ours = applied_entry(self._live, self._api.field_manager, self._body["apiVersion"])

    async def _keep_replicas(self) -> None:
        """A count that is no longer given stays, and is ours until an autoscaler or a person sets one."""
        replicas = value_at(self._live, _REPLICAS)
        if value_at(self._body, _REPLICAS) is not ABSENT or not (isinstance(replicas, int) and replicas):
            return
        if value_at(self._ours, ("fieldsV1", "f:spec", "f:replicas")) is not ABSENT:
            served = await self._api.discovery.find(self._kind.api_version, self._kind.name)
            if "scale" in served.subresources:
                self._body = self._body | {"spec": (self._body.get("spec") or {}) | {"replicas": replicas}}

    async def _remove_leftovers(self) -> bytes | None:
        """The child afterwards, or `None` where the apply alone will do. The cheaper looks come first."""
        if not any(self._leftovers(None)):
            return None
        await self._read_all_managers()
        if not self._has_leftovers(None):
            return None
        schema = await self._schema()
        return await self._repair(schema) if self._has_leftovers(schema) else None

    async def _rename_dropped_versions(self) -> None:
        await self._read_all_managers()
        entries = entries_of(self._live)
        served = {each["apiVersion"] for each in entries if await self._is_served(each["apiVersion"])}
        await self._set_managers(with_served_versions(entries, served, self._kind.api_version))

    def _as_immutable(self, error: Invalid) -> Immutable | None:
        """Names the fields, but none of the values, which the server's own message dumps."""
        paths: list[Path] = []
        for cause in refusal_of(error).details.causes:
            if _is_immutable(cause):
                named = parse_path(cause.field)
                # The refusals of a StatefulSet and of a Pod name only `spec`, and quote what may change.
                within = [
                    path
                    for path in differing_fields(self._body, self._live)
                    if path[: len(named)] == named
                    and not any(f"'{step}'" in cause.message for step in path[1:2])
                ]
                paths += within or [named]
        if not paths:
            return None
        return Immutable(
            f"Cannot apply {self._kind.name} {self._key}: {show_paths(dict.fromkeys(paths))}: field is "
            "immutable. Undo that change, or delete the object so that it is made again."
        )

    def _leftovers(self, schema: Schema | None) -> tuple[list[Path], list[Path]]:
        dropped = no_longer_given(self._body, self._live, (self._ours or {}).get("fieldsV1") or {}, schema)
        return dropped, list(stale_defaults(self._body, self._live, dropped))

    def _has_leftovers(self, schema: Schema | None) -> bool:
        dropped, stale = self._leftovers(schema)
        return bool(stale) or any(entry != self._ours for entry in owners_of(self._live, dropped))

    async def _repair(self, schema: Schema) -> bytes | None:
        """The child afterwards, or `None` where removing things does not make it valid."""
        if schema is UNKNOWN:
            return None
        live, (dropped, stale) = self._live, self._leftovers(schema)
        wanted = merged(without(live, [*dropped, *stale]), self._body, schema)
        try:
            return await self._patch(wanted)
        except Invalid as error:
            faults = _faults(error)

        async def is_valid_without(paths: Sequence[Path]) -> bool:
            patch = merge_patch(live, without(wanted, paths))
            try:
                await self._api.patch(self._kind, self._key, patch, dry_run=True)
            except Invalid:
                return False
            return True

        async def fewest(gone: list[Path], among: list[Path]) -> list[Path]:
            """Without `gone` and `among` it is valid. Which of `among` does that take?"""
            if len(among) == 1:
                return among
            near, far = among[: len(among) // 2], among[len(among) // 2 :]
            if await is_valid_without(gone + near):
                return await fewest(gone, near)
            far = await fewest(gone + near, far)
            return far if await is_valid_without(gone + far) else await fewest(gone + far, near) + far

        # The server is the judge: only what it takes to make the child valid goes, and nothing if that fails.
        candidates: list[Path] = []
        for ring in suspects(wanted, self._body, schema, faults) if faults else ():
            candidates += ring
            if await is_valid_without(candidates):
                obstacles = await fewest([], candidates)
                answer = await self._patch(without(wanted, obstacles))
                if not self._dry_run:
                    self._log.info(
                        "Removed %s from %s %s: the server refuses it beside what the handler gives.",
                        *(show_paths(obstacles), self._kind.name, self._key),
                    )
                return answer
        return None

    async def _patch(self, wanted: Json) -> bytes:
        patch = merge_patch(self._live, wanted)
        patch.setdefault("metadata", {})["resourceVersion"] = self._live["metadata"]["resourceVersion"]
        try:
            api = dataclasses.replace(self._api, field_manager=self._repairer)
            return await api.patch(self._kind, self._key, patch, dry_run=self._dry_run)
        except NotFound as error:
            raise self._changed() from error

    async def _read_all_managers(self) -> None:
        raw = await self._tenure.read_live(self._kind, self._key)
        if raw is None or meta_of(raw).resource_version != self._live["metadata"]["resourceVersion"]:
            raise self._changed()
        self._live = parse(raw)

    def _changed(self) -> Conflict:
        return Conflict(f"Cannot apply {self._kind.name} {self._key}: it keeps changing.", status=409)

    async def _schema(self) -> Schema:
        return await self._tenure.cluster.schemas.of(
            self._kind, newer_than=3600 if is_built_in(self._body) else 60
        )

    async def _is_served(self, api_version: str) -> bool:
        try:
            await self._api.discovery.find(api_version, self._kind.name, fresh=True)
        except KindNotServed:
            return False
        return True


def _is_immutable(cause: Cause) -> bool:
    return _IMMUTABLE.search(_QUOTED.sub("", cause.message)) is not None


def _faults(error: Invalid) -> list[Path]:
    """The fields that validation refuses. A policy's refusal gives no reason, and is left to stand."""
    causes = refusal_of(error).details.causes
    if any(not each.reason or each.reason in _ABOUT_SIZE or _is_immutable(each) for each in causes):
        return []
    return [parse_path(each.field) for each in causes]
