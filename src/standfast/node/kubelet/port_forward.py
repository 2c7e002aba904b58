"""Connects a WebSocket to ports of a Pod. Each port has a channel for data, and then one for an error."""

import asyncio
import contextlib
import re

from aiohttp import web

from standfast.node.kubelet.channels import CHUNK, V4, Channels
from standfast.node.kubelet.listeners import own_addresses
from standfast.node.pods.pod import PodWorker
from standfast.operator.ports.app import AppPort
from standfast.support.waiting import first_of

_MOST_PORTS = 128  # a channel's number is one byte
_CONNECT_TIMEOUT = 5.0
_NO_SPDY = (
    f"A standfast node forwards ports by WebSocket ({V4}) only, and kubectl port-forward needs SPDY. "
    "The Pod is a process of the node's host, so connect to its address from there."
)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def serve_port_forward(request: web.Request, port: AppPort, worker: PodWorker) -> web.StreamResponse:
    channels = Channels(request, (V4,), _NO_SPDY)
    words = ",".join(request.query.getall("port", [])).split(",")
    numbers = [int(word) if re.fullmatch("[0-9]{1,5}", word) else 0 for word in words]
    if len(numbers) > _MOST_PORTS or not all(0 < number < 65536 for number in numbers):
        raise web.HTTPBadRequest(text=f"Give 1 to {_MOST_PORTS} ports, each from 1 to 65535.")
    connections: dict[int, _Connection] = {}

    async def feed() -> None:
        async for channel, data in channels.received():
            if channel in connections:
                with contextlib.suppress(OSError, RuntimeError):  # uvloop's word for one that is closed
                    connections[channel][1].write(data)
                    await connections[channel][1].drain()

    async def copy(channel: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            try:
                while data := await reader.read(CHUNK):
                    await channels.send(channel, data)
            except OSError as error:
                await fail(channel, error)

    async def fail(channel: int, error: OSError) -> None:
        said = f"Cannot forward port {numbers[channel // 2]} of the Pod {worker.pod.metadata.name}: {error}."
        await channels.send(channel + 1, said.encode())

    async def relay() -> None:
        async with asyncio.TaskGroup() as tasks:
            for channel, (reader, _) in connections.items():
                tasks.create_task(copy(channel, reader))

    async def work() -> None:
        with contextlib.ExitStack() as stack:
            for channel in range(2 * len(numbers)):
                await channels.send(channel, numbers[channel // 2].to_bytes(2, "little"))
            for index, number in enumerate(numbers):
                try:
                    connections[2 * index] = _, writer = await _connect(worker, number)
                    stack.callback(writer.close)
                except OSError as error:
                    await fail(2 * index, error)
            await first_of(feed(), relay())

    return await channels.serve(port, work)


async def _connect(worker: PodWorker, number: int) -> _Connection:
    sessions = {pid for each in worker.containers if each.actions for pid in each.actions.sessions}
    for address in await asyncio.to_thread(own_addresses, number, worker.pod.status.pod_ip or "", sessions):
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                return await asyncio.open_connection(address, number)
    raise ConnectionRefusedError("connection refused, as none of its processes accepts there on loopback")
