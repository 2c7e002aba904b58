"""Runs a command as one of a container's processes, with its streams on a WebSocket."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from io import FileIO

import msgspec
from aiohttp import web

from standfast.node.kubelet.channels import CHUNK, V4, V5, Channels
from standfast.node.pods.container import ContainerWorker
from standfast.operator.ports.app import AppPort
from standfast.process import ProcessGroup
from standfast.support.errors import UsageError
from standfast.support.redaction import as_message
from standfast.support.waiting import cancelled_by, first_of

_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = 0, 1, 2, 3, 255
_PARAMETERS = {_STDIN: "input", _STDOUT: "output", _STDERR: "error"}
_LARGEST_PIPE = 1 << 20

_NO_SPDY = (
    f"A standfast node serves exec by WebSocket ({V5} or {V4}), not by SPDY. Use kubectl 1.30 or later, "
    "and give the API server --feature-gates=TranslateStreamCloseWebsocketRequests=false."
)
_NO_TERMINAL = "A standfast node gives a command no terminal. Leave out -t."


async def serve_exec(request: web.Request, port: AppPort, container: ContainerWorker) -> web.StreamResponse:
    command = request.query.getall("command", [])
    wanted = [channel for channel, name in _PARAMETERS.items() if request.query.get(name) == "1"]
    if not container.actions:
        raise web.HTTPBadRequest(text=_not_running(container))
    if not command:
        raise web.HTTPBadRequest(text="Give a command to run.")
    channels = Channels(request, (V5, V4), _NO_SPDY)

    async def work() -> None:
        # As the kubelet does, to say that the streams are open.
        await channels.send(next((each for each in wanted if each != _STDIN), _STATUS), b"")
        with contextlib.ExitStack() as stack:
            try:
                # Not before the upgrade: kubectl would try SPDY next, and show that refusal instead.
                if request.query.get("tty") == "1":
                    raise UsageError(_NO_TERMINAL)
                group, pipes = _start(container, command, wanted, stack)
            except (UsageError, OSError) as error:
                outcome = _failure("BadRequest", as_message(error, 1024)) | {"code": 400}
            else:
                await first_of(_feed(channels, pipes.get(_STDIN)), _relay(channels, group, pipes))
                if group.status is None:
                    return
                outcome = _outcome(group.status)
        await channels.send(_STATUS, msgspec.json.encode({"metadata": {}} | outcome))

    return await channels.serve(port, work)


def _not_running(container: ContainerWorker) -> str:
    return f"The container {container.spec.name} is not running."


def _start(
    container: ContainerWorker, command: list[str], wanted: list[int], stack: contextlib.ExitStack
) -> tuple[ProcessGroup, dict[int, FileIO]]:
    """Gives our ends of its pipes. If it still runs when `stack` closes, it is killed."""
    if not container.actions:
        raise UsageError(_not_running(container))
    ours, theirs = {}, {}
    with contextlib.ExitStack() as handed_over:
        for channel in wanted:
            reader, writer = map(FileIO, os.pipe(), "rw")
            our_end, their_end = (writer, reader) if channel == _STDIN else (reader, writer)
            ours[channel] = stack.enter_context(our_end)
            theirs[channel] = handed_over.enter_context(their_end).fileno()
            os.set_blocking(our_end.fileno(), False)
        group = stack.enter_context(
            container.actions.executing(command, theirs.get(_STDIN), theirs.get(_STDOUT), theirs.get(_STDERR))
        )
    return group, ours


async def _feed(channels: Channels, stdin: FileIO | None) -> None:
    """Returns when the client has gone."""
    loop = asyncio.get_running_loop()
    async for channel, data in channels.received():
        if stdin is None or stdin.closed:
            continue
        if (channel, data) == (_CLOSE, bytes([_STDIN])):
            stdin.close()
        elif channel == _STDIN:
            left = memoryview(data)
            with contextlib.suppress(BrokenPipeError):  # the command wants no more
                while left := left[stdin.write(left) or 0 :]:
                    await _ready(stdin, loop.add_writer, loop.remove_writer)


async def _relay(channels: Channels, group: ProcessGroup, pipes: dict[int, FileIO]) -> None:
    """Until the command ends. What it left in the background may hold the pipes open for ever."""
    loop = asyncio.get_running_loop()

    async def copy(channel: int, pipe: FileIO) -> None:
        with contextlib.suppress(ConnectionError):  # `_feed` or the heartbeat sees that too
            while group.status is None:
                async with cancelled_by(group.exited()):
                    await _ready(pipe, loop.add_reader, loop.remove_reader)
                if (data := pipe.read(CHUNK)) == b"":
                    return
                if data:
                    await channels.send(channel, data)
            if data := pipe.read(_LARGEST_PIPE):
                await channels.send(channel, data)

    async with asyncio.TaskGroup() as tasks:
        for channel in pipes.keys() - {_STDIN}:
            tasks.create_task(copy(channel, pipes[channel]))
        await group.exited()


async def _ready(pipe: FileIO, add: Callable[..., object], remove: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    add(pipe.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        remove(pipe.fileno())


def _outcome(status: int) -> dict[str, object]:
    if status == 0:
        return {"status": "Success"}
    code = status if status > 0 else 128 - status
    failure = _failure("NonZeroExitCode", f"command terminated with non-zero exit code: {code}")
    return failure | {"details": {"causes": [{"reason": "ExitCode", "message": str(code)}]}}


def _failure(reason: str, message: str) -> dict[str, object]:
    return {"status": "Failure", "reason": reason, "message": message}
