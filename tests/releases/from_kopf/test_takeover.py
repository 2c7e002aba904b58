"""The manual's way from kopf and back, with real kopf and the manual's own commands."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.compare.environments import install
from benchmarks.compare.runtimes import Kopf
from standfast.deploy.install import install_crds
from standfast.kinds.apps_v1 import Deployment, StatefulSet
from standfast.kinds.core_v1 import ConfigMap, Service
from standfast.testing.replica import eventually
from tests.deploy.steps import pod_kubeconfig
from tests.docs import manual
from tests.harness.crds import remove_crd
from tests.harness.in_process import settled
from tests.reconcile.steps import find, gone, once
from tests.releases.from_kopf.shops import Shop

HERE = Path(__file__).parent
KOPFS, OURS = "kopf.zalando.org/KopfFinalizerMarker", "standfast.dev/shops"
LAST_HANDLED = "kopf.zalando.org/last-handled-configuration"
OTHERS = "example.com/audit"

ANYTHING = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
KOPFS_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "shops.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Shop", "plural": "shops"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": ANYTHING}],
    },
}


@pytest.fixture(scope="session")
def kopf_python():
    return install("kopf-with-client", [f"kopf=={Kopf.version}", "kubernetes==37.0.3"])


class Move:
    """The plane runs no Pods, so a process stands in for each Deployment that the manual scales."""

    def __init__(self, plane, client, fleet, namespace, kopf_python):
        self.plane, self.client, self.fleet, self.namespace = plane, client, fleet, namespace
        self.kopf_python = kopf_python
        shutil.copy(HERE / "shops.py", fleet.folder)

    def shell(self, script, check=True):
        programs = [Path(sys.executable).parent, self.plane.binary("kubectl").parent, os.environ["PATH"]]
        env = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "KUBECONFIG": str(self.plane.kubeconfig),
            "KUBECACHEDIR": str(self.fleet.folder / "kubectl"),
        }
        command = ["sh", "-ec" if check else "-c", script.replace("-n operators", f"-n {self.namespace}")]
        done = subprocess.run(
            command, cwd=self.fleet.folder, env=env, capture_output=True, text=True, timeout=60
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, words, check=True):
        """Runs the manual's one shell block that has these words."""
        [block] = [each for each in manual.blocks(manual.page("coming-from"), "sh") if words in each]
        return self.shell(block, check)

    def start_kopf(self):
        arguments = ["run", "--standalone", f"--namespace={self.namespace}", HERE / "kopf_shops.py"]
        return self.fleet.spawn("kopf", arguments, program=[self.kopf_python, "-m", "kopf"])

    async def start_port(self):
        """With only the rights that its manifests give."""
        kubeconfig = await pod_kubeconfig(self.plane, self.client, self.fleet.folder, "shops", "port")
        return self.fleet.spawn("port", ["run", HERE / "shops.py", *self.fleet.lock_flags], kubeconfig)

    async def stop(self, process):
        process.send_signal(signal.SIGTERM)
        assert await process.ends() == 0

    async def create(self, name, labels=None, finalizers=(), **spec):
        metadata = {"name": name, "labels": {"team": "a"} | (labels or {}), "finalizers": finalizers}
        spec = {"image": "shop:1", "env": {"A": "1", "B": "2"}} | spec
        await self.client.create(
            {"apiVersion": "example.com/v1", "kind": "Shop", "metadata": metadata, "spec": spec}
        )

    async def shop(self, name, test):
        async def look():
            return test(found := await self.client.get(Shop, name)) and found

        return await eventually(look, f"kopf to handle {name}", timeout=60)

    async def children(self, *names):
        """All that a takeover must leave alone."""
        found = [
            await self.client.get(kind, name) for name in names for kind in (Deployment, StatefulSet, Service)
        ]
        return [
            (meta.uid, meta.generation, meta.labels, meta.owner_references, each.spec)
            for each in found
            for meta in [each.metadata]
        ]

    async def is_cleaned_up(self, name):
        is_closed = (await self.client.get(Deployment, name)).spec.replicas == 0
        return is_closed and not await find(self.client, ConfigMap, f"{name}-listing")


async def test_the_port_takes_over_from_kopf_and_gives_back(kopf_python, plane, client, fleet, namespace):
    move = Move(plane, client, fleet, namespace, kopf_python)
    await install_crds(client, [KOPFS_CRD])
    move.shell("kubectl -n operators create deployment kopf-shops --image=shops:1")

    # Life under kopf.
    kopf = move.start_kopf()
    await move.create("steady", finalizers=[OTHERS], note="not in the class")
    await move.create("edited")
    await move.create("midway", {"orders": "open"})
    await move.create("unseen")
    for name in ("steady", "edited", "midway", "unseen"):
        await move.shop(name, lambda shop: shop.status.create and shop.status.count)
    await client.patch(Shop, "edited", {"metadata": {"labels": {"team": "b"}}, "spec": {"image": "shop:2"}})
    await move.shop("edited", lambda shop: shop.status.update)
    await client.delete(Shop, "midway")
    midway = await move.shop("midway", lambda shop: "Orders are open" in str(shop.metadata.annotations))
    assert '"success":true' in midway.metadata.annotations["kopf.zalando.org/close"]

    # The move.
    move.follow("> shops-before.yaml")
    move.follow("deployment/kopf-shops --replicas=0")
    await move.stop(kopf)
    await client.delete(Shop, "unseen")
    await client.patch(Shop, "midway", {"metadata": {"labels": {"orders": None}}})
    before = await move.children("steady", "edited")
    assert (await client.get(Deployment, "edited")).spec.template.metadata.labels["team"] == "a"
    assert all(KOPFS in shop.metadata.finalizers for shop in await client.list(Shop))

    move.follow("--force-conflicts")
    port = await move.start_port()
    await port.logs("Leading", 60)
    for name in ("midway", "unseen"):
        await gone(client, Shop, name)
        assert await move.is_cleaned_up(name)
    assert KOPFS not in move.follow("--for=condition=Ready")
    shops = {shop.metadata.name: shop for shop in await client.list(Shop)}
    assert {name: shop.metadata.finalizers for name, shop in shops.items()} == {
        "steady": [OTHERS, OURS],
        "edited": [OURS],
    }
    assert shops["edited"].status.update == {"from": "shop:1", "to": "shop:2"}
    assert await move.children("steady", "edited") == before

    # Life under the port. A variable that kopf wrote can go.
    await client.patch(Shop, "edited", {"spec": {"image": "shop:3", "env": {"A": None}}})
    await settled(client, "edited", kind=Shop)
    [container] = (await client.get(Deployment, "edited")).spec.template.spec.containers
    assert (container.image, [each.name for each in container.env]) == ("shop:3", ["B"])
    overdue = {"count": None, "timers": {"count": {"lastRun": "2020-01-01T00:00:00.000000Z"}}}
    await client.patch(Shop, "steady", {"status": overdue}, subresource="status")
    await once(client, Shop, "steady", lambda shop: shop.status.count == {"pods": 0})
    for name in ("new", "late"):
        await move.create(name)
        await settled(client, name, kind=Shop)

    # The way back.
    move.follow("deployment/shops --replicas=0")
    await move.stop(port)
    assert '"level":"error"' not in port.output
    before = await move.children("steady", "edited", "new")
    await client.delete(Shop, "late")
    assert "no new finalizers" in move.follow("op: replace", check=False)
    await client.patch(Shop, "late", {"metadata": {"finalizers": None}})
    assert [shop.metadata.finalizers for shop in await client.list(Shop)] == [
        [KOPFS],
        [KOPFS],
        [OTHERS, KOPFS],
    ]
    move.follow(f"{LAST_HANDLED}={{}}")
    move.follow("deployment/kopf-shops --replicas=1")
    for name in ("steady", "edited", "new"):
        await client.patch(Shop, name, {"status": {"count": None}}, subresource="status")
    kopf = move.start_kopf()
    await move.shop("edited", lambda shop: shop.status.update == {"from": "shop:2", "to": "shop:3"})
    await move.shop("new", lambda shop: shop.status.update == {"from": "", "to": "shop:1"})
    await move.shop("steady", lambda shop: shop.status.update)  # for the field that the CRD dropped
    assert await move.children("steady", "edited", "new") == before

    for name in ("steady", "edited", "new"):
        await move.shop(name, lambda shop: shop.status.count)  # its timer is back
        await client.delete(Shop, name)
    await gone(client, Shop, "edited")
    await gone(client, Shop, "new")
    await once(client, Shop, "steady", lambda shop: shop.metadata.finalizers == [OTHERS])
    assert all([await move.is_cleaned_up(name) for name in ("steady", "edited", "new")])
    await move.stop(kopf)

    # The two steps that would have been in the way: tidying up, and the check on an empty cluster.
    assert LAST_HANDLED in (await client.get(Shop, "steady")).metadata.annotations
    move.follow(f"{LAST_HANDLED}-")
    assert (await client.get(Shop, "steady")).metadata.annotations == {}
    await client.patch(Shop, "steady", {"metadata": {"finalizers": None}})
    move.shell("sed -i.old 's/ count:/ counted:/' shops.py")
    await remove_crd(client, "shops.example.com")
    answer = move.follow("--validate=strict", check=False)
    assert set(re.findall(r'unknown field "(?:\w+\.)?(\w+)"', answer)) == {"note", "count"}
