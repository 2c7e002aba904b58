"""What sharing replicas store: the assignment on the lock, and a report on each one's own Lease.

docs/sharing.md describes both formats.
"""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

import msgspec

from standfast.client.address import Collection, Key
from standfast.client.selectors import Selector
from standfast.leadership.lease.record import ASSIGNMENT_ANNOTATION, LEASE, Record
from standfast.leadership.lock import LONGEST_LEASE
from standfast.leadership.sharing.buckets import TASKS

T = TypeVar("T")

MEMBER_LABEL = "standfast.dev/member-of"
REPORT_ANNOTATION = "standfast.dev/report"

_Buckets = frozenset[Annotated[int, msgspec.Meta(ge=0, le=TASKS)]]
State = Literal["serving", "unready", "leaving", "left"]
Versions = dict[str, int]
"""The last change that a replica knew of in each collection. One that is not named must be checked."""
Wake = tuple[str, str, str]  # the resource, the namespace and the name


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """One member's line in the assignment."""

    beat: int  # its latest that the lock's holder had heard
    seconds: Annotated[int, msgspec.Meta(gt=0, le=LONGEST_LEASE)]  # its lease duration
    state: State = "serving"
    serves: _Buckets = frozenset()
    gives: _Buckets = frozenset()  # still its own, until it has drained them
    awaits: _Buckets = frozenset()  # its own next, once it has cached them
    since: int = 0  # names its latest orders, by the version of the lock over which they were written
    after: Versions = {}  # what the givers of its new buckets knew

    @property
    def owns(self) -> frozenset[int]:
        return self.serves | self.gives


class Assignment(msgspec.Struct, frozen=True):
    holder: str  # a successor that does not share leaves this note in place
    members: dict[str, Part]

    def __post_init__(self) -> None:
        owned = [bucket for part in self.members.values() for bucket in part.owns]
        if len(owned) != len(set(owned)):
            raise ValueError("a bucket has two owners")

    def owner_of(self, bucket: int) -> str:
        return next((name for name, part in self.members.items() if bucket in part.owns), "")


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    beat: int  # counts its reports
    since: int = 0  # that of the orders which it has acted on
    state: State = "serving"
    cached: _Buckets = frozenset()
    holds: _Buckets = frozenset()  # it may work for them, or a write may still land
    knew: Versions = {}  # when it had drained the others
    woken: int = 0  # how often it has called `ctx.wake` for another's object
    wakes: tuple[Wake, ...] = ()  # the last of those calls


def text_of(record: Assignment | Report) -> str:
    return msgspec.json.encode(record, order="deterministic").decode()


def assignment_in(lock: Record | None) -> Assignment | None:
    """`None` unless a sharing replica holds it."""
    assignment = _note_in(lock, ASSIGNMENT_ANNOTATION, Assignment) if lock and lock.holder else None
    return assignment if lock and assignment and assignment.holder == lock.holder else None


def report_in(lease: Record) -> Report | None:
    return _note_in(lease, REPORT_ANNOTATION, Report) if lease.holder else None


def _note_in(lease: Record, name: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(lease.metadata.get("annotations", {})[name], type=shape)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def merged(all_versions: Iterable[Versions]) -> Versions:
    """What covers each of them."""
    first, *others = [*all_versions] or [{}]
    return {
        name: max([version, *(each[name] for each in others)])
        for name, version in first.items()
        if all(name in each for each in others)
    }


def member_key(lock: Key, identity: str) -> Key:
    return Key(lock.namespace, f"{lock.name[:200].rstrip('.-')}.member-{_digest(identity)}")


def is_member_name(name: str) -> bool:
    return bool(re.fullmatch(r".+\.member-[0-9a-f]{16}", name))


def member_label(lock: Key) -> str:
    return lock.name if len(lock.name) <= 63 else _digest(lock.name)


def members_of(lock: Key) -> Collection:
    return Collection(LEASE, lock.namespace, Selector.parse({MEMBER_LABEL: member_label(lock)}))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
