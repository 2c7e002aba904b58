"""What a Pod's status proves about a process in it. No I/O.

The phase is no proof. The Pod collector fails the Pods of a lost node, and a kubelet that restarts fails
those that it no longer admits, both while their containers run. Conditions and deletions are none either.
Only a container's runtime sees an end, and the kubelet reports that as a `terminated` state with its time.
"""

import os
from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from standfast.kinds.base.kind import Kind, is_dns_label, is_dns_subdomain
from standfast.kinds.base.wire import Json
from standfast.support import clock

POD = Kind("", "v1", "Pod", "pods")

# What the kubelet and containerd report for a container that they have lost sight of.
_GUESSES = ("ContainerStatusUnknown", "Unknown")
# The node agent does not know the exit status either, but has killed whatever was left.
ENDED_WITH_AGENT = "It ended with the node's agent."
# Two times of one node that are further apart than this are not from the same clock.
MOST_CLOCK_STEP = timedelta(days=1)


def finished_phase(pod: Json) -> str:
    """Succeeded or Failed: the Pod will not run again, but may not have stopped yet. Else empty."""
    phase: str = pod.get("status", {}).get("phase", "")
    return phase if phase in ("Succeeded", "Failed") else ""


def is_given_up(pod: Json) -> bool:
    """Whether the Pod collector has failed it, which it does just before it deletes it by force."""
    conditions = pod.get("status", {}).get("conditions") or ()
    return any(each.get("reason") == "DeletionByPodGC" for each in conditions)


def may_have_containers(pod: Json) -> bool:
    """For a Pod in a last phase: whether its kubelet has yet to see them all end."""
    if statuses := _container_statuses(pod):
        return not all(_seen_end(each.get("state")) for each in statuses)
    # A kubelet that rejects a Pod erases what it knew of the containers.
    message: str = pod["status"].get("message", "")
    return message.startswith("Pod was rejected")


class HolderPod(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the holder of a Lease runs, in its own words."""

    holder: str
    namespace: str
    name: str
    uid: str
    since: Annotated[datetime, msgspec.Meta(tz=True)]  # the process was running by then
    container: str = ""

    def __post_init__(self) -> None:
        if not (is_dns_label(self.namespace) and is_dns_subdomain(self.name)):
            raise ValueError("no Pod has such a name")

    @classmethod
    def of_this_process(cls, holder: str, pod: Json) -> "HolderPod | None":
        if finished_phase(pod):
            return None  # this process runs, so it is not in there
        metadata, container = pod["metadata"], os.environ.get("STANDFAST_CONTAINER", "")
        return cls(
            holder, metadata["namespace"], metadata["name"], metadata["uid"], clock.STARTED_AT, container
        )

    def proof_of_end(self, pod: Json, renewed: datetime) -> str:
        if pod["metadata"]["uid"] != self.uid:
            return ""  # like a missing Pod: the one that was force-deleted may still run
        suspects = [self.container] if self.container else _long_running_containers(pod["spec"])
        has_ended = all(self._has_terminated(pod, name, renewed) for name in suspects)
        if (phase := finished_phase(pod)) and (has_ended or _is_a_stand_in(pod)):
            return f"its Pod {self.name} has finished ({phase})"
        return f"its container in the Pod {self.name} has terminated" if has_ended else ""

    def _has_terminated(self, pod: Json, name: str, renewed: datetime) -> bool:
        """The holder and the kubelet share their node's clock, so these times can be compared.

        The status may lag, and then shows the end of an earlier run after this one has begun. Its times are
        cut to whole seconds, so only an end in a later second than `since` is sure to be this run's.
        """
        statuses = [each for each in _container_statuses(pod) if each["name"] == name]
        ends = [_seen_end(each.get(key)) for each in statuses for key in ("state", "lastState")]
        return any(
            ended > self.since and timedelta(0) <= ended - renewed.replace(microsecond=0) < MOST_CLOCK_STEP
            for ended in ends
            if ended
        )


def _container_statuses(pod: Json) -> list[Json]:
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    return [each for key in lists for each in pod.get("status", {}).get(key) or ()]


def _seen_end(state: Json | None) -> datetime | None:
    end = (state or {}).get("terminated") or {}
    if end.get("reason") in _GUESSES and end.get("message") != ENDED_WITH_AGENT:
        return None
    return clock.parse_time(end.get("finishedAt") or "")


def _is_a_stand_in(pod: Json) -> bool:
    """Such as tests make on a local control plane. With no node and no kubelet, its phase is all it has."""
    signs = (pod["spec"].get("nodeName"), pod["status"].get("reason"), _container_statuses(pod))
    return not (any(signs) or is_given_up(pod))


def _long_running_containers(spec: Json) -> list[str]:
    """A process cannot tell which container it is in, so unless it is told, any of these may be it."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    return [
        each["name"] for each in (*spec["containers"], *sidecars, *(spec.get("ephemeralContainers") or ()))
    ]
