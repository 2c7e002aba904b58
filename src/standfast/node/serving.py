"""The agent as a whole process."""

import asyncio
import collections
import logging
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from standfast.kinds.base.wire import plain, to_manifest
from standfast.node.agent import Agent, NodeSettings
from standfast.node.cluster.source import ClusterOrigin
from standfast.node.folder.source import FolderOrigin
from standfast.node.host import Host, Metrics
from standfast.node.pods.admission import Identity
from standfast.node.probes.network import NetworkProber
from standfast.node.shutdown.trigger import Shutdown
from standfast.node.state import StateFolder
from standfast.operator.probes import serve_probes, url_of
from standfast.process import Supervisor
from standfast.support.errors import StandfastError
from standfast.support.process import SIGNALS, STOPPING, exit_now
from standfast.support.waiting import first_of

log = logging.getLogger("standfast.node")


def serve(
    origin: FolderOrigin | ClusterOrigin,
    node: NodeSettings,
    shutdown: Shutdown,
    state: Path,
    listener: socket.socket,
) -> None:
    """Returns after a clean stop."""
    with StateFolder(state) as folder:
        try:
            uvloop.run(_serve(origin, node, shutdown, folder, listener))
        except* StandfastError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None


async def _serve(
    origin: FolderOrigin | ClusterOrigin,
    node: NodeSettings,
    shutdown: Shutdown,
    state: StateFolder,
    listener: socket.socket,
) -> None:
    def on_signal() -> None:
        if shutdown.is_terminated:
            exit_now("Exiting at once on a second signal. Every Pod is killed.")
        shutdown.terminate()

    def problems() -> list[str]:
        if agent.is_shutting_down:
            return ["The node is shutting down."]
        return [
            problem for problem in (origin.problem, "" if shutdown.is_armed else "Asking logind.") if problem
        ]

    async def pods(_: web.Request) -> web.Response:
        items = [to_manifest(life.pod) | {"status": plain(life.status)} for life in agent.pods.values()]
        body = msgspec.json.encode({"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": items})
        return web.Response(body=body, content_type="application/json")

    loop = asyncio.get_running_loop()
    SIGNALS.handle(STOPPING, lambda _: loop.call_soon_threadsafe(on_signal))
    url, registry = url_of(listener), CollectorRegistry()
    log.info("Starting the node %s. Probes and metrics are on %s.", node.name, url, extra={"listen": url})
    with Supervisor() as supervisor:
        async with NetworkProber() as prober, asyncio.TaskGroup() as tasks:
            host = Host(supervisor, prober, state, Identity.of_this_process(), Metrics(registry), origin)
            agent = Agent(host, node, tasks)
            registry.register(_PodCounts(agent))
            probes = serve_probes(listener, problems, registry, [web.get("/pods", pods)])
            await first_of(probes, origin.run(agent), shutdown.run(agent))
    log.info("Stopped.")


class _PodCounts(Collector):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def collect(self) -> Iterator[Metric]:
        counts = collections.Counter(life.status.phase for life in self._agent.pods.values())
        pods = GaugeMetricFamily("standfast_node_pods", "Pods, by phase.", labels=["phase"])
        for phase in ("Pending", "Running", "Succeeded", "Failed"):
            pods.add_metric([phase], counts[phase])
        yield pods
        yield GaugeMetricFamily(
            "standfast_node_shutting_down", "1 during a shutdown.", self._agent.is_shutting_down
        )
