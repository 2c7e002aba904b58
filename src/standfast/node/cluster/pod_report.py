"""Keeps one Pod's object in step with its life, and removes it when both are over."""

import asyncio
import logging

from standfast.client import ApiError, Client, Conflict, Invalid, NotFound
from standfast.kinds.base.wire import plain
from standfast.kinds.core_v1 import Pod, PodStatus
from standfast.node.cluster.node_record import ApiServerHealth
from standfast.node.pods.pod import PodWorker
from standfast.support.backoff import backoff, jittered

log = logging.getLogger("standfast.node")


class PodStatusWriter:
    def __init__(self, client: Client, server: ApiServerHealth, worker: PodWorker) -> None:
        self.worker = worker
        self._client = client
        self._server = server
        self._sent: PodStatus | None = None
        self._is_deleting = False
        self._is_gone = False
        self._was_seen_to_go = False

    @property
    def is_current(self) -> bool:
        return self._is_gone or (
            self._sent == self.worker.status and not (self._is_deleting and self.worker.is_over)
        )

    def saw(self, stored: Pod) -> None:
        self._is_deleting = stored.metadata.deletion_timestamp is not None
        if self._sent and _readiness(stored.status) != _readiness(self._sent):
            self._sent = None  # the node controller marks every Pod of a NotReady node
        self.worker.pod.status.conditions = stored.status.conditions  # for readiness gates
        self.worker.pod.metadata.labels = stored.metadata.labels
        self.worker.pod.spec.active_deadline_seconds = stored.spec.active_deadline_seconds
        self.worker.refresh()

    def saw_gone(self) -> None:
        self._is_gone = self._was_seen_to_go = True
        self.worker.changed.notify()

    async def keep(self) -> None:
        """Returns once the object is gone and the Pod has ended."""
        failures = 0
        while not self._is_gone:
            await self.worker.changed.until(lambda: self._is_gone or not self.is_current)
            try:
                await self._catch_up()
            except ApiError as error:
                self._server.failed(str(error))
                failures += 1
                await asyncio.sleep(jittered(backoff(failures, first=0.2, limit=5.0)))
            else:
                self._server.answered()
                failures = 0
        # Until the watch has caught up, an old event could be taken for a new Pod.
        await self.worker.changed.until(lambda: self.worker.is_over and self._was_seen_to_go)

    async def _catch_up(self) -> None:
        status, pod = self.worker.status, self.worker.pod
        try:
            if self._sent != status and not self._is_gone:
                await self._write(status)
            elif not self._is_gone:
                await self._client.delete(pod, grace_period=0)
                self._is_gone = True
        except (NotFound, Conflict):
            self._is_gone = True  # the watch brings that too, and stops the Pod
        except Invalid as error:  # sending it again cannot help
            log.warning("%s", error)
            self._sent, self._is_gone = status, self._sent == status

    async def _write(self, status: PodStatus) -> None:
        meta = self.worker.pod.metadata
        body = {"reason": None, "message": None} | plain(status)
        body["conditions"] = [{"reason": None, "message": None} | each for each in body["conditions"]]
        for addresses in ("podIPs", "hostIPs"):  # merged with those of an earlier agent, they are refused
            body[addresses].append({"$patch": "replace"})
        patch = {"metadata": {"uid": meta.uid}, "status": body}
        await self._client.patch(
            Pod, meta.name, patch, namespace=meta.namespace, subresource="status", strategic=True
        )
        self._sent = status


def _readiness(status: PodStatus) -> list[str]:
    return [each.status for each in status.conditions or () if each.type == "Ready"]
