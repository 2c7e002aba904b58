"""One pass in names and paths. No I/O."""

import itertools
from collections.abc import Iterator, Mapping

import msgspec

from standfast.client.address import Key
from standfast.client.errors import ApiError, refusal_of
from standfast.client.http.request import APPLY_PATCH, Request
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.readable import why_unreadable
from standfast.kinds.base.wire import parse
from standfast.reconcile.brake import Change, Target
from standfast.reconcile.fields import Path, changed_paths, owners_of, show_paths

MOST_WRITES = 10
_MOST_CAUSES = 5
_MOST_PATHS = 8
_LONGEST_PATH = 120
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
    error: str = ""  # the server's reason, such as Conflict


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
    causes = [_cause(each, us) for each in itertools.islice(changes.values(), _MOST_CAUSES)]
    more = len(changes) - len(causes)
    return (*causes, Cause(f"and {more} more objects")) if more else tuple(causes)


def write_of(
    kind: Kind, key: Key, subresource: str, request: Request, before: bytes | None, end: bytes | ApiError
) -> Write:
    """`before` is the object as we knew it, if we did."""
    verb, name = _VERBS[request.method], f"{kind.name} {key}".rstrip("/")
    if request.content_type == APPLY_PATCH:
        verb = "create" if before is None and b'"resourceVersion":"1"' in (request.body or b"") else "apply"
    if isinstance(end, ApiError):
        return Write(verb, name, subresource, error=refusal_of(end).reason or type(end).__name__)
    is_edit = before and verb in ("apply", "patch", "update") and subresource in ("", "status")
    return Write(verb, name, subresource, _shown(_differing(before, end)) if before and is_edit else ())


def _cause(change: Change, us: str) -> Cause:
    name, old, new = _name(change.target), change.old, change.new
    if new is None:
        return Cause("deleted", name, managers=(us,) if change.is_own else ())
    if old is None or old.uid != new.uid:
        return Cause("created", name, managers=(us,) if change.is_own else ())
    paths = _differing(old.raw, raw := new.raw)
    managers = (us,) if change.is_own else _managers_of(raw, bytes(change.managed_fields), paths, us)
    return Cause("changed", name, _shown(paths), managers)


def _managers_of(raw: bytes, managed_fields: bytes, paths: list[Path], us: str) -> tuple[str, ...]:
    """Who owns those fields now. Nobody owns one that was removed."""
    if not managed_fields or why_unreadable(managed_fields):
        return ()
    obj = parse(raw)
    obj["metadata"]["managedFields"] = msgspec.json.decode(managed_fields) or []
    names = sorted({each.get("manager", "") for each in owners_of(obj, paths)})
    return tuple([each for each in names if each != us] or names)[:3]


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


def _shown(paths: list[Path]) -> tuple[str, ...]:
    shown = tuple(show_paths([each])[:_LONGEST_PATH] for each in paths[:_MOST_PATHS])
    return (*shown, "...") if len(paths) > _MOST_PATHS else shown


def _name(target: Target) -> str:
    return f"{target[0].name} {target[1]}"
