"""The liveness probes that killed draining Pods."""

import json
import signal
import sys
from pathlib import Path

from standfast.demo.environment import Demo
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually

_SERVICE = str(Path(__file__).with_name("draining_service.py"))
_DRAIN = 3


async def replay(demo: Demo) -> None:
    demo.begin(
        "A node shuts down",
        "The kubelet's liveness probes killed Pods that were draining. Its fix left them Ready.",
    )
    folder, journal, address = demo.folder / "pods", demo.folder / "journal", f"127.0.0.1:{unused_port()}"
    folder.mkdir()
    journal.touch()
    for name, drain, priority in (("web", _DRAIN, 0), ("dns", 0, 2_000_000_000)):
        port = unused_port()
        arguments = map(str, (name, port, drain, f"http://{address}", journal))
        container = {
            "name": name,
            "command": [sys.executable, "-I", _SERVICE, *arguments],
            "livenessProbe": {
                "httpGet": {"path": "/livez", "port": port},
                "initialDelaySeconds": 2,
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": 1,
                "terminationGracePeriodSeconds": 1,
            },
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": port}, "periodSeconds": 1},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}
        (folder / f"{name}.json").write_text(
            json.dumps(pod | {"spec": {"priority": priority, "containers": [container]}})
        )

    def notes() -> list[tuple[str, str]]:
        return [tuple(json.loads(line)) for line in journal.read_text().split("\n")[:-1]]

    async def position(name: str, what: str) -> int:
        def look() -> list[int]:
            return [
                index for index, note in enumerate(notes()) if note[0] == name and note[1].startswith(what)
            ]

        return (await eventually(look, f"{name}: {what}"))[0]

    agent = demo.start(
        "node", "--pods", folder, "--state", demo.folder / "node", "--listen", address, "--no-logind"
    )
    for name in ("web", "dns"):
        await position(name, "/livez")
    demo.show("node", "runs web and the critical dns; one failed liveness probe would kill either")
    agent.send_signal(signal.SIGTERM)
    demo.show("you", "shut the node down")
    signalled = await position("web", "SIGTERM")
    demo.show("web", f"gets {notes()[signalled][1]}, fails liveness from now on, and drains for {_DRAIN} s")
    turn = await position("dns", "SIGTERM")
    demo.show("dns", f"gets {notes()[turn][1]}")
    status = await agent.ends()
    demo.show("node", f"exits with status {status}")

    meanwhile = notes()[signalled:turn]
    demo.promise(
        ("web", "drained") in meanwhile and status == 0, "The draining Pod got all the time that it needed."
    )
    demo.promise(
        all(notes()[index][1].endswith("False") for index in (signalled, turn)),
        "Each Pod was not Ready before its SIGTERM.",
    )
    readiness, liveness = (meanwhile.count(("dns", path)) for path in ("/readyz", "/livez"))
    demo.promise(
        readiness > 1 >= liveness,  # one may have been on its way
        f"While it waited for its turn, dns got {readiness} readiness probes and {liveness} for liveness.",
    )
