"""What a controller remembers of an object between passes. It only ever saves work: none of it is needed."""

from dataclasses import dataclass, field

from standfast.client.address import Key
from standfast.kinds._kind import Kind


@dataclass(slots=True)
class Memory:
    # Applies that are in place: the body's digest, and the child's version. A child cannot always show it.
    applied: dict[tuple[Kind, Key], tuple[bytes, str]] = field(default_factory=dict)
    # A status write that changed nothing, as when the CRD drops a field: the version and the edit.
    idle_status: object = None
    last_logged: str = ""

    def __bool__(self) -> bool:
        return bool(self.applied or self.idle_status or self.last_logged)
