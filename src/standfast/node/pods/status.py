"""A Pod's status, from its containers'. No I/O."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from standfast.kinds.core_v1 import ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus


class Verdict(NamedTuple):
    """Why the agent itself ends a Pod, or will not start it."""

    phase: str
    reason: str
    message: str


SHUT_DOWN = Verdict("Failed", "Terminated", "Pod was terminated in response to imminent node shutdown.")
TOO_LATE = Verdict("Failed", "NodeShutdown", "Pod was rejected as the node is shutting down.")
OVERDUE = Verdict("Failed", "DeadlineExceeded", "The Pod has run for longer than its activeDeadlineSeconds.")


@dataclass
class Progress:
    start_time: datetime
    init: list[ContainerStatus]
    main: list[ContainerStatus]
    is_initialized: bool = False
    is_stopping: bool = False
    is_over: bool = False
    verdict: Verdict | None = None


def exit_code(status: ContainerStatus) -> int | None:
    return status.state.terminated.exit_code if status.state and status.state.terminated else None


def status_of(pod: Pod, progress: Progress, previous: PodStatus, now: datetime) -> PodStatus:
    """`pod` brings the addresses, and the conditions that others set for its readiness gates."""
    verdict = progress.verdict if progress.is_over else None
    before = {each.type: each for each in previous.conditions or ()}
    conditions = [
        PodCondition(type=kind, status=str(not reason), reason=reason or None, message=message or None)
        for kind, (reason, message) in _objections(pod, progress).items()
    ]
    if progress.verdict == SHUT_DOWN:
        reason, message = "TerminationByKubelet", SHUT_DOWN.message
        conditions.append(
            PodCondition(type="DisruptionTarget", status="True", reason=reason, message=message)
        )
    for condition in conditions:
        old = before.get(condition.type)
        condition.last_transition_time = (
            old.last_transition_time if old and old.status == condition.status else now
        )
    pod_ip, host_ip = pod.status.pod_ip or "", pod.status.host_ip or ""
    return PodStatus(
        phase=verdict.phase if verdict else _phase(progress),
        reason=verdict.reason if verdict else None,
        message=verdict.message if verdict else None,
        conditions=conditions,
        init_container_statuses=progress.init or None,
        container_statuses=progress.main,
        start_time=progress.start_time,
        pod_ip=pod_ip,
        pod_ips=[PodIP(ip=pod_ip)],
        host_ip=host_ip,
        host_ips=[HostIP(ip=host_ip)],
    )


def _phase(progress: Progress) -> str:
    if progress.is_over:
        return "Succeeded" if all(exit_code(each) == 0 for each in progress.main) else "Failed"
    has_run = [each.last_state or not (each.state and each.state.waiting) for each in progress.main]
    return "Running" if progress.is_initialized and all(has_run) else "Pending"


def _objections(pod: Pod, progress: Progress) -> dict[str, tuple[str, str]]:
    """For each condition, the reason and message for which it is false. Empty where it is true."""
    none = ("", "")
    sidecars = {each.name for each in pod.spec.init_containers or () if each.restart_policy == "Always"}
    serving = [*(each for each in progress.init if each.name in sidecars), *progress.main]
    if progress.is_over and not progress.verdict:
        containers = ("PodCompleted" if _phase(progress) == "Succeeded" else "PodFailed", "")
    elif progress.is_stopping:
        containers = ("ContainersNotReady", "The Pod is stopping.")
    elif unready := [each.name for each in serving if not each.ready]:
        containers = ("ContainersNotReady", f"Not ready: {', '.join(unready)}.")
    else:
        containers = none
    true = {each.type for each in pod.status.conditions or () if each.status == "True"}
    closed = [
        gate.condition_type for gate in pod.spec.readiness_gates or () if gate.condition_type not in true
    ]
    gates = ("ReadinessGatesNotReady", f"Not true: {', '.join(closed)}.") if closed else none
    return {
        "Initialized": none
        if progress.is_initialized or not progress.init
        else ("ContainersNotInitialized", ""),
        "ContainersReady": containers,
        "Ready": gates if containers == none else containers,
    }
