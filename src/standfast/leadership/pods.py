"""What a Pod's status proves about a process in it. No I/O."""

import os
from datetime import datetime
from typing import Annotated

import msgspec

from standfast.kinds._kind import Kind
from standfast.kinds._wire import Json
from standfast.support import clock

POD = Kind("", "v1", "Pod", "pods")

_Name = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][-a-z0-9.]*$")]


def finished_phase(pod: Json) -> str:
    """Succeeded or Failed. Empty for a Pod that may still run."""
    phase: str = pod.get("status", {}).get("phase", "")
    return phase if phase in ("Succeeded", "Failed") else ""


class Home(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the holder of a Lease runs, in its own words."""

    holder: str
    namespace: _Name
    name: _Name
    uid: str
    since: Annotated[datetime, msgspec.Meta(tz=True)]  # the process was running by then
    container: str = ""

    @classmethod
    def of_this_process(cls, holder: str, pod: Json) -> "Home | None":
        if finished_phase(pod):
            return None  # this process runs, so it is not in there
        metadata, container = pod["metadata"], os.environ.get("STANDFAST_CONTAINER", "")
        return cls(
            holder, metadata["namespace"], metadata["name"], metadata["uid"], clock.STARTED_AT, container
        )

    def proof_of_end(self, pod: Json, renewed: datetime) -> str:
        if pod["metadata"]["uid"] != self.uid:
            return ""  # like a missing Pod: the one that was force-deleted may still run
        if phase := finished_phase(pod):
            return f"its Pod {self.name} has finished ({phase})"
        suspects = [self.container] if self.container else _long_running_containers(pod["spec"])
        if all(self._has_terminated(pod, name, renewed) for name in suspects):
            return f"its container in the Pod {self.name} has terminated"
        return ""

    def _has_terminated(self, pod: Json, name: str, renewed: datetime) -> bool:
        """The holder and the kubelet share their node's clock, so these times can be compared.

        The status may lag, and then shows the end of an earlier run after this one has begun. Its times are
        cut to whole seconds, so only an end in a later second than `since` is sure to be this run's.
        """
        lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
        statuses = [
            each for key in lists for each in pod.get("status", {}).get(key) or () if each["name"] == name
        ]
        for status in statuses:
            for state in (status.get("state"), status.get("lastState")):
                if finished := ((state or {}).get("terminated") or {}).get("finishedAt"):
                    ended = datetime.fromisoformat(finished)
                    if ended > self.since and ended >= renewed.replace(microsecond=0):
                        return True
        return False


def _long_running_containers(spec: Json) -> list[str]:
    """A process cannot tell which container it is in, so unless it is told, any of these may be it."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    return [
        each["name"] for each in (*spec["containers"], *sidecars, *(spec.get("ephemeralContainers") or ()))
    ]
