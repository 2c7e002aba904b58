"""How long the etcd controller takes from one member to three.

.venv/bin/python benchmarks/etcd_growth.py
"""

import asyncio
import contextlib
import statistics
from pathlib import Path

from standfast import Client
from standfast.controllers.etcd import EtcdMembership
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing import ControlPlane
from standfast.testing.etcd import EtcdMembers
from standfast.testing.replica import ReplicaProcess, eventually

ROUNDS = 5


async def grow(client: Client, etcd: EtcdMembers, name: str) -> float:
    async def is_ready() -> bool:
        status = (await client.get(EtcdMembership, name)).status
        return status.voters == 3 and any(each.status == "True" for each in status.conditions)

    await etcd.bootstrap("a")
    async with running(etcd.start_when_published(client, name)):
        began = clock.now()
        head = {"apiVersion": "standfast.dev/v1alpha1", "kind": "EtcdMembership", "metadata": {"name": name}}
        await client.create(head | {"spec": {"members": [etcd.entry(member) for member in "abc"]}})
        await eventually(is_ready, "three voters", 60)
        took = clock.now() - began
    await client.delete(EtcdMembership, name)
    return took


async def measure(plane: ControlPlane, folder: Path) -> None:
    times = []
    async with Client(plane.kubeconfig) as client:
        await install_crds(client, crds_for([EtcdMembership]))
        command = ["run", "standfast.controllers.etcd"]
        with ReplicaProcess(command, kubeconfig=plane.kubeconfig, log_file=folder / "log") as controller:
            await controller.logs("Leading")
            for name in (f"round-{number}" for number in range(ROUNDS)):
                with contextlib.closing(EtcdMembers(plane.binary("etcd"), folder / name)) as etcd:
                    times.append(await grow(client, etcd, name))
    print(
        f"1 to 3 members, {ROUNDS} rounds: median {statistics.median(times):.1f} s, worst {max(times):.1f} s"
    )


if __name__ == "__main__":
    with ControlPlane() as plane, ScratchFolder("standfast-benchmark-") as folder:
        asyncio.run(measure(plane, folder.path))
