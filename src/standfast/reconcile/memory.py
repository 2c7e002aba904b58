"""What a controller remembers of an object between passes. A restart loses it, and costs a little work."""

from typing import NamedTuple

import msgspec
from msgspec import field

from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json


class Applied(msgspec.Struct, frozen=True, gc=False):
    """How an apply ended, which a child cannot always show."""

    digest: bytes  # of the body
    version: str  # of the child
    child_uid: str  # empty for an object that is not owned
    is_refused: bool = False  # and nothing of others' is to blame
    rewritten_from: bytes = b""  # the digest that it was made from, if the server stored something else


class IdleStatus(NamedTuple):
    """A status write that changed nothing, as when the CRD drops a field."""

    version: int
    edit: object
    patch: Json
    known: Json  # the part of the patch that the CRD is known to have had a schema for


class Failure(NamedTuple):
    """The error that `Ready` shows."""

    origin: int
    message: str
    since: float


class Memory(msgspec.Struct):
    uid: str  # a namesake inherits nothing
    applied: dict[tuple[Kind, Key], Applied] = field(default_factory=dict)
    idle_status: IdleStatus | None = None
    failure: Failure | None = None
    differing_notes: dict[tuple[str, str], str | None] | None = None  # as the pass had them
    created_once: tuple[str, ...] = ()
    last_logged: str = ""
    ready_as: int = 0  # a hash of the object, whose status needed nothing after a pass that left it alone

    def __bool__(self) -> bool:
        return bool(
            self.applied
            or self.idle_status
            or self.failure
            or self.differing_notes
            or self.created_once
            or self.last_logged
            or self.ready_as
        )
