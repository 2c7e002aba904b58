"""What a pass changed in a status, in a form that can be replayed on any later version of it."""

import functools
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import field

from standfast.client.patches import replay
from standfast.kinds.base.model import Model
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import Json, decode, plain
from standfast.reconcile.fields import ABSENT, value_at
from standfast.reconcile.own_writes import OwnWrites
from standfast.support.redaction import as_message, as_reason

Records = dict[tuple[str, str], Json]
"""Of steps and timers, by the status's field and their name."""

CREATED_ONCE = "CreatedOnce"  # the condition that lists what `create_once` has made

_Path = tuple[str, ...]
_Assigned = dict[_Path, list[bytes]]  # the object as written by then, boxed anew for each assignment

_LONGEST_MESSAGE = 32768


def new_condition(type_: str, ok: bool | None, reason: str, message: str) -> Json:
    return {
        "type": type_,
        "status": "Unknown" if ok is None else str(bool(ok)),
        "reason": as_reason(reason),
        "message": as_message(message, _LONGEST_MESSAGE),
    }


class StatusEdit(msgspec.Struct):
    stored: Json = field(default_factory=dict)  # as the pass found it
    before: Json = field(default_factory=dict)  # the status through its class, before and after the handler
    after: Json = field(default_factory=dict)
    conditions: dict[str, Json] = field(default_factory=dict)  # set on top, by type
    removed: set[str] = field(default_factory=set)  # types of conditions
    progress: Records = field(default_factory=dict)
    generation: int | None = None  # given where the runtime keeps the status

    def set_condition(self, type_: str, ok: bool | None, reason: str, message: str) -> None:
        self.conditions[type_] = new_condition(type_, ok, reason, message)
        self.removed.discard(type_)

    def remove_condition(self, type_: str) -> None:
        self.conditions.pop(type_, None)
        self.removed.add(type_)

    def keep_ours(self, types: Iterable[str]) -> None:
        """What the runtime has written is no part of what a handler drops by replacing the status."""
        missing = {"Ready", CREATED_ONCE, *types} - _by_type(self.after).keys()
        if lost := [each for type_, each in _by_type(self.before).items() if type_ in missing]:
            self.after["conditions"] = [*lost, *self.after.get("conditions", ())]
        if "observedGeneration" in self.before:
            self.after.setdefault("observedGeneration", self.before["observedGeneration"])

    @property
    def is_empty(self) -> bool:
        has_more = self.conditions or self.removed or self.progress
        return self.generation is None and not has_more and self.before == self.after

    @property
    def is_stored(self) -> bool:
        """The usual case in a resync, told cheaply: the status that the pass found already says it all."""
        if self.after is not self.before or self.generation != self.stored.get("observedGeneration", -1):
            return False
        found = _by_type(self.stored)
        if self.progress or not self.removed.isdisjoint(found):
            return False
        for type_, condition in self.conditions.items():
            stored = found.get(type_, {})
            if stored.get("observedGeneration") != self.generation or not condition.items() <= stored.items():
                return False
        return (
            self.after == self.stored or _with_defaults(self.stored, self.after, self.stored) == self.stored
        )

    def replayed_on(self, latest: Json, timestamp: str) -> Json:
        status: Json = dict(replay(self.before, self.after, latest, stored=self.stored))
        if self.generation is not None:
            status = _with_defaults(status, self.after, self.stored) | {"observedGeneration": self.generation}
        if self.conditions or self.before.get("conditions") != self.after.get("conditions"):
            conditions = self._merged_conditions(_by_type(latest), timestamp)
            if conditions or not self.after.get("conditions"):  # else they are not keyed by type
                status["conditions"] = conditions
        if self.removed and not self.removed.isdisjoint(_by_type(status)):
            status["conditions"] = [each for each in status["conditions"] if each["type"] not in self.removed]
        for (part, name), record in self.progress.items():
            status[part] = (records := status.get(part) or {}) | {name: records.get(name, {}) | record}
        return status

    def _merged_conditions(self, stored: dict[str, Json], timestamp: str) -> list[Json]:
        """By type, so that the conditions of other writers stay."""
        merged: dict[str, Json] = dict(replay(_by_type(self.before), _by_type(self.after), stored))
        for type_, condition in self.conditions.items():
            merged[type_] = merged.get(type_, {}) | condition
            if not condition["message"] and type_ in stored and "message" not in stored[type_]:
                del merged[type_]["message"]  # built-in kinds do not store an empty one
            if self.generation is not None:
                merged[type_]["observedGeneration"] = self.generation
        for type_, condition in merged.items():
            old = stored.get(type_, {})
            if condition != old and (self.generation is not None or type_ in self.conditions):
                since = (
                    old.get("lastTransitionTime") if old.get("status") == condition.get("status") else None
                )
                merged[type_] = condition | {"lastTransitionTime": since or timestamp}
        if "Ready" not in stored:  # people and scripts read the first one, so mere records go last
            for type_ in [type_ for type_, each in merged.items() if each.get("reason") == "Recorded"]:
                merged[type_] = merged.pop(type_)
        return list(merged.values())


class Assignments:
    """The fields that a handler assigns after it has written its own object through `ctx.client`.

    Setting one back to what it was when the pass began would otherwise pass for no edit.
    """

    def __init__(self, obj: Resource, writes: OwnWrites) -> None:
        self._obj = obj
        self._writes = writes
        self._assigned: _Assigned = {}

    def __call__(self, model: object, name: str) -> None:
        # By place and not by model, or a daemon would keep every model that it ever touched.
        if (written := self._writes.primary) and (path := _path_to(model, self._obj)) is not None:
            self._assigned[*path, name] = [written]

    def so_far(self) -> _Assigned:
        return dict(self._assigned)

    def forget(self, saved: _Assigned) -> None:
        for at, each in saved.items():
            if self._assigned.get(at) is each:
                del self._assigned[at]

    def status_before(self, found: Json) -> Json:
        """What the handler's edits start from: the status that it `found`, or else its own later write."""
        if not self._assigned:
            return found
        cls = type(self._obj)
        read = functools.cache(lambda raw: {"status": plain(getattr(decode(cls, raw), "status", None))})

        def start_of(model: Any, before: Json, at: _Path, path: _Path) -> Json:
            before = dict(before)
            for name, wire_name in zip(model.__struct_fields__, model.__struct_encode_fields__, strict=True):
                if assigned := self._assigned.get((*at, name)):
                    before.pop(wire_name, None)
                    if (written := value_at(read(assigned[0]), (*path, wire_name))) is not ABSENT:
                        before[wire_name] = written
                elif isinstance(part := getattr(model, name), Model) and wire_name in before:
                    before[wire_name] = start_of(part, before[wire_name], (*at, name), (*path, wire_name))
            return before

        return start_of(self._obj, {"status": found}, (), ()).get("status") or {}


def _path_to(model: object, root: Any) -> _Path | None:
    if model is root:
        return ()
    for name in root.__struct_fields__:
        if isinstance(part := getattr(root, name), Model) and (path := _path_to(model, part)) is not None:
            return (name, *path)
    return None


def _by_type(status: Json) -> dict[str, Json]:
    conditions = status.get("conditions")
    listed = conditions if isinstance(conditions, list) else []
    return {each["type"]: each for each in listed if isinstance(each, dict) and "type" in each}


def _with_defaults(status: Any, wanted: Any, found: Any) -> Any:
    """A field that the handler left at its default is still shown: `length: 0` is a result.

    One that the pass `found` stored is no default: if it is absent now, someone has removed it.
    """
    if not (isinstance(status, dict) and isinstance(wanted, dict)):
        return status
    found = found if isinstance(found, dict) else {}
    kept = {key: _with_defaults(value, wanted.get(key), found.get(key)) for key, value in status.items()}
    return {key: value for key, value in wanted.items() if key not in found and value is not None} | kept
