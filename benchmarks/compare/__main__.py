"""Benchmarks standfast beside kopf, cloudcoil and a floor, against one real API server. Linux only.

The exit status is 1 if a runtime could not be installed or did not finish. A missed requirement is only
reported: this is no timed test.
"""

import argparse
import asyncio
import itertools
import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.compare.report import as_json, as_svg, as_text
from benchmarks.compare.results import Results
from benchmarks.compare.runtimes import RUNTIMES, EarlierStandfast, Runtime
from benchmarks.compare.trial import Trial
from benchmarks.compare.works import WORKS
from benchmarks.subjects.widgets import Widget
from benchmarks.unlike_pods import create_unlike_pods
from benchmarks.work import create_all, pod
from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.process import ScratchFolder
from standfast.support.errors import StandfastError
from standfast.testing import ControlPlane
from standfast.testing.plane.binaries import DEFAULT_VERSION

_PODS = "pods"  # every cold start reads this namespace


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def _output_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("--only", action="append", default=[], choices=[*RUNTIMES, *WORKS], help="may repeat")
    add("--against", metavar="COMMIT", help="compare with standfast as of that commit, and with no peer")
    add("--rounds", type=_positive, default=1, metavar="N", help="report the median of N (default: 1)")
    add("--pods", type=_positive, default=10_000, metavar="N", help="of the cold start (default: 10000)")
    add("--unlike", action="store_true", help="those Pods differ, and have statuses and three managers")
    add("--widgets", type=_positive, default=2000, metavar="N", help="to converge; half are handed over")
    add("--timeout", type=_positive, default=180, metavar="SECONDS", help="for each wait (default: 180)")
    add("--json", type=_output_file, metavar="FILE", help="write every round's figures")
    add("--svg", type=_output_file, metavar="FILE", help="write the chart")
    return parser.parse_args()


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _setting(rounds: int) -> str:
    kubernetes = os.environ.get("STANDFAST_KUBERNETES_VERSION") or DEFAULT_VERSION
    if os.environ.get("STANDFAST_BINARIES"):
        kubernetes = "from STANDFAST_BINARIES"
    return (
        f"Kubernetes {kubernetes}, {len(os.sched_getaffinity(0))} {platform.machine()} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start, Python {platform.python_version()} (cloudcoil: 3.14), "
        + (f"median of {rounds} rounds" if rounds > 1 else "one round")
    )


def _install(results: Results) -> list[Runtime]:
    for name in results.versions:
        try:
            RUNTIMES[name].install()
        except (StandfastError, OSError, subprocess.TimeoutExpired) as error:
            results.not_installed[name] = str(error)
    return [RUNTIMES[name] for name in results.versions if name not in results.not_installed]


async def _measure(
    plane: ControlPlane, runtimes: list[Runtime], results: Results, options: argparse.Namespace
) -> None:
    async def add_namespace(client: Client, name: str) -> None:
        await client.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})

    async with Client(plane.kubeconfig, namespace=_PODS) as client:
        await install_crds(client, crds_for([Widget]))
        if pods := results.counts.get("cold-start"):
            _say(f"Creating {pods:,} Pods")
            await add_namespace(client, _PODS)
            if options.unlike:
                await create_unlike_pods(plane.kubeconfig, _PODS, pods)
            else:
                await create_all(client, map(pod, range(pods)))

    # The runtimes take turns, also at going first, so that a change in the machine's load hits all alike.
    for work, turn, place in itertools.product(results.counts, range(options.rounds), range(len(runtimes))):
        runtime = runtimes[(place + turn) % len(runtimes)]
        if work not in runtime.works or work in results.unfinished.get(runtime.name, {}):
            continue
        _say(f"{work}, round {turn + 1}: {runtime.name}")
        namespace = _PODS if work == "cold-start" else f"{work}-{runtime.name}-{turn}"
        async with Client(plane.kubeconfig, namespace=namespace) as client:
            await add_namespace(client, namespace)
            await runtime.prepare(plane, client, namespace)
            with ScratchFolder("standfast-benchmark-") as folder, ExitStack() as processes:
                trial = Trial(runtime, plane, client, namespace, folder.path, processes, options.timeout)
                try:
                    results.add(runtime.name, await WORKS[work](trial, results.counts[work]))
                except StandfastError as error:
                    plane.check()  # a dead server is not the runtime's failure
                    results.unfinished.setdefault(runtime.name, {})[work] = str(error)


def main() -> int:
    options = _options()
    if sys.platform != "linux":
        raise StandfastError("This benchmark reads /proc, so it runs only on Linux.")
    counts = {"cold-start": options.pods, "converge": options.widgets, "handover": (options.widgets + 1) // 2}
    works = [work for work in WORKS if work in options.only] or list(WORKS)
    names = [name for name in RUNTIMES if name in options.only] or list(RUNTIMES)
    if options.against:
        RUNTIMES["earlier"], names = EarlierStandfast(options.against), ["standfast", "earlier"]
    versions = {name: RUNTIMES[name].version for name in names}
    results = Results(_setting(options.rounds), {work: counts[work] for work in works}, versions)
    if runtimes := _install(results):
        with ControlPlane() as plane:
            asyncio.run(_measure(plane, runtimes, results, options))
    print(as_text(results))
    for path, render in ((options.json, as_json), (options.svg, as_svg)):
        if path:
            path.write_text(render(results))
    return 1 if results.not_installed or results.unfinished else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (StandfastError, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
