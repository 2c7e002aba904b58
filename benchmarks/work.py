"""The objects that the benchmarks work on, and how a process is measured. Linux only."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from standfast import Client

Json = dict[str, Any]
T = TypeVar("T")

_CREATORS = 32


class Usage(NamedTuple):
    cpu: float  # seconds, user and system, of all threads
    peak: float  # MiB resident


def usage_of(pid: int) -> Usage:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return Usage((int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(peak) / 1024)


def memory_of(pid: int) -> float:
    """MiB resident now."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def create_all(client: Client, manifests: Iterable[Json]) -> None:
    await for_each(manifests, client.create)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    remaining = iter(items)

    async def go_on() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(go_on() for _ in range(_CREATORS)))


def pod(number: int) -> Json:
    """Two containers, as an application's Pod has them. About 4 KB once stored."""

    def container(name: str, port: int) -> Json:
        return {
            "name": name,
            "image": f"example.com/shop/{name}:1.{number % 20}",
            "args": [f"--port={port}", "--log-level=info"],
            "ports": [{"name": name, "containerPort": port}],
            "env": [{"name": f"SETTING_{index}", "value": f"value-{number}-{index}"} for index in range(3)],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": port}},
        }

    metadata = {"name": f"pod-{number}", "labels": {"app": f"shop-{number % 100}", "tier": "web"}}
    spec = {"containers": [container("app", 8080), container("proxy", 9090)]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def widget(number: int, text: str = "first") -> Json:
    metadata = {"name": f"widget-{number}"}
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"text": text}}
