"""Pods from a folder of manifests, with no cluster."""

import asyncio
import copy
import logging
from collections.abc import Mapping

from standfast.kinds.core_v1 import PodStatus
from standfast.node.agent import Agent
from standfast.node.folder.watcher import PodFolder
from standfast.node.host import PodSource
from standfast.node.pods.status import OVERDUE, TOO_LATE

log = logging.getLogger("standfast.node")

_SCAN_PERIOD = 0.5


class FolderSource(PodSource):
    """Status is read straight from the agent, so there is nothing to publish."""

    def __init__(self, folder: PodFolder) -> None:
        self.problem = "Reading the folder."
        self._folder = folder
        self._logged: Mapping[str, str] = {}

    @property
    def broken_manifests(self) -> int:
        return len(self._folder.problems)

    async def run(self, agent: Agent) -> None:
        while True:
            self._folder.scan()
            for name, problem in self._folder.problems.items():
                if self._logged.get(name) != problem:
                    log.error("%s", problem)
            self._logged = dict(self._folder.problems)
            self._follow(agent)
            self.problem = ""
            await asyncio.sleep(_SCAN_PERIOD)

    def _follow(self, agent: Agent) -> None:
        """A changed Pod starts once its old self has ended. During a shutdown, each waits for its turn."""
        wanted = {pod.metadata.uid for pod in self._folder.pods.values()}
        for uid, worker in [] if agent.is_shutting_down else list(agent.pods.items()):
            is_due_again = worker.verdict == TOO_LATE or (worker.was_stopped and worker.verdict != OVERDUE)
            if worker.is_over and (uid not in wanted or is_due_again):
                agent.forget(uid)
            elif uid not in wanted:
                worker.stop(worker.grace)
        present = {
            (worker.pod.metadata.namespace, worker.pod.metadata.name) for worker in agent.pods.values()
        }
        for key, pod in self._folder.pods.items():
            if key not in present:
                fresh = copy.deepcopy(pod)
                fresh.status = PodStatus()
                agent.admit(fresh)

    async def read(self, namespace: str, kind: str, name: str) -> Mapping[str, bytes] | None:
        return self._folder.sources.get((kind, namespace, name))
