"""Manifests for the scripted service, and an agent that runs a folder of them."""

import json
import os
import sys
import time
from pathlib import Path

from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually

SERVICE = str(Path(__file__).with_name("service.py"))
CRITICAL = 2_000_000_000


def service(folder, name, *arguments, probes=(), **more):
    container = {"name": name, "image": "none", "command": [sys.executable, "-I", SERVICE, name, str(folder)]}
    container["args"] = [*arguments, *([f"port={(port := unused_port())}"] if probes else [])]
    for kind in probes:
        path = {"liveness": "/live", "readiness": "/ready", "startup": "/up"}[kind]
        probe = {"httpGet": {"path": path, "port": port}, "periodSeconds": 1, "timeoutSeconds": 20}
        container[f"{kind}Probe"] = probe | {"failureThreshold": 30 if kind == "startup" else 1}
    if "liveness" in probes:
        container["livenessProbe"]["terminationGracePeriodSeconds"] = 1
        container.setdefault(
            "startupProbe", {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 30}
        )
    return container | more


def pod(*containers, name=None, **spec):
    metadata = {"name": name or containers[0]["name"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": list(containers), **spec},
    }


def condition(status, kind="Ready"):
    return next((each for each in status.get("conditions", ()) if each["type"] == kind), {})


def is_ready(status):
    return condition(status).get("status") == "True"


def end_of(status, state="state"):
    return status["containerStatuses"][0].get(state, {}).get("terminated", {})


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def gone(pid):
    """When it was first seen to be."""
    await eventually(lambda: not is_alive(pid), f"process {pid} to end", pause=0.005)
    return time.monotonic()


class FolderNode:
    def __init__(self, fleet):
        self.folder = fleet.folder / "pods"
        self.state = fleet.folder / "state"
        self.folder.mkdir()
        self._fleet = fleet

    def service(self, name, *arguments, **more):
        return service(self._fleet.folder, name, *arguments, **more)

    def put(self, *pods):
        for each in pods:
            (self.folder / f"{each['metadata']['name']}.json").write_text(json.dumps(each))

    def start(self, *flags, logind=None):
        bus = ["--no-logind"] if logind is None else []
        arguments = ["node", "--pods", self.folder, "--state", self.state, *bus, *flags]
        self.agent = self._fleet.spawn("agent", arguments, env=logind.env if logind else None)
        return self.agent

    def flag(self, name):
        """A file that the service looks for."""
        return self._fleet.folder / name

    async def statuses(self):
        listed = json.loads((await self.agent.fetch("/pods"))[1])
        return {each["metadata"]["name"]: each["status"] for each in listed["items"]}

    async def until(self, name, holds, timeout=30):
        last = None

        async def look():
            nonlocal last
            last = (await self.statuses()).get(name)
            return last and holds(last) and last

        try:
            return await eventually(look, f"the status of {name}", timeout, 0.05)
        except Exception as error:
            error.add_note(json.dumps(last))
            raise


def runs_as_root():
    return os.geteuid() == 0
