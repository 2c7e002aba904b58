"""Connects a local API server to the Services of this node's Pods, so that their webhooks work.

The server asks with HTTP's CONNECT, as its egress selector does of a proxy.
"""

import asyncio
import contextlib
import ipaddress
import logging
import random
import re
from collections.abc import Iterable
from pathlib import Path

from standfast.client import Client
from standfast.kinds.core_v1 import Pod, PodStatus, Service
from standfast.node.agent import Agent
from standfast.support.waiting import first_of

log = logging.getLogger("standfast.node")

_TIMEOUT = 10.0
_CONNECT = re.compile(rb"CONNECT \[?([0-9a-f.:]+?)\]?:([0-9]{1,5}) ")

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def backends(service: Service, port: int, pods: Iterable[tuple[Pod, PodStatus]]) -> list[tuple[str, int]]:
    """Where to try, with ready Pods first. An EndpointSlice may not hold their loopback addresses."""
    spec, found = service.spec, []
    targets = [each.target_port or port for each in spec.ports or () if each.port == port]
    for pod, status in pods:
        if pod.metadata.namespace != service.metadata.namespace or status.phase != "Running":
            continue
        is_ready = any((each.type, each.status) == ("Ready", "True") for each in status.conditions or ())
        is_selected = spec.selector and spec.selector.items() <= pod.metadata.labels.items()
        if is_selected and (is_ready or spec.publish_not_ready_addresses):
            named = {
                each.name: each.container_port for one in pod.spec.containers for each in one.ports or ()
            }
            numbers = filter(None, (named.get(each) if isinstance(each, str) else each for each in targets))
            found += [(not is_ready, status.pod_ip or "", number) for number in numbers]
    return [(address, number) for _, address, number in sorted(found, key=lambda each: each[0])]


async def serve_services(path: Path, client: Client, agent: Agent) -> None:
    """Until cancelled."""

    async def addresses_of(host: str, port: int) -> list[tuple[str, int]]:
        if ipaddress.ip_address(host).is_loopback:  # the server reaches the node itself this way too
            return [(host, port)]
        services = await client.list(Service, all_namespaces=True)
        pods = [(worker.pod, worker.status) for worker in agent.pods.values()]
        random.shuffle(pods)
        ours = (each for each in services if each.spec.cluster_ip == host)
        return [address for service in ours for address in backends(service, port, pods)]

    async def connect(request: asyncio.StreamReader) -> Streams | None:
        if asked := _CONNECT.match(await request.readuntil(b"\r\n\r\n")):
            for address in await addresses_of(asked[1].decode(), int(asked[2])):
                with contextlib.suppress(OSError):
                    return await asyncio.open_connection(*address)
        return None

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.closing(writer):
                async with asyncio.timeout(_TIMEOUT):
                    far = await connect(reader)
                if far is None:
                    writer.write(b"HTTP/1.1 503 no Pod of the Service is ready and listens\r\n\r\n")
                    return
                try:
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    await first_of(_copy(reader, far[1]), _copy(far[0], writer))
                finally:  # `close` would wait for a peer that has stopped reading
                    far[1].transport.abort()
                    writer.transport.abort()
        except Exception as error:  # no connection may take the agent along
            log.debug("A connection of the API server's ended: %r", error)

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.create_task(relay(reader, writer))

    async with asyncio.TaskGroup() as tasks:
        with contextlib.closing(await asyncio.start_unix_server(on_connection, path)):
            await asyncio.Future()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    sink.transport.set_write_buffer_limits(0)  # so nothing is left unsent when the source ends
    with contextlib.suppress(OSError):
        while (chunk := await source.read(1 << 16)) and not sink.is_closing():
            sink.write(chunk)
            await sink.drain()
