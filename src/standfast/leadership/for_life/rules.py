"""Whose a leader-for-life lock is, and whether it is stale. No I/O."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json
from standfast.leadership.contact import CONTACT_ANNOTATION
from standfast.leadership.pods import finished_phase, is_given_up, may_have_containers
from standfast.support.clock import parse_time

CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps")
HOLDER_ANNOTATION = "standfast.dev/holder"
_SINCE_ANNOTATION = "standfast.dev/held-since"
# client-go's old ConfigMap lock is empty and ownerless too, and very much alive.
_CLIENT_GO_ANNOTATION = "control-plane.alpha.kubernetes.io/leader"


class Owner(NamedTuple):
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    cause: str


class State(enum.Enum):
    HELD = enum.auto()
    STALE = enum.auto()
    DOUBTFUL = enum.auto()  # its owner will never run again, but was not seen to stop
    UNKNOWN = enum.auto()
    FOREIGN = enum.auto()  # no such lock at all


@dataclass(frozen=True, slots=True)
class Finding:
    state: State
    reason: str
    alive: tuple[Owner, ...] = ()
    is_collected_early: bool = False  # an owner is being deleted in the foreground


def why_foreign(lock: Json) -> str:
    """Why this ConfigMap is no leader-for-life lock, or ""."""
    metadata = lock["metadata"]
    if lock.get("data") or lock.get("binaryData"):
        return "it holds data"
    for owner in metadata.get("ownerReferences") or ():
        if (owner["apiVersion"], owner["kind"]) != ("v1", "Pod"):
            return f"it is owned by the {owner['kind']} {owner['name']}, which is no Pod"
    if _CLIENT_GO_ANNOTATION in (metadata.get("annotations") or {}):
        return "it is a lock of client-go's ConfigMap election"
    return ""


def is_marked(lock: Json) -> bool:
    """Whether more than its emptiness says that it is a lock. operator-lib's only mark is the owning Pod."""
    annotations = lock["metadata"].get("annotations") or {}
    return bool(owners_of(lock)) or HOLDER_ANNOTATION in annotations or _SINCE_ANNOTATION in annotations


def owners_of(lock: Json) -> list[Owner]:
    """The Pods that must be read to judge the lock."""
    references = () if why_foreign(lock) else lock["metadata"].get("ownerReferences") or ()
    return [Owner(reference["name"], reference["uid"]) for reference in references]


def judge(lock: Json, pods: Mapping[str, Json | Unreadable | None]) -> Finding:
    """`pods` holds each owner by name, as read live after the lock was. `None` means absent."""
    if reason := why_foreign(lock):
        return Finding(State.FOREIGN, reason)
    findings = [_judge_owner(owner, pods[owner.name]) for owner in owners_of(lock)]
    for state in (State.UNKNOWN, State.HELD, State.DOUBTFUL, State.STALE):
        if agreeing := [finding for finding in findings if finding.state is state]:
            alive = tuple(owner for finding in agreeing for owner in finding.alive)
            is_early = any(finding.is_collected_early for finding in agreeing)
            return Finding(state, "; ".join(finding.reason for finding in agreeing), alive, is_early)
    return Finding(State.STALE, "it has no owner and no data")


def _judge_owner(owner: Owner, pod: Json | Unreadable | None) -> Finding:
    subject = f"its owner, the Pod {owner.name},"
    if isinstance(pod, Unreadable):
        return Finding(State.UNKNOWN, f"{subject} cannot be read. {pod.cause}")
    if pod is None:
        return Finding(State.STALE, f"{subject} no longer exists")
    if pod["metadata"]["uid"] != owner.uid:
        return Finding(State.STALE, f"{subject} was replaced by another of the same name")
    if phase := finished_phase(pod):
        if is_given_up(pod):
            return Finding(State.STALE, f"{subject} was given up with its node")
        if may_have_containers(pod):
            return Finding(State.DOUBTFUL, f"{subject} is marked {phase}, but may still run")
        return Finding(State.STALE, f"{subject} has finished ({phase})")
    how = "is terminating, but may still run" if pod["metadata"].get("deletionTimestamp") else "is alive"
    return Finding(State.HELD, f"{subject} {how}", (owner,), loses_dependents(pod))


def loses_dependents(pod: Json) -> bool:
    """Whether the garbage collector deletes this Pod's lock without waiting for its end."""
    metadata = pod["metadata"]
    return "deletionTimestamp" in metadata and "foregroundDeletion" in (metadata.get("finalizers") or ())


def holder_of(lock: Json) -> str:
    """Which process of the owner holds it. operator-lib's locks do not say."""
    holder: str = (lock["metadata"].get("annotations") or {}).get(HOLDER_ANNOTATION, "")
    return holder


def held_since(lock: Json) -> datetime:
    metadata = lock["metadata"]
    noted = parse_time((metadata.get("annotations") or {}).get(_SINCE_ANNOTATION, ""))
    return noted or datetime.fromisoformat(metadata["creationTimestamp"])


def claimed(lock: Json, identity: str, timestamp: str, contact: str = "") -> Json:
    """The time makes each claim a change, which gives each term its own version."""
    annotations = {HOLDER_ANNOTATION: identity, _SINCE_ANNOTATION: timestamp}
    annotations |= {CONTACT_ANNOTATION: contact} if contact else {}
    metadata = lock["metadata"]
    return lock | {"metadata": metadata | {"annotations": (metadata.get("annotations") or {}) | annotations}}


def new_lock(namespace: str, name: str, owner: Owner) -> Json:
    """As operator-lib makes it."""
    reference = {"apiVersion": "v1", "kind": "Pod", **owner._asdict()}
    metadata = {"namespace": namespace, "name": name, "ownerReferences": [reference]}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
