"""How long from a signal to the leader until the standby has served an edit, with the default timings.

.venv/bin/python benchmarks/handover.py [--objects 1000] [--rounds 5] [--signal TERM|KILL]
"""

import argparse
import asyncio
import contextlib
import itertools
import runpy
import signal
import statistics
from collections.abc import Iterator
from pathlib import Path

from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.testing import ControlPlane
from standfast.testing.replica import ReplicaProcess, eventually

WEBSITE = Path(__file__).parents[1] / "examples" / "website.py"


async def becomes_idle(leader: ReplicaProcess, objects: int) -> None:
    # Each object's first pass of a term logs what it is waiting for.
    await eventually(lambda: leader.output.count("PodsStarting") >= objects, "an idle leader", 600, pause=0.5)


async def measure(
    plane: ControlPlane, replicas: Iterator[ReplicaProcess], options: argparse.Namespace
) -> None:
    async with Client(plane.kubeconfig, namespace="default") as client:
        website = runpy.run_path(str(WEBSITE))["Website"]
        await install_crds(client, crds_for([website]))

        async def set_page(number: int, html: str) -> None:
            manifest = {
                "apiVersion": "example.com/v1",
                "kind": "Website",
                "metadata": {"name": f"site-{number}"},
            }
            await client.apply(manifest | {"spec": {"html": html}})

        async def hand_over(leader: ReplicaProcess, html: str) -> float:
            async def has_let_go() -> bool:
                return (await client.get(Lease, "websites")).spec.holder_identity != holder

            async def is_served() -> bool:
                return (await client.get(ConfigMap, "site-0")).data == {"index.html": html}

            holder = (await client.get(Lease, "websites")).spec.holder_identity
            began = clock.now()
            leader.send_signal(signal.Signals[f"SIG{options.signal}"])
            await eventually(has_let_go, pause=0.002)  # or the old leader might serve the edit
            await set_page(0, html)
            await eventually(is_served, pause=0.002)
            return clock.now() - began

        for number in range(options.objects):
            await set_page(number, "first")
        leader, gaps = next(replicas), []
        for turn in range(options.rounds):
            await becomes_idle(leader, options.objects)
            standby = next(replicas)
            await standby.logs("Standing by", timeout=120)
            gaps.append(await hand_over(leader, f"edit {turn}"))
            print(f"round {turn + 1}: {gaps[-1] * 1000:.0f} ms, exit status {await leader.ends()}")
            leader = standby
    print(f"{options.objects} Websites: median {statistics.median(gaps):.3f} s, worst {max(gaps):.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--signal", choices=["TERM", "KILL"], default="TERM")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        plane = stack.enter_context(ControlPlane())
        folder = stack.enter_context(ScratchFolder("standfast-benchmark-")).path
        command: list[str | Path] = ["run", WEBSITE, "--lock-namespace", "default"]
        replicas = (
            stack.enter_context(
                ReplicaProcess(command, kubeconfig=plane.kubeconfig, log_file=folder / f"{n}.log")
            )
            for n in itertools.count()
        )
        asyncio.run(measure(plane, replicas, options))


if __name__ == "__main__":
    main()
