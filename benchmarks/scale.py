"""standfast alone, at scale: growth, a relist, a backlog, idling, timers, a plan, churn and blobs.

.venv/bin/python -m benchmarks.scale [growth] [backlog] [timers] [plan] [churn] [blobs]
"""

import argparse
import asyncio
import base64
import contextlib
import itertools
import random
import re
import statistics
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

from benchmarks.edits import steadily, timing_edits
from benchmarks.subjects import timed_widgets
from benchmarks.subjects.widgets import Widget
from benchmarks.unlike_pods import create_unlike_pods, name_of
from benchmarks.work import Usage, create_all, memory_of, pod, usage_of, widget
from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.core_v1 import ConfigMap, Pod
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.testing import ControlPlane, FaultProxy
from standfast.testing.replica import ReplicaProcess, eventually

SUBJECTS = Path(__file__).with_name("subjects")
PATIENCE = 900
IDLE_SECONDS = 60
POD_CHANGES, WIDGET_EDITS = 180, 20  # in each second of churn
BLOBS, BLOB_BYTES = 200, 1_000_000


class Bench:
    def __init__(self, plane: ControlPlane, client: Client, folder: Path) -> None:
        self.client = client
        self.kubeconfig = plane.kubeconfig
        self._plane = plane
        self._folder = folder
        self._runs = itertools.count()

    def proxy(self) -> FaultProxy:
        return FaultProxy(self._plane, self._folder)

    def start(
        self, subject: str, count: int, proxy: FaultProxy | None = None, *flags: str, **env: str
    ) -> ReplicaProcess:
        log, kubeconfig = self._folder / f"{next(self._runs)}.log", (proxy or self._plane).kubeconfig
        command = ["run", str(SUBJECTS / subject), *flags]
        return ReplicaProcess(command, kubeconfig=kubeconfig, log_file=log, env={"COUNT": str(count), **env})


async def metric(replica: ReplicaProcess, name: str) -> float:
    return sum(
        map(float, re.findall(rf"^{name}{{.*}} (\S+)", (await replica.fetch("/metrics"))[1], re.MULTILINE))
    )


async def has_passed(replica: ReplicaProcess, count: int) -> None:
    async def look() -> bool:
        is_busy = await metric(replica, "workqueue_depth") or await metric(
            replica, "controller_runtime_active_workers"
        )
        return not is_busy and await metric(replica, "controller_runtime_reconcile_total") >= count

    await eventually(look, "every first pass", PATIENCE, 0.5)


async def growth(bench: Bench, small: int) -> None:
    usages = [await _read_pods(bench, *counts) for counts in ((0, small), (small, 10 * small))]
    cpu, memory = (large / small for small, large in zip(*usages, strict=True))
    print(f"Ten times the Pods: {cpu:.1f} times the CPU, {memory:.1f} times the memory")


async def _read_pods(bench: Bench, existing: int, count: int) -> Usage:
    await create_all(bench.client, map(pod, range(existing, count)))
    async with (
        bench.proxy() as proxy,
        contextlib.AsyncExitStack() as stack,
    ):  # to see renewals, and send a 410
        replica = stack.enter_context(bench.start("read_pods.py", count, proxy))
        await eventually(lambda: "ALL SEEN" in replica.output, "every Pod to be read", PATIENCE)
        usage, relisted_at = usage_of(replica.pid), clock.now()
        proxy.expire_watches()

        def has_relisted() -> bool:
            later = [each for each in proxy.exchanges if each.resource == "pods" and each.at > relisted_at]
            return any(each.verb == "watch" and each.status == 200 for each in later)

        await eventually(has_relisted, "the relist", PATIENCE, 0.2)
        await asyncio.sleep(2.5)  # for one more renewal
        renewals = [each for each in proxy.exchanges if each.resource == "leases" and each.is_write]
        gap = max(later.at - earlier.at for earlier, later in itertools.pairwise(renewals))
        failed = sum(not 200 <= each.status < 300 for each in renewals[:-1])
        print(f"{count} Pods: {usage.cpu:.2f} s and {usage.peak:.0f} MiB")
        print(f"  after a relist: {usage_of(replica.pid).peak:.0f} MiB at the peak")
        print(f"  Lease renewals: {failed} failed, and the longest gap was {gap:.1f} s")
    return usage


async def backlog(bench: Bench, count: int) -> None:
    await install_crds(bench.client, crds_for([Widget]))
    await create_all(bench.client, map(widget, range(count)))
    with bench.start("widgets.py", count) as replica:
        await replica.logs("Leading", PATIENCE)
        waiting = await metric(replica, "workqueue_depth")
        times = [
            await _edit(bench.client, number) for number in range(20)
        ]  # the oldest, so last in the backlog
        print(
            f"Edits while {waiting:.0f} to {await metric(replica, 'workqueue_depth'):.0f} first passes wait: "
            f"median {statistics.median(times) * 1000:.0f} ms, worst {max(times) * 1000:.0f} ms"
        )
        await has_passed(replica, count)
    with bench.start("widgets.py", count) as replica:
        await has_passed(replica, count)
        await asyncio.sleep(IDLE_SECONDS / 2)  # no resync comes before that
        cpu, passes = usage_of(replica.pid).cpu, [await metric(replica, "controller_runtime_reconcile_total")]
        for _ in range(IDLE_SECONDS // 5):
            await asyncio.sleep(5)
            passes.append(await metric(replica, "controller_runtime_reconcile_total"))
        share = (usage_of(replica.pid).cpu - cpu) / IDLE_SECONDS
        requests = (await replica.fetch("/metrics"))[1]
        writes = sum(
            map(
                float,
                re.findall(r'^rest_client_requests_total.*method="[^G].*} (\S+)', requests, re.MULTILINE),
            )
        )
        busiest = max(later - earlier for earlier, later in itertools.pairwise(passes))
        print(
            f"{count} settled objects, for {IDLE_SECONDS} s: {share:.1%} of a core, and {writes:.0f} writes"
        )
        print(f"  {passes[-1] - passes[0]:.0f} passes, at most {busiest:.0f} in 5 s")


async def timers(bench: Bench, count: int) -> None:
    """Two replicas idle side by side, so that both meet the same noise. One has a timer for each object."""

    def start(timer: str) -> ReplicaProcess:
        return bench.start("timed_widgets.py", count, None, "--election=none", TIMER=timer)

    await install_crds(bench.client, crds_for([timed_widgets.Widget]))
    await create_all(bench.client, map(widget, range(count)))
    with start("0") as replica:
        await has_passed(replica, count)
    with start("0") as plain, start("1") as timed:
        for replica in (plain, timed):
            await has_passed(replica, count)
        await asyncio.sleep(IDLE_SECONDS / 2)
        before = [usage_of(each.pid) for each in (plain, timed)]
        await asyncio.sleep(2 * IDLE_SECONDS)
        for title, replica, earlier in zip(("no timer", "a timer each"), (plain, timed), before, strict=True):
            cpu, peak = usage_of(replica.pid)
            share = (cpu - earlier.cpu) / (2 * IDLE_SECONDS)
            print(f"{count} settled objects with {title}: {share:.2%} of a core, and {peak:.1f} MiB")


async def plan(bench: Bench, count: int) -> None:
    """Each object needs a child and a status, so each pass costs two dry runs and the reads before them."""
    count //= 10
    await install_crds(bench.client, crds_for([Widget]))
    await create_all(bench.client, map(widget, range(count)))
    command = ["plan", str(SUBJECTS / "widgets.py"), "--assume-safe", f"--kubeconfig={bench.kubeconfig}"]
    began, peak = clock.now(), 0.0
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "standfast", *command, stdout=PIPE)
    output = asyncio.create_task(process.communicate())
    while not (await asyncio.wait([output], timeout=0.02))[0]:
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            peak = usage_of(process.pid).peak
    print(output.result()[0].decode().splitlines()[-1])
    print(f"  in {clock.now() - began:.1f} s and {peak:.0f} MiB")


async def churn(bench: Bench, count: int) -> None:
    """Pods' statuses change, which costs a pass each. Widgets are edited, which costs two writes besides."""
    widgets = count // 10
    await install_crds(bench.client, crds_for([Widget]))
    await create_all(bench.client, map(widget, range(widgets)))
    await create_unlike_pods(bench.kubeconfig, "default", count)

    async def restart(number: int) -> None:
        patch = [{"op": "add", "path": "/status/containerStatuses/0/restartCount", "value": 10 + number}]
        await bench.client.patch(Pod, name_of(number % count), patch, subresource="status")

    with bench.start("pods_and_widgets.py", count) as replica:
        await has_passed(replica, count + widgets)
        async with timing_edits(bench.client, widgets, WIDGET_EDITS, "Churn"), steadily(POD_CHANGES, restart):
            before = usage_of(replica.pid).cpu
            await asyncio.sleep(IDLE_SECONDS)
            cpu, peak = usage_of(replica.pid)
    share, rate = (cpu - before) / IDLE_SECONDS, POD_CHANGES + WIDGET_EDITS
    print(f"  {rate} changes a second: {share / rate * 1000:.2f} ms of CPU each, resyncs included")
    print(f"  {share:.1%} of a core, and {peak:.0f} MiB")


async def blobs(bench: Bench, _: int) -> None:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "blobs"}}
    await bench.client.create(namespace)
    for number in range(BLOBS):
        text = base64.b64encode(random.Random(number).randbytes(BLOB_BYTES * 3 // 4)).decode()
        metadata = {"name": f"blob-{number}", "namespace": "blobs"}
        await bench.client.create(
            namespace | {"kind": "ConfigMap", "metadata": metadata, "data": {"a": text}}
        )
    with bench.start("read_blobs.py", BLOBS, None, "--namespace=blobs") as replica:
        await eventually(lambda: "ALL SEEN" in replica.output, "every blob to be read", PATIENCE)
        await asyncio.sleep(35)  # by then it has given its free heap back
        peak, kept, size = usage_of(replica.pid).peak, memory_of(replica.pid), BLOBS * BLOB_BYTES / 2**20
    print(f"{BLOBS} objects of 1 MB: a peak of {peak:.0f} MiB, {peak / size:.2f} times their {size:.0f} MiB")
    print(f"  {peak / kept:.2f} times the {kept:.0f} MiB that the process keeps")


async def _edit(client: Client, number: int) -> float:
    async def is_served() -> bool:
        found = await client.list(ConfigMap, fields=f"metadata.name=widget-{number}")
        return bool(found) and found[0].data == {"text": "edited"}

    await client.apply(widget(number, "edited"))
    began = clock.now()
    await eventually(is_served, "the edit", 60, 0.005)
    return clock.now() - began


WORKS = (growth, backlog, timers, plan, churn, blobs)


async def main(works: list[str], count: int) -> None:
    for work in WORKS:
        if work.__name__ in works:
            with ControlPlane() as plane, ScratchFolder("standfast-benchmark-") as folder:
                async with Client(plane.kubeconfig) as client:
                    await work(Bench(plane, client, folder.path), count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=[work.__name__ for work in WORKS])
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    asyncio.run(main(options.works, options.count))
