"""What a plan has to say besides its changes."""

from typing import Literal

import msgspec

Danger = Literal["restart", "delete", "recreate", "refused", "misfit", "fails", "rights", "crd"]
Topic = Danger | Literal["unknown", "note"]


class Finding(msgspec.Struct, frozen=True):
    topic: Topic
    text: str  # whole sentences or none, with names and paths but no values
    object: str = ""  # as in "Deployment shop/web", where it is about one
    count: int = 1  # of Pods that would restart, or of objects that are hit
