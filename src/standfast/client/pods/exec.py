"""Running a command in a container."""

from __future__ import annotations

import asyncio
import functools
from typing import TYPE_CHECKING

from standfast.client.errors import Dropped, Invalid, ProtocolRefused, Unavailable
from standfast.client.pods.access import PodAccess
from standfast.client.pods.commands import Command, Ending, ExecResult
from standfast.support.clock import require_seconds
from standfast.support.waiting import running

if TYPE_CHECKING:
    from standfast.client.pods.channel import Channel

_STDIN, _STDOUT, _STDERR, _STATUS, _CLOSE = 0, 1, 2, 3, 255
_MOST_STATUS_BYTES = 1024 * 1024
_MAY_RUN_ON = "The command may have run, and may still be running."

# Only v5 can close stdin. But the API server translates it for the node, and then takes a node that hangs
# up for a success. It passes v4 on untouched.
_WITH_STDIN = "v5.channel.k8s.io"
_WITHOUT_STDIN = "v4.channel.k8s.io"


async def run_command(
    access: PodAccess, command: Command, container: str | None, check: bool, timeout: float | None
) -> ExecResult:
    where = f"Pod {access.pod.key}"
    seconds = None if timeout is None else require_seconds("timeout", timeout)
    try:
        async with asyncio.timeout(seconds):
            result = await access.in_container(container, functools.partial(_run, access, command))
    except TimeoutError:
        raise Unavailable(
            f"Cannot run {command.program} in {where}: it did not end within {seconds:g}s. {_MAY_RUN_ON}"
        ) from None
    if check and result.returncode:
        raise command.failure(result, where)
    return result


async def _run(access: PodAccess, command: Command, query: dict[str, str]) -> ExecResult:
    streams = dict.fromkeys(["stdout", "stderr", *(["stdin"] if command.stdin else [])], "true")
    request = access.request("exec", f"run {command.program} in", query | streams)
    request.secret_query, request.withhold, request.repeatable = command.query, command.withhold, False
    try:
        async with (
            access.channel(request, _WITH_STDIN if command.stdin else _WITHOUT_STDIN) as channel,
            running(_feed(channel, command.stdin)),
        ):
            ending, stdout, stderr = await _collect(channel, command.limit, request.action)
            request.settle(answered=ending.is_known)
    except Dropped as why:
        raise Unavailable(
            f"Cannot {request.action}: {why} before the exit status came. {_MAY_RUN_ON}"
        ) from None
    except ProtocolRefused as error:
        advice = " Only that can close stdin. Do without stdin=, or use Kubernetes 1.30 or later with its "
        advice += "feature gate TranslateStreamCloseWebsocketRequests on."
        raise Invalid(f"{error}{advice if command.stdin else ''}") from None
    if ending.returncode is None:
        raise ending.as_error(request.action, command)
    return ExecResult(ending.returncode, stdout, stderr)


async def _feed(channel: Channel, stdin: bytes) -> None:
    if stdin:
        await channel.send(_STDIN, stdin)
        await channel.send(_CLOSE, bytes([_STDIN]))


async def _collect(channel: Channel, limit: int, action: str) -> tuple[Ending, bytes, bytes]:
    stdout, stderr, status = bytearray(), bytearray(), b""
    while len(status) < _MOST_STATUS_BYTES and (message := await channel.receive()):
        stream, data = message
        if stream == _STDOUT:
            stdout += data
        elif stream == _STDERR:
            stderr += data
        elif stream == _STATUS and (ending := Ending.read(status := status + data)):
            return ending, bytes(stdout), bytes(stderr)
        if len(stdout) + len(stderr) > limit:
            raise Invalid(
                f"Cannot {action}: its output is over {limit:,} bytes. Have it print less, or raise limit=. "
                f"{_MAY_RUN_ON}"
            )
    raise Dropped("the connection was closed")
