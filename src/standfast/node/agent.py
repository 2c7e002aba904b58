"""All Pods of a node, and their shutdown."""

import asyncio
import copy
import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from standfast.kinds.core_v1 import HostIP, Pod, PodIP
from standfast.node.host import Host
from standfast.node.pods.admission import refusals, unenforced
from standfast.node.pods.images import stand_in
from standfast.node.pods.pod import PodWorker
from standfast.node.pods.status import SHUT_DOWN, TOO_LATE, Verdict
from standfast.node.shutdown.plan import ShutdownPlan
from standfast.support import clock
from standfast.support.waiting import Notifier

log = logging.getLogger("standfast.node")

_TIME_FOR_LAST_STATUSES = 2.0


@dataclass(frozen=True)
class NodeSettings:
    name: str
    address: str
    has_pod_addresses: bool = False
    kubelet_port: int = 0  # none
    images: Mapping[str, Path] = field(default_factory=dict)

    def address_of(self, pod: Pod) -> str:
        if pod.spec.host_network or not self.has_pod_addresses:
            return self.address
        first, second, third = hashlib.blake2b(pod.metadata.uid.encode(), digest_size=3).digest()
        return f"127.{1 + first % 254}.{second}.{1 + third % 254}"


class Agent:
    def __init__(self, host: Host, node: NodeSettings, tasks: asyncio.TaskGroup) -> None:
        self.pods: dict[str, PodWorker] = {}  # by UID
        self.node = node
        self.is_shutting_down = False
        self.changed = Notifier()
        self._host = host
        self._tasks = tasks

    def admit(self, pod: Pod) -> PodWorker:
        """Takes `pod` over, and fills in its node and addresses."""
        pod.spec.node_name, status = self.node.name, pod.status
        status.host_ip, status.pod_ip = self.node.address, self.node.address_of(pod)
        status.host_ips, status.pod_ips = [HostIP(ip=status.host_ip)], [PodIP(ip=status.pod_ip)]
        for name in stand_in(pod, self.node.images, self._host.identity):
            log.info("Pod %s: %s runs as the agent's user, as --image asks.", pod.metadata.name, name)
        worker = self.pods[pod.metadata.uid] = PodWorker(self._host, pod)
        if self.is_shutting_down:
            worker.refuse(TOO_LATE)
        elif reasons := refusals(pod, self._host.identity):
            # Pending, since a ReplicaSet would replace a Failed one without pause, for ever.
            worker.refuse(Verdict("Pending", "Unsupported", " ".join(reasons) + self._hint_for(pod, reasons)))
        else:
            if ignored := unenforced(pod):
                log.warning("Pod %s: not enforced here: %s.", pod.metadata.name, ", ".join(ignored))
            worker.refresh()
            self._tasks.create_task(worker.live())
        return worker

    def _hint_for(self, pod: Pod, reasons: list[str]) -> str:
        """Only if --image would help."""
        trial, everything = copy.deepcopy(pod), {each.image or "": Path() for each in pod.spec.containers}
        stand_in(trial, everything, self._host.identity)
        if len(refusals(trial, self._host.identity)) == len(reasons):
            return ""
        return next(filter(None, map(self._host.source.hint_for, pod.spec.containers)), "")

    def forget(self, uid: str) -> None:
        del self.pods[uid]
        self._host.state.prune_logs([worker.pod for worker in self.pods.values()])

    def set_shutting_down(self, is_shutting_down: bool) -> None:
        self.is_shutting_down = is_shutting_down
        for worker in self.pods.values():
            worker.spare(is_shutting_down)
        self.changed.notify()

    async def stop_pods(self, plan: ShutdownPlan) -> None:
        for index, deadline in enumerate(plan.deadlines(clock.now())):
            group = [
                worker
                for worker in self.pods.values()
                if plan.group_of(worker.pod.spec.priority or 0) == index
            ]
            if group := [worker for worker in group if not worker.is_over]:
                priority, left = plan.groups[index].priority, max(0.0, deadline - clock.now())
                log.info(
                    "Stopping %d Pod(s) in the group of priority %d, within %.1fs.",
                    len(group),
                    priority,
                    left,
                )
            for worker in group:
                worker.stop(worker.grace, deadline, SHUT_DOWN)
            for worker in group:
                await worker.ended()
        await self._host.source.published(None, clock.now() + _TIME_FOR_LAST_STATUSES)
