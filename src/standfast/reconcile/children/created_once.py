"""What `create_once` has made for an object, so that making it again does not go unnoticed. No I/O.

The record is a condition: every CRD with a `Status` has room for one, and it goes out with the status write
that the pass makes anyway. The controller's memory stands in until then, and for other kinds.
"""

from collections.abc import Callable
from urllib.parse import quote

from standfast.client.address import Key
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json
from standfast.reconcile.memory import Memory
from standfast.reconcile.status_edit import CREATED_ONCE, StatusEdit

_MOST = 100


def label_of(kind: Kind, key: Key, namespace: str) -> str:
    """As in `secrets/login`, with the child's namespace between if it is not the owner's."""
    elsewhere = f"{key.namespace}/" if key.namespace not in ("", namespace) else ""
    return f"{kind.resource}/{elsewhere}{quote(key.name, safe=':')}"


class CreatedOnce:
    def __init__(self, memory: Memory, stored: Json, generation: int | None, edit: StatusEdit | None) -> None:
        """`stored` is the owner's status. `edit` is `None` where that is not ours to write."""
        listed = stored.get("conditions") if edit else None
        record = next((each for each in listed or () if each.get("type") == CREATED_ONCE), None)
        self._memory = memory
        self._edit = edit
        self._labels = {*memory.created_once, *filter(None, (record or {}).get("message", "").split(", "))}
        self._asked: set[str] = set()
        # An object that an earlier release left at rest gets no write just for the record.
        self._is_due = record is not None or stored.get("observedGeneration") != generation

    def __contains__(self, label: str) -> bool:
        return label in self._labels

    def note(self, label: str, *, is_new: bool) -> None:
        self._is_due |= is_new
        self._asked.add(label)
        if label not in self._labels and len(self._labels) >= _MOST:
            if not (unasked := self._labels - self._asked):
                return
            self._labels.remove(min(unasked))
        self._labels.add(label)
        self._store()

    def forget_unasked(self, is_kept: Callable[[str], bool]) -> None:
        """What is gone and no longer asked for will be new if it is asked for again."""
        if self._labels:
            self._labels = {label for label in self._labels if label in self._asked or is_kept(label)}
            self._store()

    def _store(self) -> None:
        self._memory.created_once = labels = tuple(sorted(self._labels))
        if self._edit and self._is_due:
            # Not redacted: these are names, and one may well be a value in the Secret that it names.
            record = {
                "type": CREATED_ONCE,
                "status": "True",
                "reason": "Recorded",
                "message": ", ".join(labels),
            }
            self._edit.conditions[CREATED_ONCE] = record
