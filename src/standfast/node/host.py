"""What all Pods of an agent share, and what they need from wherever they came from."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter

from standfast.client.events import Notice
from standfast.kinds.core_v1 import Container, Pod
from standfast.node.pods.admission import Identity
from standfast.node.probes.network import NetworkProber
from standfast.node.state import StateFolder
from standfast.process import Supervisor


class PodSource:
    """A folder of manifests, or a cluster. A folder has no server to talk to, and a cluster no files."""

    @property
    def broken_manifests(self) -> int:
        return 0

    async def read(self, namespace: str, kind: str, name: str) -> Mapping[str, bytes] | None:
        """The data of a Secret or ConfigMap."""
        raise NotImplementedError

    def credentials(
        self, pod: Pod, folder: Path, owner: Identity | None
    ) -> AbstractAsyncContextManager[dict[str, str]]:
        """Keeps the Pod's own token in the folder, and gives the variables that lead to it."""
        return nullcontext({})

    async def published(self, pod: Pod | None, give_up: float) -> None:
        """Waits until that Pod's status, or everything, can be seen. It never waits on a silent server."""

    def tell(self, pod: Pod, notice: Notice) -> None:
        """Posts an Event."""

    def hint_for(self, container: Container) -> str:
        """What to add to the news that the container cannot start, or has failed."""
        return ""


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.probes = Counter("prober_probe", "Probes made.", ["probe_type", "result"], registry=registry)
        self.restarts = Counter("standfast_node_restarts", "Containers started again.", registry=registry)


@dataclass(frozen=True)
class Host:
    supervisor: Supervisor
    prober: NetworkProber
    state: StateFolder
    identity: Identity
    metrics: Metrics
    source: PodSource
