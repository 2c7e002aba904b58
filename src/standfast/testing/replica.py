"""A standfast command as a real process, watched from outside."""

import asyncio
import inspect
import json
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, overload

import aiohttp

from standfast.process import ChildProcess
from standfast.support import clock
from standfast.support.errors import StandfastError

T = TypeVar("T")

# Inside a Pod, these would lead a replica to that Pod's cluster, namespace and name.
_OF_THE_SURROUNDING_POD = (
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "POD_NAME",
    "POD_NAMESPACE",
    "STANDFAST_POD_IP",
)


@overload
async def eventually(
    look: Callable[[], Awaitable[T | None]], what: str = ..., timeout: float = ..., pause: float = ...
) -> T: ...
@overload
async def eventually(
    look: Callable[[], T | None], what: str = ..., timeout: float = ..., pause: float = ...
) -> T: ...
async def eventually(
    look: Callable[[], object], what: str = "a condition", timeout: float = 30.0, pause: float = 0.02
) -> object:
    """The first true thing that `look` gives."""
    deadline = clock.now() + timeout
    while True:
        found = look()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        if clock.now() >= deadline:
            raise StandfastError(f"Waited {timeout:g}s in vain for {what}.")
        await asyncio.sleep(pause)


class ReplicaProcess(ChildProcess):
    def __init__(
        self,
        arguments: Sequence[str | Path],
        *,
        kubeconfig: Path,
        log_file: Path,
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = (sys.executable, "-m", "standfast"),
    ) -> None:
        self._log_file = log_file
        inherited = {name: value for name, value in os.environ.items() if name not in _OF_THE_SURROUNDING_POD}
        environment = {**inherited, "KUBECONFIG": str(kubeconfig), **(env or {})}
        super().__init__([*program, *arguments], stdout=log_file, stderr=log_file, env=environment)

    @property
    def output(self) -> str:
        return self._log_file.read_text(errors="replace")

    def logged(self, text: str) -> list[dict[str, Any]]:
        """The log lines so far whose message holds `text`."""
        *complete, _ = self.output.split("\n")
        lines = [json.loads(line) for line in complete if line.startswith('{"time"')]
        return [line for line in lines if text in line["message"]]

    async def logs(self, text: str, timeout: float = 30.0) -> dict[str, Any]:
        """Waits for a log line whose message holds `text`."""

        def look() -> list[dict[str, Any]]:
            has_ended = self.poll() is not None
            if not (found := self.logged(text)) and has_ended:
                raise StandfastError(f"A replica ended without logging {text!r}:\n{self.output[-2000:]}")
            return found

        return (await eventually(look, f"a replica to log {text!r}", timeout))[0]

    async def ends(self, timeout: float = 30.0) -> int:
        """Waits for the exit status."""
        await eventually(lambda: self.poll() is not None, "a replica to exit", timeout, 0.005)
        return self.poll() or 0

    async def fetch(self, path: str) -> tuple[int, str]:
        """The status and text of `/livez`, `/readyz` or `/metrics`."""
        url = (await self.logs("Probes and metrics are on"))["listen"] + path
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(10)) as response:
            return response.status, await response.text()

    async def becomes_ready(self, timeout: float = 30.0) -> None:
        async def is_ready() -> bool:
            return (await self.fetch("/readyz"))[0] == 200

        await eventually(is_ready, "a replica to be ready", timeout, 0.05)
