"""The manual's three releases, as real processes under their generated rights."""

import contextlib
import shlex
import signal

import pytest
import yaml

from standfast.client import ApiError
from standfast.testing.plane.flags import unused_port
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl, manifests, pod_kubeconfig
from tests.docs import manual
from tests.harness.fleet import SHORT_TIMING

PAGE = manual.page("versions")
FIRST_RELEASE = """
from disk_v1 import DiskV1
from standfast import Operator

operator = Operator("disks")

@operator.reconcile(DiskV1)
async def disk(disk, ctx): ...
"""
HASTE = """
import os
from standfast.operator.migration import Migration
Migration.period, Migration.patience, Migration.pause = 0.1, 0.5, float(os.environ.get("PAUSE", 0))
"""


async def test_from_adding_v2_to_removing_v1(plane, client, fleet, namespace, group, etcd, tmp_path):
    for name, text in {**manual.python_files(PAGE), "release_0.py": FIRST_RELEASE}.items():
        haste = HASTE if name.startswith("release") else ""
        (tmp_path / name).write_text(text.replace("disks.example.com", group) + haste)
    port = unused_port()
    show_stored, *_ = (
        shlex.split(line.replace("disks.example.com", group)) for line in manual.shell_lines(PAGE)
    )

    def apply(release):
        """With a URL for the Service, since nothing routes to one here."""
        target = tmp_path / f"release_{release}.py"
        objects = manifests(target, "--image=x", "-n", namespace, "--all-namespaces").all
        if conversion := objects[0]["spec"].get("conversion"):
            conversion["webhook"]["clientConfig"] = {"url": f"https://127.0.0.1:{port}/convert"}
        objects = [each for each in objects if "Admission" not in each["kind"]]  # the CRD must go afterwards
        kubectl(plane, tmp_path, "apply", "-f-", text=yaml.safe_dump_all(objects))

    async def start(release, pod, **env):
        kubeconfig = await pod_kubeconfig(plane, client, tmp_path, "disks", pod)
        flags = [*fleet.lock_flags, *SHORT_TIMING, f"--webhook-listen=127.0.0.1:{port}"]
        return fleet.spawn(pod, ["run", tmp_path / f"release_{release}.py", *flags], kubeconfig, env)

    def disk(version, name, **spec):
        return {"apiVersion": f"{group}/{version}", "kind": "Disk", "metadata": {"name": name}, "spec": spec}

    async def applied(obj):
        with contextlib.suppress(ApiError):
            return await client.apply(obj)

    apply(0)
    for number in range(6):
        await eventually(lambda at=number: applied(disk("v1", f"d{at}", gigabytes=at, legacy=True)), "v1")

    apply(1)
    replica = await start(1, "one")
    await eventually(lambda: applied(disk("v2", "fast", size=9, tier="fast")), "v2 to be served")

    async def all_are_ready():
        return all(each.get("status") for each in await etcd.objects())

    await eventually(all_are_ready, "the passes")
    assert await etcd.versions() == ["v1"] * 7
    replica.send_signal(signal.SIGTERM)
    await replica.ends()

    apply(2)
    replica = await start(2, "two", PAUSE="60")

    async def has_begun():
        return "v2" in await etcd.versions()

    await eventually(has_begun, "the first object to be moved", 30)
    replica.kill()
    assert "v1" in await etcd.versions()
    assert kubectl(plane, tmp_path, *show_stored[1:]) == '["v1","v2"]'
    with pytest.raises(AssertionError, match="storedVersions"):
        apply(3)

    apply(2)
    replica = await start(2, "three")
    await replica.logs(f"Every object of disks.{group} is stored as v2")
    assert await etcd.versions() == ["v2"] * 7
    assert kubectl(plane, tmp_path, *show_stored[1:]) == '["v2"]'
    kubectl(plane, tmp_path, "label", f"disks.v1.{group}", "fast", "through=v1", "-n", namespace)
    replica.send_signal(signal.SIGTERM)
    await replica.ends()

    apply(3)

    async def is_refused():
        try:
            await client.apply(disk("v2", "d1", size=1), dry_run=True)
        except ApiError as error:
            return "invalid group/version" in str(error)

    await eventually(is_refused, "a manager of v1 to stand in the way")
    await start(3, "four")
    grown = await eventually(lambda: applied(disk("v2", "d1", size=20)), "the managers to be mended", 30)
    assert grown["spec"] == {"size": 20, "tier": "standard"}
    fast = await eventually(lambda: applied(disk("v2", "fast", size=9, tier="fast")), "the last one")
    assert fast["metadata"]["generation"] == 1
    assert "annotations" not in fast["metadata"]
