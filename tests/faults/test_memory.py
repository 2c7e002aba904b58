"""Objects that are none of the operator's business."""

import asyncio
import contextlib

import pytest

from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Secret
from standfast.testing import ControlPlane
from standfast.testing.replica import eventually
from tests.harness.fleet import Fleet
from tests.harness.widgets import Widget, widget

MIB = 1 << 20


def secret(name, size):
    return Secret(metadata=ObjectMeta(name=name), data={"password": b"x" * size})


async def resident_bytes(replica):
    lines = (await replica.fetch("/metrics"))[1].splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("process_resident_memory_bytes"))


@pytest.mark.server
async def test_200_mib_of_unrelated_secrets_stay_out_of_memory(tmp_path):
    """They arrive by watch in one replica, and by list in the next."""

    async def set_password(size):
        async def is_seen():
            return (await client.get(Widget, "one")).status.length == size

        await client.apply(secret("wanted", size))
        await eventually(is_seen)

    async def create_unrelated(numbers):
        for number in numbers:
            await client.create(secret(f"unrelated-{number}", 100 << 10))

    with ControlPlane() as plane:  # of its own, or all later tests would carry the weight
        async with Client(plane.kubeconfig, namespace="default") as client:
            await install_crds(client, crds_for([Widget]))
            with contextlib.closing(Fleet(plane, client, "default", tmp_path)) as fleet:
                a = fleet.start("a", "--election=none", target="tests.faults.secret_operator")
                await client.create(widget(refs=["wanted"]))
                await set_password(1)
                before = await resident_bytes(a)

                numbers = iter(range(2000))
                await asyncio.gather(*(create_unrelated(numbers) for _ in range(8)))
                await set_password(2)
                watched = await resident_bytes(a)
                a.stop()

                b = fleet.start("b", "--election=none", target="tests.faults.secret_operator")
                await set_password(3)
                listed = await resident_bytes(b)
    print(f"MiB: {before / MIB:.1f} before, {watched / MIB:.1f} watched, {listed / MIB:.1f} listed")
    assert max(watched, listed) - before < 10 * MIB
