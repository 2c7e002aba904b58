"""Who writes during a plan, and what each write comes to. No I/O."""

from contextvars import ContextVar
from typing import NoReturn

import msgspec

from standfast.client.address import Key
from standfast.client.errors import ApiError
from standfast.kinds.base.kind import Kind
from standfast.leadership.fence import LeadershipLost


class PassStopped(LeadershipLost):
    """What follows cannot be known. Like a lost lock, it ends the pass with nothing more written."""


class Planned(msgspec.Struct, frozen=True, gc=False):
    """One object, or its subresource, as it is stored and as it would be. `None` is absent."""

    kind: Kind
    key: Key
    subresource: str
    before: bytes | None
    after: bytes | None
    writer: str
    was_deleted: bool = False
    keeps_pods: bool = False  # the delete orphans them
    is_judged: bool = True  # false where the server could not be asked
    rival: str = ""  # another pass, which applies other content

    @property
    def name(self) -> str:
        return f"{self.kind.name} {self.key}"

    @property
    def is_stored(self) -> bool:
        """Whether `after` stems from an object that the server has."""
        return self.before is not None and not self.was_deleted


class Writer(msgspec.Struct):
    """One pass, or whatever runs outside of them."""

    name: str
    stopped: str = ""
    refusals: dict[tuple[Kind, Key], ApiError] = {}
    planned: dict[tuple[Kind, Key, str], Planned] = {}

    def stop(self, why: str) -> NoReturn:
        self.stopped = self.stopped or why
        raise PassStopped(f"The plan stops here: {self.stopped}")


current_writer: ContextVar[Writer | None] = ContextVar("current_writer", default=None)
