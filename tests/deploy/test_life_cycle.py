"""Helm and kustomize install an operator on `standfast cluster --node`, where its Pods really run."""

import asyncio
import contextlib
import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import yaml

from standfast import Client, Resource
from standfast.client import ApiError, Forbidden
from standfast.client.errors import FENCE_MESSAGE
from standfast.kinds.admissionregistration_v1 import ValidatingAdmissionPolicyBinding
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import Pod
from standfast.testing import ControlPlane
from standfast.testing.replica import eventually
from tests.deploy.packages import Helm, kustomized
from tests.deploy.steps import kubectl, manifests
from tests.harness.fleet import ROOT
from tests.harness.release import release  # noqa: F401
from tests.process.watching import read_line

pytestmark = pytest.mark.server

FIRST = """
from standfast import Denied, Model, Operator, Resource, Status

class Spec(Model):
    size: int

class Disk(Resource, group="helm.example.com", version="v1"):
    spec: Spec
    status: Status

operator = Operator("disks")

@operator.reconcile(Disk)
async def disk(disk, ctx): ...

@operator.finalize(Disk)
async def wipe(disk, ctx): ...

@operator.validate(Disk)
async def check(disk):
    if disk.spec.size < 0:
        raise Denied("Too small.")
"""
SECOND = """
class SpecV2(Model):
    gigabytes: int

class DiskV2(Resource, group="helm.example.com", version="v2", kind="Disk"):
    spec: SpecV2
    status: Status

@operator.convert(Disk, DiskV2)
def up(old):
    return DiskV2(spec=SpecV2(gigabytes=old.spec.size), status=Status())

@operator.convert(DiskV2, Disk)
def down(new):
    return Disk(spec=Spec(size=new.spec.gigabytes), status=Status())
"""
SHELVES = """
from standfast import Model, Operator, Resource

class Spec(Model):
    size: int
    {field}

operator = Operator("shelves")

for kind, version in {kinds}:
    class Kind(Resource, group="rollback.example.com", version=version, kind=kind):
        spec: Spec

    @operator.reconcile(Kind)
    async def handle(thing, ctx): ...
"""
RELEASE, HOME = "1.odd-" + "x" * 47, "007"
CRD = "disks.helm.example.com"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own: the tests need to hold its only fence, and leave CRDs that nothing converts."""
    folder = tmp_path_factory.mktemp("images")
    for tag, source in (("1", FIRST), ("2", FIRST + SECOND)):
        (folder / tag).mkdir()
        (folder / tag / "disks.py").write_text(source)
    binary = ControlPlane().binary
    binary("kubectl")  # installs, if this is the first test to run
    images = [f"--image=disks:{tag}={folder / tag}" for tag in "12"]
    command = [sys.executable, "-m", "standfast", "cluster", "--node", *images, "--image=example.com/volumes"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            yield SimpleNamespace(kubeconfig=Path(read_line(process.stdout)), binary=binary, images=folder)
        finally:
            process.send_signal(signal.SIGKILL)  # its keepers end the rest, with no grace period


@pytest.fixture
async def client(cluster):
    async with Client(cluster.kubeconfig) as client:
        yield client


def loose(group, version, kind):
    class Loose(Resource, group=group, version=version, kind=kind):
        spec: dict[str, Any] | None = None
        status: dict[str, Any] | None = None

    return Loose


async def succeeds(call):
    with contextlib.suppress(ApiError):
        return await call


async def is_served(client, kind, name):
    found = await client.get(kind, name)
    return found.metadata.generation == (found.status or {}).get("observedGeneration")


def attempt(cluster, folder, *arguments):
    command = [cluster.binary("kubectl"), f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={folder}"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=60)


def is_fenced(cluster, folder, namespace, account, *write):
    """Whether a write is refused that comes from the account, but not from the leader's Pod."""
    user = f"system:serviceaccount:{namespace}:{account}"
    done = attempt(cluster, folder, f"--as={user}", *write, "--dry-run=server")
    assert done.returncode == 0 or FENCE_MESSAGE in done.stderr, done.stderr
    return done.returncode != 0


@contextlib.asynccontextmanager
async def editing(client, kind):
    """Each edit must pass the webhook at its first try, and be reconciled."""

    async def edit():
        for size in itertools.count(2):
            await client.patch(kind, "data", {"spec": {"size": size}})
            await eventually(lambda: is_served(client, kind, "data"), f"edit {size}", timeout=12)
            edits.append(size)
            await asyncio.sleep(0.1)

    edits = []
    async with asyncio.TaskGroup() as tasks:
        editor = tasks.create_task(edit())
        yield edits
        editor.cancel()


async def test_a_chart_is_installed_upgraded_rolled_back_and_uninstalled(cluster, client, tmp_path):
    async def helm(*arguments):
        return await asyncio.to_thread(Helm(tmp_path, cluster.kubeconfig), *arguments, "--namespace", HOME)

    async def runs(*images):
        async def look():
            pods = await client.list(Pod, namespace=HOME)
            return tuple(pod.spec.containers[0].image for pod in pods) == images

        await eventually(look, f"Pods of {images}", pause=0.1)

    async def fences():
        names = (each.metadata.name for each in await client.list(ValidatingAdmissionPolicyBinding))
        return [name.split(".")[0] for name in names if name.endswith(".fence.standfast.dev")]

    def refuses_a_stranger():
        write = ["patch", f"{CRD}/data", "--type=merge", "-p={}"]
        return asyncio.to_thread(is_fenced, cluster, tmp_path, HOME, "disks", *write)

    for tag in "12":
        flags = [f"--image=disks:{tag}", "--fence", "--helm", tmp_path / tag]
        manifests("disks.py", *flags, cwd=cluster.images / tag)
        await helm("lint", "--strict", tmp_path / tag)
    v1, v2 = (loose("helm.example.com", version, "Disk") for version in ("v1", "v2"))
    disk = {
        "apiVersion": "helm.example.com/v1",
        "kind": "Disk",
        "metadata": {"name": "data"},
        "spec": {"size": 1},
    }

    await helm("install", RELEASE, tmp_path / "1", "--create-namespace", "--wait")
    await eventually(lambda: succeeds(client.create(disk)), "the webhook")
    with pytest.raises(Forbidden, match="Too small"):
        await client.patch(v1, "data", {"spec": {"size": -1}})
    await eventually(refuses_a_stranger, "the fence")

    async with editing(client, v1) as edits:
        await helm("upgrade", RELEASE, tmp_path / "2", "--wait", "--set=fence.enabled=false")
        await runs("disks:2", "disks:2")
        converted = await eventually(lambda: succeeds(client.get(v2, "data")), "the conversion")
        assert (list(converted.spec), await fences()) == (["gigabytes"], ["keep"])
        so_far = len(edits)
        await helm("rollback", RELEASE, "1", "--wait")
        await runs("disks:1", "disks:1")
        assert 5 < so_far < len(edits) - 5
    crd = await client.get(CustomResourceDefinition, CRD)
    assert ([each.name for each in crd.spec.versions], crd.spec.conversion.strategy) == (["v1"], "None")
    assert await refuses_a_stranger()
    assert [each.metadata.name for each in await client.list(Lease, namespace=HOME)] == ["disks"]
    metadata = (await client.get(v1, "data")).metadata
    assert metadata.finalizers == ["standfast.dev/disks"]
    managers = kubectl(cluster, tmp_path, "get", f"{CRD}/data", "-o=jsonpath={..managedFields[*].manager}")
    assert set(managers.split()) == {"disks", "standfast"}  # the latter is this test's

    # The wrong order: the operator goes first, with conversion and a finalizer in use.
    await helm("upgrade", RELEASE, tmp_path / "2", "--reset-values", "--wait", "--set=replicas=1")
    await helm("uninstall", RELEASE)
    await runs()
    assert await fences() == ["keep"]
    await client.delete(v1, "data")
    assert (await client.get(v1, "data")).metadata.uid == metadata.uid
    assert "conversion webhook" in attempt(cluster, tmp_path / "fresh", "get", f"{CRD}/data").stderr

    # Installing again mends both, also under another name. The fence must know the new leader.
    await helm("install", "again", tmp_path / "2", "--take-ownership", "--wait", "--set=replicas=1")

    async def is_finalized():
        return await succeeds(client.list(v2)) == []

    await eventually(is_finalized, "the finalizer")
    await helm("uninstall", "again")
    await eventually(lambda: succeeds(client.delete(CustomResourceDefinition, CRD)), "the guard to go")


async def test_a_rollback_across_a_change_of_crd_deletes_no_object(cluster, client, tmp_path):
    def install(tag, field, kinds):
        (tmp_path / "shelves.py").write_text(SHELVES.format(field=field, kinds=kinds))
        manifests("shelves.py", f"--image=shelves:{tag}", "--helm=chart", cwd=tmp_path)
        helm("upgrade", "--install", "shelves", tmp_path / "chart", "--set=nodeSelector.runs=nowhere")

    async def has(spec):
        return (await client.get(shelf, "one")).spec == spec

    helm = Helm(tmp_path, cluster.kubeconfig)
    shelf, crate = (loose("rollback.example.com", "v1", kind) for kind in ("Shelf", "Crate"))
    install(1, "", [("Shelf", "v1")])
    install(2, "colour: str = ''", [("Shelf", "v1"), ("Crate", "v1")])
    for kind in ("Shelf", "Crate"):
        head = {"apiVersion": "rollback.example.com/v1", "kind": kind, "metadata": {"name": "one"}}
        thing = head | {"spec": {"size": 1, "colour": "red"}}
        await eventually(lambda thing=thing: succeeds(client.apply(thing)), f"the new CRD of {kind}")
    assert await has({"size": 1, "colour": "red"})

    helm("rollback", "shelves", "1")
    await eventually(lambda: has({"size": 1}), "the field to be hidden")
    assert (await client.get(crate, "one")).spec == {"size": 1, "colour": "red"}
    install(2, "colour: str = ''", [("Shelf", "v1"), ("Crate", "v1")])
    await eventually(lambda: has({"size": 1, "colour": "red"}), "the field, which no write has dropped")


@pytest.mark.parametrize("how", ["client", "server"])
async def test_the_plain_yaml_applies_over_the_first_releases(cluster, client, tmp_path, release, how):  # noqa: F811
    def apply(text):
        kubectl(cluster, tmp_path, "apply", f"--server-side={how == 'server'}", "-f-", text=text)
        return client.get(Deployment, how, namespace="kube-node-lease")

    (target := tmp_path / "disks.py").write_text((FIRST + SECOND).replace("helm.example", f"{how}.example"))
    call = [target, "--image=none", "--fence", "--replicas=1", f"--lock-name={how}", "-n", "kube-node-lease"]
    old, new = release.manifests(*call), manifests(*call)
    before, after = [(await apply(text)).spec.template.spec for text in (old, new.text)]
    # With no user, an image that is root's would no longer start.
    assert after.security_context == before.security_context
    assert after.containers[0].args == before.containers[0].args
    kept = {(each["kind"], each["metadata"]["name"]) for each in new.all}
    assert {(each["kind"], each["metadata"]["name"]) for each in yaml.safe_load_all(old)} <= kept

    if how == "server":  # and Helm takes over from there
        helm, home = Helm(tmp_path, cluster.kubeconfig), "--namespace=kube-node-lease"
        manifests(*call, "--helm", chart := tmp_path / "chart")
        flags = [] if helm.version.startswith("3") else ["--server-side=false"]
        helm("install", "moved", chart, home, "--take-ownership", *flags)
        helm("upgrade", "moved", chart, home, "--set-string=image.tag=2")
        moved = await client.get(Deployment, how, namespace="kube-node-lease")
        assert moved.spec.template.spec.containers[0].image == "none:2"


async def test_a_prefix_reaches_webhooks_conversion_and_the_fence(cluster, client, tmp_path):
    def apply(text):
        kubectl(cluster, tmp_path, "apply", "--server-side", "-f-", text=text)

    async def generation():  # not the bundle itself, which the first installation would put back
        crd = await client.get(CustomResourceDefinition, "volumes.storage.example.com")
        return crd.metadata.generation

    call = ["examples/webhooks.py", "--image=example.com/volumes:1.0", "--replicas=1"]
    manifests(*call, "--fence", "--kustomize", tmp_path / "base")
    (tmp_path / "kustomization.yaml").write_text("{resources: [base], namePrefix: a-, nameSuffix: -z}")
    apply(kustomized(tmp_path))
    v1, v2 = (loose("storage.example.com", version, "Volume") for version in ("v1", "v2"))
    head = {"apiVersion": "storage.example.com/v1", "kind": "Volume", "metadata": {"name": "data"}}
    made = await eventually(
        lambda: succeeds(client.create(head | {"spec": {"gibibytes": 2}})), "the webhooks", pause=0.2
    )
    assert "storage.example.com/creator" in made["metadata"]["annotations"]
    await eventually(lambda: is_served(client, v2, "data"), "a pass")
    assert [each.metadata.name for each in await client.list(Lease)] == ["volumes"]

    reader = ["reader", "--verb=get", "--resource=volumes.storage.example.com/status"]  # kubectl reads first
    kubectl(cluster, tmp_path, "create", "role", *reader)
    kubectl(
        cluster, tmp_path, "create", "rolebinding", "reader", "--role=reader", "--group=system:authenticated"
    )
    write = ["patch", "volumes.storage.example.com/data", "--subresource=status", "--type=merge", "-p={}"]
    await eventually(lambda: is_fenced(cluster, tmp_path, "default", "a-volumes-z", *write), "the fence")
    grant = ["clusterrolebinding", "neighbour", "--clusterrole=cluster-admin"]
    kubectl(cluster, tmp_path, "create", *grant, "--serviceaccount=default:volumes-backup")
    assert not is_fenced(cluster, tmp_path, "default", "volumes-backup", *write)

    # A second installation leaves the CRD's trust to the one that the CRD calls.
    before = await generation()
    (tmp_path / "values.json").write_text(json.dumps({"crds": {"enabled": False}}))
    apply(manifests(*call, "-n", "kube-public", "--values", tmp_path / "values.json").text)
    kubectl(
        cluster, tmp_path, "rollout", "status", "deployment/volumes", "-n", "kube-public", "--timeout=50s"
    )
    assert (await generation(), (await client.get(v1, "data")).spec) == (before, {"gibibytes": 2})


async def test_operators_share_a_ready_made_crd_and_one_lock_has_one_release(cluster, tmp_path):
    helm = Helm(tmp_path, cluster.kubeconfig)
    manifests("standfast.controllers.etcd", "--image=etcd", "-n", "x", "--helm", chart := tmp_path / "chart")
    helm("install", "first", chart)
    assert "cannot be imported" in helm.attempt("install", "second", chart).stderr
    helm("install", "second", chart, "--set=lockName=second")
    helm("upgrade", "first", chart)
    kept = ["CustomResourceDefinition" in helm("get", "manifest", each) for each in ("first", "second")]
    assert kept == [True, False]


async def test_a_pod_that_needs_its_image_names_the_flag(cluster, tmp_path):
    """Whether it is refused for its user, cannot start as that user, or misses its file."""
    for name, flags in (("websites", []), ("other", ["--openshift"])):
        made = manifests(
            "examples/website.py", f"--image={name}:1", "-n", "kube-system", f"--lock-name={name}", *flags
        )
        kubectl(cluster, tmp_path, "apply", "--server-side", "--force-conflicts", "-f-", text=made.text)
        hint = f"--image {name}:1=FOLDER"
        await eventually(
            lambda hint=hint: hint in kubectl(cluster, tmp_path, "events", "-n", "kube-system"), hint
        )
