"""How long a candidate takes to lead once a lock is proved free, with no garbage collector.

.venv/bin/python -m benchmarks.lock_recovery [--rounds 5]
"""

import argparse
import asyncio
import contextlib
import itertools
import statistics
from collections.abc import Awaitable, Callable
from datetime import timedelta
from pathlib import Path

from benchmarks.work import Json
from standfast import Client
from standfast.kinds.core_v1 import ConfigMap, Pod
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.testing import ControlPlane
from standfast.testing.replica import ReplicaProcess, eventually


class Round:
    """One lock, in a namespace of its own, with the Pods `old` and `new`."""

    def __init__(self, plane: ControlPlane, client: Client, namespace: str, folder: Path) -> None:
        self.client = client
        self.processes = contextlib.ExitStack()
        self._plane = plane
        self._namespace = namespace
        self._logs = (folder / f"{namespace}-{number}.log" for number in itertools.count())

    async def add_pod(self, name: str) -> None:
        spec = {"containers": [{"name": "main", "image": "none"}]}
        await self.client.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        )

    async def set_old_status(self, status: Json) -> None:
        await self.client.patch(Pod, "old", {"status": status}, subresource="status")

    def start(self, pod: str, election: str) -> ReplicaProcess:
        lock = ["--name=lock", f"--election={election}", f"--lock-namespace={self._namespace}"]
        replica = ReplicaProcess(
            ["exec", *lock, "--", "sleep", "100"],
            kubeconfig=self._plane.kubeconfig,
            log_file=next(self._logs),
            env={"POD_NAME": pod},
        )
        return self.processes.enter_context(replica)


Cause = Callable[[Round], Awaitable[object]]


async def owner_is_deleted(turn: Round) -> None:
    await turn.client.delete(Pod, "old")


async def owner_is_replaced(turn: Round) -> None:
    await turn.client.delete(Pod, "old")
    await turn.add_pod("old")


async def pod_succeeds(turn: Round) -> None:
    await turn.set_old_status({"phase": "Succeeded"})


async def pod_fails(turn: Round) -> None:
    await turn.set_old_status({"phase": "Failed"})


async def owner_reference_is_lost(turn: Round) -> None:
    await turn.client.patch(ConfigMap, "lock", {"metadata": {"ownerReferences": None}})


async def container_ends(turn: Round) -> None:
    ended = clock.format_time(clock.wall_time() + timedelta(seconds=1))  # a status has whole seconds
    container = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
    state = {"terminated": {"exitCode": 137, "finishedAt": ended}}
    await turn.set_old_status({"containerStatuses": [container | {"state": state}]})


CAUSES: dict[str, list[Cause]] = {
    "for-life": [owner_is_deleted, owner_is_replaced, pod_succeeds, pod_fails, owner_reference_is_lost],
    "lease": [pod_fails, container_ends],
}


async def recovery(turn: Round, election: str, cause: Cause, *, is_waiting: bool) -> float:
    """From the cause for a candidate that is waiting. For one that comes later, from its process's start."""
    for name in ("old", "new"):
        await turn.add_pod(name)
    holder = turn.start("old", election)
    await holder.logs("Leading")
    if is_waiting:
        candidate = turn.start("new", election)
        await candidate.logs("Standing by")
    holder.kill()
    began = clock.now()
    await cause(turn)
    if not is_waiting:
        began = clock.now()
        candidate = turn.start("new", election)
    await eventually(lambda: candidate.logged("Leading"), "the candidate to lead", pause=0.002)
    return clock.now() - began


async def measure(plane: ControlPlane, folder: Path, rounds: int) -> None:
    namespaces = (f"round-{number}" for number in itertools.count())

    async def once(election: str, cause: Cause, is_waiting: bool) -> float:
        namespace = next(namespaces)
        async with Client(plane.kubeconfig, namespace=namespace) as client:
            await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
            turn = Round(plane, client, namespace, folder)
            with turn.processes:
                return await recovery(turn, election, cause, is_waiting=is_waiting)

    for is_waiting in (True, False):
        print(
            "A candidate that is waiting:" if is_waiting else "One that starts afterwards, imports included:"
        )
        for election, causes in CAUSES.items():
            for cause in causes:
                times = [await once(election, cause, is_waiting) * 1000 for _ in range(rounds)]
                what = f"{election}, {cause.__name__.replace('_', ' ')}"
                print(f"  {what}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with ControlPlane() as plane, ScratchFolder("standfast-benchmark-") as folder:
        asyncio.run(measure(plane, folder.path, options.rounds))
