"""The Lease as it is stored, in the form that client-go reads and writes."""

import enum
import math
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json
from standfast.leadership.contact import CONTACT_ANNOTATION
from standfast.leadership.pods import MOST_CLOCK_STEP, HolderPod
from standfast.support.clock import format_duration, format_micro_time, parse_time

LEASE = Kind("coordination.k8s.io", "v1", "Lease", "leases")
HANDOVER_ANNOTATION = "standfast.dev/handover"  # which the first release leaves, and reads
HOLDER_POD_ANNOTATION = "standfast.dev/holder-pod"
ASSIGNMENT_ANNOTATION = "standfast.dev/assignment"  # of replicas that share

# The API server refuses a Lease that exceeds one of these.
_MOST_TRANSITIONS = 2**31 - 1
_MOST_ANNOTATION_BYTES = 256 * 1024


class Purpose(enum.Enum):
    ACQUIRE = enum.auto()
    RENEW = enum.auto()
    RELEASE = enum.auto()


@dataclass(frozen=True, slots=True)
class Record:
    """Two records are equal unless the election has moved on: an edited label is no renewal."""

    uid: str
    holder: str
    duration: int
    transitions: int
    acquired: str
    renewed: str
    version: str = field(compare=False)
    metadata: Json = field(compare=False)

    @classmethod
    def parse(cls, lease: Json) -> "Record":
        metadata, spec = lease["metadata"], lease.get("spec") or {}
        return cls(
            uid=metadata["uid"],
            holder=spec.get("holderIdentity") or "",
            duration=spec.get("leaseDurationSeconds") or 0,
            transitions=spec.get("leaseTransitions") or 0,
            acquired=spec.get("acquireTime") or "",
            renewed=spec.get("renewTime") or "",
            version=metadata["resourceVersion"],
            metadata=metadata,
        )

    @property
    def holder_pod(self) -> HolderPod | None:
        """The holder's Pod, if it has named one. client-go leaves its predecessor's note in place."""
        try:
            holder_pod = msgspec.json.decode(
                self.metadata.get("annotations", {})[HOLDER_POD_ANNOTATION], type=HolderPod
            )
        except (KeyError, msgspec.DecodeError, RecursionError):
            return None
        return holder_pod if holder_pod.holder == self.holder and self.renewed else None

    def sign_of_life(self, earlier: "Record | None", wall: datetime) -> str:
        """Why the holder seems to be at work, or "". That is reason to give way, but "" is none to lead."""
        if earlier and earlier != self:
            return "it was renewed just now"
        renewed = parse_time(self.renewed)
        if renewed and 0 <= (silence := (wall - renewed).total_seconds()) < self.duration:
            return f"it was renewed {format_duration(silence)} ago, for {format_duration(self.duration)}"
        return ""

    def proof_of_end(self, pod: Json | None) -> str:
        """How `pod` shows that the holder's process has ended, or "" if it does not."""
        holder_pod, renewed = self.holder_pod, parse_time(self.renewed)
        return holder_pod.proof_of_end(pod, renewed) if holder_pod and pod and renewed else ""


def lease_for(
    purpose: Purpose,
    base: Record | None,
    identity: str,
    duration: float,
    wall: datetime,
    holder_pod: HolderPod | None = None,
    contact: str = "",
) -> Json:
    """The Lease to write. It carries the UID and version of `base`, so it lands on nothing else."""
    renewed = parse_time(base.renewed) if base and base.holder == identity else None
    if renewed and wall <= renewed < wall + MOST_CLOCK_STEP:
        # Whatever the wall clock does, a renewal must look like a change.
        wall = renewed + timedelta(microseconds=1)
    transitions = base.transitions + (base.holder != identity) if base else 0
    stamp = format_micro_time(wall)
    spec: Json = {
        "holderIdentity": identity,
        "leaseDurationSeconds": math.ceil(duration),
        "acquireTime": stamp,
        "renewTime": stamp,
        "leaseTransitions": min(transitions, _MOST_TRANSITIONS),
    }
    metadata = {key: value for key, value in base.metadata.items() if key != "managedFields"} if base else {}
    annotations = metadata["annotations"] = dict(metadata.get("annotations", {}))
    for name in (HANDOVER_ANNOTATION, HOLDER_POD_ANNOTATION, ASSIGNMENT_ANNOTATION):
        annotations.pop(name, None)
    if holder_pod and purpose is not Purpose.RELEASE:
        _note(annotations, HOLDER_POD_ANNOTATION, msgspec.json.encode(holder_pod).decode())
    annotations.pop(CONTACT_ANNOTATION, None)
    if contact and purpose is not Purpose.RELEASE:
        _note(annotations, CONTACT_ANNOTATION, contact)
    if purpose is Purpose.RENEW and base:
        # The server shows some times that it would not take back.
        spec["acquireTime"] = base.acquired if parse_time(base.acquired) else stamp
    elif purpose is Purpose.RELEASE:
        spec |= {"holderIdentity": "", "leaseDurationSeconds": 1}
    return {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata, "spec": spec}


def _note(annotations: dict[str, str], name: str, text: str) -> None:
    """Our notes only save time, so they give way where others have left no room."""
    size = sum(len(key) + len(value.encode()) for key, value in (*annotations.items(), (name, text)))
    if size <= _MOST_ANNOTATION_BYTES:
        annotations[name] = text
