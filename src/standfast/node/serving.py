"""The agent as a whole process."""

import asyncio
import collections
import logging
import socket
from collections.abc import Callable, Iterator

import msgspec
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from standfast.kinds.base.wire import plain, to_manifest
from standfast.node.agent import Agent, NodeSettings
from standfast.node.cluster.source import ClusterSource
from standfast.node.folder.source import FolderSource
from standfast.node.host import Host, Metrics, PodSource
from standfast.node.kubelet.server import KubeletSettings, serve_kubelet
from standfast.node.pods.admission import Identity
from standfast.node.probes.network import NetworkProber
from standfast.node.shutdown.trigger import Shutdown
from standfast.node.state import StateFolder
from standfast.operator.ports.pages import Page
from standfast.operator.probes import serve_probes, url_of
from standfast.process import Supervisor
from standfast.support.errors import StandfastError
from standfast.support.process import SIGNALS, STOPPING, exit_now
from standfast.support.waiting import first_of

log = logging.getLogger("standfast.node")


async def serve(
    source: FolderSource | ClusterSource,
    node: NodeSettings,
    shutdown: Shutdown,
    state: StateFolder,
    listener: socket.socket,
    kubelet: KubeletSettings | None,
) -> None:
    """Returns after a clean stop."""

    def on_signal() -> None:
        if shutdown.is_terminated:
            exit_now("Exiting at once on a second signal. Every Pod is killed.")
        shutdown.terminate()

    def problems() -> list[str]:
        if agent.is_shutting_down:
            return ["The node is shutting down."]
        return list(filter(None, (source.problem, "" if shutdown.is_armed else "Asking logind.")))

    def pods(_: object) -> Page:
        items = [to_manifest(worker.pod) | {"status": plain(worker.status)} for worker in agent.pods.values()]
        body = msgspec.json.encode({"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": items})
        return Page(body, "application/json")

    loop = asyncio.get_running_loop()
    SIGNALS.handle(STOPPING, lambda _: loop.call_soon_threadsafe(on_signal))
    url, registry = url_of(listener), CollectorRegistry()
    log.info("Starting the node %s. Probes and metrics are on %s.", node.name, url, extra={"listen": url})
    if kubelet:
        log.info("The API server can ask for logs, exec and ports on %s.", url_of(kubelet.listener, "https"))
    try:
        with Supervisor() as supervisor:
            async with NetworkProber() as prober, asyncio.TaskGroup() as tasks:
                host = Host(supervisor, prober, state, Identity.of_this_process(), Metrics(registry), source)
                agent = Agent(host, node, tasks)
                registry.register(_NodeMetrics(agent, source, problems))
                probes = serve_probes(listener, problems, registry, {"/pods": pods})
                routes = [serve_kubelet(kubelet, agent)] if kubelet else []
                await first_of(probes, *routes, source.run(agent), shutdown.run(agent))
    except* StandfastError as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None
    log.info("Stopped.")


class _NodeMetrics(Collector):
    def __init__(self, agent: Agent, source: PodSource, problems: Callable[[], list[str]]) -> None:
        self._agent = agent
        self._source = source
        self._problems = problems

    def collect(self) -> Iterator[Metric]:
        counts = collections.Counter(worker.status.phase for worker in self._agent.pods.values())
        pods = GaugeMetricFamily("standfast_node_pods", "Pods, by phase.", labels=["phase"])
        for phase in ("Pending", "Running", "Succeeded", "Failed"):
            pods.add_metric([phase], counts[phase])
        yield pods
        ready = GaugeMetricFamily(
            "standfast_node_pod_ready", "1 for a Ready Pod.", labels=["namespace", "pod"]
        )
        # Of two namesakes, the newer one counts.
        by_name = {
            (each.pod.metadata.namespace, each.pod.metadata.name): each for each in self._agent.pods.values()
        }
        for labels, worker in by_name.items():
            conditions = worker.status.conditions or ()
            ready.add_metric(
                labels, any((each.type, each.status) == ("Ready", "True") for each in conditions)
            )
        yield ready
        yield GaugeMetricFamily("standfast_node_ready", "1 while /readyz passes.", not self._problems())
        yield GaugeMetricFamily(
            "standfast_node_broken_manifests", "Files that cannot be used.", self._source.broken_manifests
        )
        yield GaugeMetricFamily(
            "standfast_node_shutting_down", "1 during a shutdown.", self._agent.is_shutting_down
        )
