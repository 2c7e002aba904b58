"""What one pass has written, by `apply`, `ctx.client` or the runtime."""

import functools
from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

import msgspec

from standfast.cache.entry import meta_of
from standfast.client.address import key_for
from standfast.client.api import Written
from standfast.kinds.base.model import on_assignment
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import Json, decode, parse, plain
from standfast.reconcile.brake import Target
from standfast.reconcile.fields import ABSENT, value_at

_current: ContextVar["OwnWrites | None"] = ContextVar("own_writes", default=None)


class OwnWrites:
    """Made in the task of a pass. It keeps only the writes to the pass's own object and to `also`."""

    def __init__(self, primary: Target, also: Collection[Target]) -> None:
        self.left: dict[Target, bytes | None] = {}  # the state after the last write, or None after a delete
        self._primary = primary
        self._also = also
        # Each field that the handler assigned after it had written its object, with that object as written.
        self._assigned: dict[tuple[int, str], tuple[object, bytes]] = {}
        _current.set(self)
        on_assignment.set(self._note_assignment)

    @property
    def primary(self) -> bytes | None:
        return self.left.get(self._primary)

    def status_before(self, obj: Resource, found: Json) -> Json:
        """What the handler's edits start from: the status that it `found`, or else its own later write.

        Otherwise, setting a field back to what it was at the start would pass for no edit.
        """
        read = functools.cache(lambda raw: {"status": plain(getattr(decode(type(obj), raw), "status", None))})

        def start_of(model: Any, before: Json, path: tuple[str, ...]) -> Json:
            before = dict(before)
            for name, wire_name in zip(model.__struct_fields__, model.__struct_encode_fields__, strict=True):
                if assigned := self._assigned.get((id(model), name)):
                    before.pop(wire_name, None)
                    if (written := value_at(read(assigned[1]), (*path, wire_name))) is not ABSENT:
                        before[wire_name] = written
                elif isinstance(part := getattr(model, name), msgspec.Struct) and wire_name in before:
                    before[wire_name] = start_of(part, before[wire_name], (*path, wire_name))
            return before

        return (start_of(obj, {"status": found}, ()).get("status") or {}) if self._assigned else found

    def _note(self, written: Written) -> None:
        if not self._also and written.kind != self._primary[0]:
            return
        meta = meta_of(written.answer)
        name = meta.name or parse(written.answer).get("details", {}).get("name", "")
        target = (written.kind, key_for(written.kind, written.namespace, name))
        if target == self._primary or target in self._also:
            self.left[target] = written.answer if meta.uid and not written.by_delete else None

    def _note_assignment(self, model: object, name: str) -> None:
        if written := self.primary:
            self._assigned[id(model), name] = (model, written)


def note_write(written: Written) -> None:
    if writes := _current.get():
        writes._note(written)
