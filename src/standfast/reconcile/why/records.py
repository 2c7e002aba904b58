"""One pass in names and paths. No I/O."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from standfast.client.address import Key
from standfast.client.errors import ApiError
from standfast.client.http.request import APPLY_PATCH, MERGE_PATCH, Request
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.brake import MOST_CAUSES, Change, Target
from standfast.reconcile.fields import ABSENT, Path, changed_paths, owners_of, show_path, value_at

log = logging.getLogger("standfast.reconcile")

MOST_WRITES = 10
_MOST_PATHS = 8
_LONGEST_PATH = 120
_LONGEST_NAME = 380  # with the kind and the namespace
_NOT_CONTENT = ("apiVersion", "kind", "metadata")
_NOTES = ("labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")
_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete", "GET": "connect to"}
_OF_THE_QUEUE = {
    "start": "start of term",
    "resync": "resync",
    "retry": "retry",
    "requeue": "requeue, as the last pass asked",
    "wake": "ctx.wake, or a timer or daemon",
    "slowed": "a change that was held back",
    "timer": "timer",
}

_decode_parts = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Cause(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    type: str  # created, changed or deleted, or one of the queue's reasons
    object: str = ""
    paths: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()

    def __str__(self) -> str:
        if not self.object:
            return _OF_THE_QUEUE.get(self.type, self.type)
        by = f" by {', '.join(self.managers)}" if self.managers else ""
        return f"{self.object} {self.type}{by}{': ' if self.paths else ''}{', '.join(self.paths)}"


class Write(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    verb: str
    object: str
    subresource: str = ""
    paths: tuple[str, ...] = ()
    error: str = ""  # its class, such as Conflict. The server's reason may be a webhook's free text.


class Record(msgspec.Struct, omit_defaults=True, rename="camel", gc=False):
    causes: tuple[Cause, ...]
    outcome: str
    writes: tuple[Write, ...] = ()
    more_writes: int = 0
    timer: str = ""
    has_failed: bool = False
    # The rest is filled in for an answer. A record also stands for the like ones just before it.
    at: str = ""
    seconds: float = 0.0
    times: int = 1


def causes_of(primary: Target, reason: str, changes: Mapping[Target, Change], us: str) -> tuple[Cause, ...]:
    """`reason` is the queue's. `us` is our field manager."""
    if not changes:
        return (Cause("created", _name(primary)) if reason == "change" else Cause(reason),)
    causes = [_cause(each.theirs or each, us) for each in itertools.islice(changes.values(), MOST_CAUSES)]
    more = len(changes) - len(causes)
    return (*causes, Cause(f"and {more} more objects")) if more else tuple(causes)


def write_of(
    kind: Kind, key: Key, subresource: str, request: Request, before: bytes | None, end: bytes | ApiError
) -> Write:
    """`before` is the object as we knew it, if we did."""
    verb, name = _VERBS[request.method], f"{kind.name} {key}"[:_LONGEST_NAME].rstrip("/")
    if request.content_type == APPLY_PATCH:
        verb = "create" if before is None and b'"resourceVersion":"1"' in (request.body or b"") else "apply"
    if not isinstance(end, bytes):
        return Write(verb, name, subresource, error=type(end).__name__)
    if subresource == "status" and request.content_type == MERGE_PATCH:
        # It names just what differs, so the most common write needs no comparing.
        return Write(
            verb, name, subresource, _cut(_leaves(parse(request.body or b"{}").get("status"), "status"))
        )
    if not (before and verb in ("apply", "patch", "update") and subresource in ("", "status")):
        return Write(verb, name, subresource)
    try:
        return Write(verb, name, subresource, shown(_differing(before, end)))
    except Exception as error:  # no write may fail for its record
        log.debug("Cannot tell what was written to %s: %s", name, type(error).__name__)
        return Write(verb, name, subresource)


def _leaves(patch: Any, path: str) -> list[str]:
    if type(patch) is not dict or not patch or len(path) > _LONGEST_PATH:
        return [path[:_LONGEST_PATH]]
    found = []
    for name, each in patch.items():
        found += _leaves(each, f"{path}.{name}") if type(each) is dict else [f"{path}.{name}"[:_LONGEST_PATH]]
    return found


def _cause(change: Change, us: str) -> Cause:
    name, old, new = _name(change.target), change.old, change.new
    if new is None:
        return Cause("deleted", name, managers=(us,) if change.is_own else ())
    if old is None or old.uid != new.uid:
        return Cause("created", name, managers=(us,) if change.is_own else ())
    paths: list[Path] = []
    managers: tuple[str, ...] = (us,) if change.is_own else ()
    try:
        paths = _differing(before := old.raw, after := new.raw)
        if change.managed_fields and not managers:
            managers = _managers_of(before, parse(after), change.managed_fields, paths, us)
    except Exception as error:  # nor may a pass. Anyone who can write the object can write its managedFields.
        log.debug("Cannot tell who changed what in %s: %s", name, type(error).__name__)
    return Cause("changed", name, shown(paths), managers)


def _managers_of(old: bytes, new: Json, managed_fields: bytes, paths: list[Path], us: str) -> tuple[str, ...]:
    new["metadata"]["managedFields"] = msgspec.json.decode(managed_fields)
    written = itertools.islice(_written(old, new, paths), _MOST_PATHS)
    names = sorted({each.get("manager", "") for each in owners_of(new, written)})
    return tuple([each for each in names if each != us] or names)[:3]


def _written(old: bytes, new: Json, paths: list[Path]) -> Iterator[Path]:
    """The places that their writer now owns: none that was removed, and of a list only the new items."""
    for path in paths:
        if isinstance(value := value_at(new, path), list):
            before = value_at(parse(old), path)
            known = set(map(msgspec.json.encode, before if isinstance(before, list) else ()))
            yield from (
                (*path, at) for at, item in enumerate(value) if msgspec.json.encode(item) not in known
            )
        elif value is not ABSENT:
            yield path


def _differing(old: bytes, new: bytes) -> list[Path]:
    """Only the parts whose bytes differ are decoded."""
    before, after = _decode_parts(old), _decode_parts(new)

    def within(sides: tuple[dict[str, msgspec.Raw], ...], name: str, *path: str) -> Iterator[Path]:
        if sides[0].get(name) != sides[1].get(name):
            one, other = (msgspec.json.decode(side.get(name, b"{}")) for side in sides)
            yield from changed_paths(one, other, (*path, name))

    notes = _decode_parts(before["metadata"]), _decode_parts(after["metadata"])
    # The status goes last, so that an edit is among the first that are shown.
    content = sorted((before.keys() | after.keys()).difference(_NOT_CONTENT))
    paths = itertools.chain(
        *(within(notes, name, "metadata") for name in _NOTES),
        *(within((before, after), name) for name in content),
    )
    return list(
        itertools.islice((each for each in paths if each[-1] != "lastTransitionTime"), _MOST_PATHS + 1)
    )


def shown(paths: list[Path]) -> tuple[str, ...]:
    return _cut([show_path(each)[:_LONGEST_PATH] for each in paths[: _MOST_PATHS + 1]])


def _cut(texts: list[str]) -> tuple[str, ...]:
    return (*texts[:_MOST_PATHS], "...") if len(texts) > _MOST_PATHS else tuple(texts)


def _name(target: Target) -> str:
    return f"{target[0].name} {target[1]}"
