"""The node agent's own CPU for 200 probed Pods at the default period. Linux only.

.venv/bin/python benchmarks/node_probes.py
"""

import asyncio
import json
import os
import re
from pathlib import Path

from aiohttp import web

from standfast.process import ScratchFolder
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import ReplicaProcess, eventually

PODS = 200
SECONDS = 30


def cpu_of(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def write_pods(folder: Path, probes: dict[str, object]) -> None:
    folder.mkdir()
    for number in range(PODS):
        spec = {"containers": [{"name": "main", "command": ["sleep", "3600"], **probes}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod-{number}"}, "spec": spec}
        (folder / f"{number}.json").write_text(json.dumps(pod))


async def measure(title: str, probes: dict[str, object]) -> None:
    async def passed() -> float:
        metrics = (await agent.fetch("/metrics"))[1]
        return sum(map(float, re.findall(r'prober_probe_total.*"successful"} (\S+)', metrics)))

    async def has_warmed_up() -> bool:
        return await passed() >= PODS * len(probes)

    with ScratchFolder("standfast-benchmark-") as scratch:
        folder = scratch.path
        write_pods(folder / "pods", probes)
        command = ["node", f"--pods={folder}/pods", f"--state={folder}/state", "--no-logind"]
        with ReplicaProcess(command, kubeconfig=folder / "none", log_file=folder / "log") as agent:
            await eventually(has_warmed_up, "the first probes", 120, 0.5)
            count, cpu = await passed(), cpu_of(agent.pid)
            await asyncio.sleep(SECONDS)
            cpu, count = cpu_of(agent.pid) - cpu, await passed() - count
    print(f"{PODS} Pods, {title}: {count:.0f} probes in {SECONDS} s, {cpu / SECONDS:.1%} of a core")


async def main() -> None:
    async def ok(_: web.BaseRequest) -> web.Response:
        return web.Response()

    port, runner = unused_port(), web.ServerRunner(web.Server(ok))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    http, command = {"httpGet": {"port": port}}, {"exec": {"command": ["true"]}}
    await measure("liveness and readiness by HTTP", {"livenessProbe": http, "readinessProbe": http})
    await measure("liveness by exec", {"livenessProbe": command})
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
