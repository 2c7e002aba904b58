"""The Node object and its Lease, and whether the API server is worth waiting for."""

import logging
import os
import platform
from collections.abc import Callable
from importlib.metadata import version

from standfast.client import ApiError, Client, NotFound
from standfast.kinds import ObjectMeta, OwnerReference
from standfast.kinds.coordination_v1 import Lease, LeaseSpec
from standfast.kinds.core_v1 import Node, NodeSpec, Taint
from standfast.node.agent import Agent
from standfast.node.pods.environment import host_capacity
from standfast.support import clock
from standfast.support.errors import UsageError
from standfast.support.waiting import Notifier

log = logging.getLogger("standfast.node")

HOST_PROCESSES = "standfast.dev/host-processes"  # the label, and the taint

_SILENCE = 1.0
_RENEW_PERIOD = 10.0
_RETRY_PAUSE = 1.0
_LEASE_SECONDS = 40
_MOST_PODS = 250
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class ApiServerHealth:
    def __init__(self) -> None:
        self.problem = ""
        self._answers = 0
        self._changed = Notifier()

    def answered(self) -> None:
        self._answers += 1
        self.problem = ""
        self._changed.notify()

    def failed(self, problem: str) -> None:
        if not self.problem:
            log.warning("%s Retrying.", problem)
        self.problem = problem
        self._changed.notify()

    async def wait_for(self, is_done: Callable[[], bool], give_up: float) -> None:
        """Only while answers keep coming. After one silence, nobody waits until the next answer."""
        while not (is_done() or self.problem) and (left := give_up - clock.now()) > 0:
            if not await self._stirs(min(left, _SILENCE)) and left > _SILENCE:
                self.failed("The API server is slow to answer.")

    async def _stirs(self, timeout: float) -> bool:
        answers = self._answers
        return await self._changed.until(lambda: self.problem or self._answers != answers, timeout)


class NodeRecord:
    def __init__(self, client: Client, server: ApiServerHealth, agent: Agent, *, is_tainted: bool) -> None:
        self.shows_shutdown: bool | None = None  # `None` until it is registered
        self._client = client
        self._server = server
        self._agent = agent
        self._name = agent.node.name
        self._is_tainted = is_tainted

    async def keep(self) -> None:
        while True:
            await self.update_or_pause()
            await self._agent.changed.until(
                lambda: self.shows_shutdown != self._agent.is_shutting_down, _RENEW_PERIOD
            )

    async def update_or_pause(self) -> None:
        while True:
            try:
                await self._update()
                return
            except ApiError as error:
                self._server.failed(str(error))
            await self._agent.changed.until(lambda: False, _RETRY_PAUSE)

    async def _update(self) -> None:
        is_shutting_down = self._agent.is_shutting_down
        node = await self._registered()
        ready = next((each for each in node.status.conditions or () if each.type == "Ready"), None)
        # The node controller writes Unknown over it after an outage.
        if self.shows_shutdown is None or not ready or ready.status != str(not is_shutting_down):
            patch = {"status": self._status(is_shutting_down)}
            await self._client.patch(Node, self._name, patch, subresource="status", strategic=True)
        self.shows_shutdown = is_shutting_down
        self._server.answered()
        owner = OwnerReference(api_version="v1", kind="Node", name=self._name, uid=node.metadata.uid)
        metadata = ObjectMeta(name=self._name, namespace="kube-node-lease", owner_references=[owner])
        spec = LeaseSpec(
            holder_identity=self._name, lease_duration_seconds=_LEASE_SECONDS, renew_time=clock.wall_time()
        )
        await self._client.apply(Lease(metadata=metadata, spec=spec))

    async def _registered(self) -> Node:
        try:
            node = await self._client.get(Node, self._name)
        except NotFound:
            labels = {
                HOST_PROCESSES: "true",
                "kubernetes.io/hostname": self._name[:63].rstrip("-."),
                "kubernetes.io/os": platform.system().lower(),
                "kubernetes.io/arch": _architecture(),
            }
            taints = [Taint(key=HOST_PROCESSES, effect="NoSchedule")] if self._is_tainted else None
            node = Node(metadata=ObjectMeta(name=self._name, labels=labels), spec=NodeSpec(taints=taints))
            return await self._client.create(node)
        if HOST_PROCESSES not in node.metadata.labels:
            raise UsageError(
                f"The Node {self._name} exists, and is not a standfast node. Choose another --name."
            )
        return node

    def _status(self, is_shutting_down: bool) -> dict[str, object]:
        now, capacity = clock.format_time(clock.wall_time()), host_capacity() | {"pods": str(_MOST_PODS)}
        ready = {
            "type": "Ready",
            "status": str(not is_shutting_down),
            "reason": "KubeletNotReady" if is_shutting_down else "KubeletReady",
            "message": "node is shutting down" if is_shutting_down else "The standfast agent is running.",
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }
        info = {
            "architecture": _architecture(),
            "operatingSystem": platform.system().lower(),
            "kernelVersion": os.uname().release,
            "containerRuntimeVersion": f"standfast://{version('standfast')}",
        }
        addresses = [{"type": "InternalIP", "address": self._agent.node.address}]
        return {
            "conditions": [ready],
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": addresses,
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._agent.node.kubelet_port}},
            "nodeInfo": info,
        }


def _architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())
