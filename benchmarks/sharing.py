"""Four replicas under --share, beside one alone: their load, the waits when buckets move, and their writes.

.venv/bin/python -m benchmarks.sharing [--count N]
"""

import argparse
import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Sequence

from benchmarks.edits import timing_edits
from benchmarks.scale import PATIENCE, Bench, metric
from benchmarks.subjects.widgets import Widget
from benchmarks.work import create_all, usage_of, widget
from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.coordination_v1 import Lease
from standfast.leadership.sharing.buckets import COUNT
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing import ControlPlane
from standfast.testing.replica import ReplicaProcess, eventually

REPLICAS = 4
_PASSES = "controller_runtime_reconcile_total"
_EDITS_A_SECOND = 20
_WINDOW = 10.0


class Fleet:
    def __init__(self, bench: Bench, subject: str, namespace: str) -> None:
        self.replicas: list[ReplicaProcess] = []
        self._bench, self._subject, self._namespace = bench, subject, namespace

    def start(self, *flags: str) -> None:
        scope = [f"--namespace={self._namespace}", f"--lock-namespace={self._namespace}"]
        self.replicas.append(self._bench.start(self._subject, 0, None, *scope, *flags))

    async def end(self, number: signal.Signals = signal.SIGTERM) -> None:
        replica = self.replicas.pop()
        replica.send_signal(number)
        await replica.ends(60)

    async def close(self) -> None:
        while self.replicas:
            await self.end()

    async def each(self, name: str) -> list[float]:
        return [await metric(replica, name) for replica in self.replicas]

    async def is_idle(self) -> bool:
        return not any(
            [*await self.each("workqueue_depth"), *await self.each("controller_runtime_active_workers")]
        )

    async def divided(self) -> None:
        async def is_even() -> bool:
            served = await self.each("standfast_buckets_served")
            return sum(served) == COUNT and max(served) - min(served) <= 1

        await eventually(is_even, "the buckets to be divided", PATIENCE, 0.5)

    async def writes(self) -> float:
        """Other than to Leases, which have connections of their own."""
        texts = [(await each.fetch("/metrics"))[1] for each in self.replicas]
        found = re.findall(
            r'^rest_client_requests_total.*method="[^G].*} (\S+)', "".join(texts), re.MULTILINE
        )
        return sum(map(float, found))


async def converge(fleet: Fleet, client: Client, count: int) -> list[float]:
    """Each replica's CPU, from its start until the objects, which are made while it runs, are served."""

    async def is_done() -> bool:
        return await fleet.is_idle() and await fleet.writes() >= 2 * count

    await create_all(client, map(widget, range(count)))
    await eventually(is_done, "every object to be served", PATIENCE, 0.5)
    return [usage_of(each.pid).cpu for each in fleet.replicas]


async def moves(fleet: Fleet, client: Client, count: int) -> None:
    async def settle() -> None:
        await fleet.divided()
        await eventually(fleet.is_idle, "the first passes", PATIENCE, 0.5)

    before = await fleet.writes()
    fleet.start("--share")
    await settle()
    written = await fleet.writes() - before
    await fleet.end()
    await settle()
    in_all = await fleet.writes() - before
    print(f"Writes to objects when a replica joined: {written:.0f}. When it stopped: {in_all:.0f}")

    async with timing_edits(client, count, _EDITS_A_SECOND, "A replica joins"):
        fleet.start("--share")
        await settle()
    async with timing_edits(client, count, _EDITS_A_SECOND, "A replica stops"):
        await fleet.end()
        await settle()
    async with timing_edits(client, count, _EDITS_A_SECOND, "A replica crashes"):
        await fleet.end(signal.SIGKILL)
        await settle()


async def idle_writes(client: Client) -> None:
    versions = set[str | None]()

    async def watch() -> None:
        async for change in client.watch(Lease):
            versions.add(change.object.metadata.resource_version)

    async with running(watch()):
        await asyncio.sleep(1)
        before = len(versions)
        await asyncio.sleep(2 * _WINDOW)
    print(
        f"Idle writes of {REPLICAS} replicas in each retry period: {(len(versions) - before) / _WINDOW:.1f}"
    )


async def throughput(fleet: Fleet) -> None:
    async def rate() -> float:
        before, began = sum(await fleet.each(_PASSES)), clock.now()
        await asyncio.sleep(_WINDOW)
        return (sum(await fleet.each(_PASSES)) - before) / (clock.now() - began)

    fleet.start()
    await fleet.replicas[0].logs("Leading", PATIENCE)
    alone = await rate()
    await fleet.close()
    for _ in range(REPLICAS):
        fleet.start("--share")
    await fleet.divided()
    shared, cores = await rate(), min(len(os.sched_getaffinity(0)), REPLICAS)
    print(f"Passes of 10 ms: {alone:.0f} a second alone, and {shared:.0f} shared")
    print(f"  {shared / alone / cores:.2f} times one replica's for each of {cores} cores")


def _busiest(figures: Sequence[float]) -> str:
    return f"{max(figures) / sum(figures):.1%}"


async def measure(bench: Bench, stack: contextlib.AsyncExitStack, count: int) -> None:
    async def fleet_in(namespace: str, subject: str = "widgets.py") -> tuple[Fleet, Client]:
        client = await stack.enter_async_context(Client(bench.kubeconfig, namespace=namespace))
        await client.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        stack.push_async_callback((fleet := Fleet(bench, subject, namespace)).close)
        return fleet, client

    await install_crds(bench.client, crds_for([Widget]))
    fleet, client = await fleet_in("shared")
    for _ in range(REPLICAS):
        fleet.start("--share")
    await fleet.divided()
    cpu = await converge(fleet, client, count)
    passes, cached = await fleet.each(_PASSES), await fleet.each("standfast_objects_cached")
    print(f"The busiest replica: {_busiest(passes)} of passes, {max(cached) / (2 * count):.1%} cached")
    print(f"  {max(cpu):.1f} s of CPU, and {max(usage_of(each.pid).peak for each in fleet.replicas):.0f} MiB")
    await idle_writes(client)
    await moves(fleet, client, count)
    await fleet.close()
    await throughput((await fleet_in("shared", "busy_widgets.py"))[0])
    await stack.aclose()

    fleet, client = await fleet_in("alone")
    fleet.start()
    (alone,) = await converge(fleet, client, count)
    print(f"One replica alone: {alone:.1f} s of CPU, and {usage_of(fleet.replicas[0].pid).peak:.0f} MiB")
    print(f"  the busiest of {REPLICAS} took {max(cpu) / alone:.0%} of that")


async def main(count: int) -> None:
    with ControlPlane() as plane, ScratchFolder("standfast-benchmark-") as folder:
        async with Client(plane.kubeconfig) as client, contextlib.AsyncExitStack() as stack:
            await measure(Bench(plane, client, folder.path), stack, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    asyncio.run(main(parser.parse_args().count))
