"""Where the holder of a lock answers `standfast why`, as it says on the lock."""

from typing import Annotated

import msgspec

from standfast.kinds.base.wire import Json

CONTACT_ANNOTATION = "standfast.dev/why"


class Contact(msgspec.Struct, frozen=True, omit_defaults=True):
    holder: str  # a successor that knows nothing of this note leaves it in place
    host: str
    port: Annotated[int, msgspec.Meta(gt=0, le=65535)]
    kinds: tuple[tuple[str, ...], ...]  # each by all its names
    pod: str = ""  # NAMESPACE/NAME

    @property
    def text(self) -> str:
        return msgspec.json.encode(self).decode()


def contact_in(metadata: Json, holder: str) -> Contact | None:
    try:
        contact = msgspec.json.decode((metadata.get("annotations") or {})[CONTACT_ANNOTATION], type=Contact)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
    return contact if contact.holder == holder else None
