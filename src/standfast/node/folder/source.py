"""Pods from a folder of manifests, with no cluster."""

import asyncio
import contextlib
import copy
import logging
from collections.abc import Mapping
from pathlib import Path

from standfast.client.events import Notice
from standfast.kinds.core_v1 import Pod, PodStatus
from standfast.node.agent import Agent
from standfast.node.folder.watcher import PodFolder
from standfast.node.pods.admission import Identity
from standfast.node.pods.status import OVERDUE, TOO_LATE

log = logging.getLogger("standfast.node")

_SCAN_PERIOD = 0.5


class FolderOrigin:
    """Status is read straight from the agent, so there is nothing to publish."""

    def __init__(self, folder: PodFolder) -> None:
        self.problem = "Reading the folder."
        self._folder = folder
        self._logged: Mapping[str, str] = {}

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
        for uid, life in [] if agent.is_shutting_down else list(agent.pods.items()):
            is_due_again = life.verdict == TOO_LATE or (life.was_stopped and life.verdict != OVERDUE)
            if life.is_over and (uid not in wanted or is_due_again):
                agent.forget(uid)
            elif uid not in wanted:
                life.stop(life.grace)
        present = {(life.pod.metadata.namespace, life.pod.metadata.name) for life in agent.pods.values()}
        for key, pod in self._folder.pods.items():
            if key not in present:
                fresh = copy.deepcopy(pod)
                fresh.status = PodStatus()
                agent.admit(fresh)

    async def read(self, namespace: str, kind: str, name: str) -> Mapping[str, bytes] | None:
        return self._folder.sources.get((kind, namespace, name))

    def credentials(
        self, pod: Pod, folder: Path, owner: Identity | None
    ) -> contextlib.nullcontext[dict[str, str]]:
        return contextlib.nullcontext({})

    async def published(self, pod: Pod | None, give_up: float) -> None:
        pass

    def tell(self, pod: Pod, notice: Notice) -> None:
        pass
