"""Pods that a cluster has bound to this node."""

import asyncio
import contextlib
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from standfast.client import ApiError, Change, NotFound
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.config.loading import ClusterConfig
from standfast.client.events import EventRecorder, Notice
from standfast.client.http.transport import Transport
from standfast.client.typed import BorrowedClient
from standfast.kinds import kind_of
from standfast.kinds.core_v1 import ConfigMap, Container, Pod, Secret
from standfast.node.agent import Agent
from standfast.node.cluster.node_record import ApiServerHealth, NodeRecord
from standfast.node.cluster.pod_report import PodStatusWriter
from standfast.node.cluster.pod_tokens import pod_credentials
from standfast.node.cluster.services import serve_services
from standfast.node.host import PodSource
from standfast.node.pods.admission import Identity
from standfast.node.pods.environment import data_of
from standfast.node.pods.images import image_hint

_GRACE_ONCE_GONE = 2.0  # the kubelet's least, for a Pod that was force-deleted
_RETRY_PAUSE = 2.0
_MOST_WAITING_EVENTS = 256


class ClusterSource(PodSource):
    def __init__(self, config: ClusterConfig, *, is_tainted: bool, egress_socket: Path | None = None) -> None:
        transport = Transport(config, "standfast-node")
        # Each caller retries for itself, and a shutdown must learn of a failure at once.
        self._api = Api.over(transport, field_manager="standfast-node", timeout=10.0, attempts=1)
        self._client = BorrowedClient(self._api, "default")
        self._is_tainted = is_tainted
        self._egress_socket = egress_socket
        self._server = ApiServerHealth()
        self._reports: dict[str, PodStatusWriter] = {}
        self._notices: asyncio.Queue[tuple[Pod, Notice]] = asyncio.Queue(_MOST_WAITING_EVENTS)
        self._node: tuple[Agent, NodeRecord] | None = None

    @property
    def problem(self) -> str:
        return self._server.problem or ("" if self._node else "Registering the Node.")

    async def run(self, agent: Agent) -> None:
        record = NodeRecord(self._client, self._server, agent, is_tainted=self._is_tainted)
        try:
            await record.update_or_pause()  # first, so that no Pod of someone else's Node is ever run
            self._node = agent, record
            async with asyncio.TaskGroup() as tasks:
                if self._egress_socket:
                    tasks.create_task(serve_services(self._egress_socket, self._client, agent))
                tasks.create_task(record.keep())
                tasks.create_task(self._post_events(agent.node.name))
                await self._follow_pods(agent, tasks)
        finally:
            await self._api.transport.close()

    async def read(self, namespace: str, kind: str, name: str) -> Mapping[str, bytes] | None:
        try:
            if kind == "Secret":
                return data_of(await self._client.get(Secret, name, namespace=namespace))
            return data_of(await self._client.get(ConfigMap, name, namespace=namespace))
        except NotFound:
            return None

    def credentials(
        self, pod: Pod, folder: Path, owner: Identity | None
    ) -> AbstractAsyncContextManager[dict[str, str]]:
        return pod_credentials(self._api, pod, folder, owner)

    async def published(self, pod: Pod | None, give_up: float) -> None:
        def is_done() -> bool:
            if pod:
                return pod.metadata.uid not in self._reports or self._reports[pod.metadata.uid].is_current
            shows_node = not self._node or self._node[1].shows_shutdown == self._node[0].is_shutting_down
            return shows_node and all(report.is_current for report in self._reports.values())

        await self._server.wait_for(is_done, give_up)

    def hint_for(self, container: Container) -> str:
        return image_hint(container)

    def tell(self, pod: Pod, notice: Notice) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._notices.put_nowait((pod, notice))

    async def _post_events(self, node: str) -> None:
        recorder = EventRecorder(self._api, "standfast.dev/node", node)
        while True:
            pod, notice = await self._notices.get()
            await recorder.post(
                kind_of(Pod), Key(pod.metadata.namespace, pod.metadata.name), pod.metadata.uid, notice
            )

    async def _follow_pods(self, agent: Agent, tasks: asyncio.TaskGroup) -> None:
        bound = f"spec.nodeName={agent.node.name}"
        while True:
            try:
                if self._reports:  # a new watch does not tell what went while there was none
                    present = {
                        pod.metadata.uid
                        for pod in await self._client.list(Pod, all_namespaces=True, fields=bound)
                    }
                    for uid in self._reports.keys() - present:
                        await self._take(Change("DELETED", self._reports[uid].worker.pod), agent, tasks)
                async with contextlib.aclosing(
                    self._client.watch(Pod, all_namespaces=True, fields=bound)
                ) as changes:
                    async for change in changes:
                        await self._take(change, agent, tasks)
            except ApiError as error:
                self._server.failed(str(error))
                await asyncio.sleep(_RETRY_PAUSE)

    async def _take(self, change: Change[Pod], agent: Agent, tasks: asyncio.TaskGroup) -> None:
        pod, meta = change.object, change.object.metadata
        report = self._reports.get(meta.uid)
        if change.type == "DELETED":
            if report:
                report.worker.stop(_GRACE_ONCE_GONE)
                report.saw_gone()
            return
        if report is None:
            if pod.status.phase in ("Succeeded", "Failed"):
                if meta.deletion_grace_period_seconds:  # nothing of it runs here
                    await self._client.delete(pod, grace_period=0)
                return
            report = self._reports[meta.uid] = PodStatusWriter(self._client, self._server, agent.admit(pod))
            tasks.create_task(self._report_on(report, agent))
        if meta.deletion_timestamp:  # one that is new here starts nothing, but gets a last status
            report.worker.stop(meta.deletion_grace_period_seconds or _GRACE_ONCE_GONE)
        report.saw(pod)

    async def _report_on(self, report: PodStatusWriter, agent: Agent) -> None:
        await report.keep()
        uid = report.worker.pod.metadata.uid
        del self._reports[uid]
        agent.forget(uid)
