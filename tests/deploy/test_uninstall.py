"""`kubectl delete -f` of one installation takes nothing from another."""

import subprocess

import pytest
import yaml

from standfast import Client
from standfast.client import Forbidden
from standfast.controllers.templates import TemplateConfig, operator_for
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.deploy.steps import kubectl, manifests
from tests.harness.in_process import operating, settled
from tests.harness.release import release  # noqa: F401
from tests.templates.folders import config, config_map, write_folder

SERVER_SIDE = ["--server-side", "--force-conflicts"]


class Installer:
    def __init__(self, plane, client, folder):
        self.plane, self.client, self.folder = plane, client, folder
        self.installed = []

    def install(self, text, *flags):
        kubectl(self.plane, self.folder, "apply", *flags, "-f-", text=text)
        self.installed.append(text)

    def uninstall(self, text):
        command = [
            self.plane.binary("kubectl"),
            "--kubeconfig",
            self.plane.kubeconfig,
            "--cache-dir",
            self.folder,
        ]
        command += ["delete", "--ignore-not-found", "-f-"]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)

    async def is_guarded(self, crd):
        try:
            await self.client.delete(CustomResourceDefinition, crd, dry_run=True)
        except Forbidden:
            return True
        return False

    async def settle(self):
        """The server loads policies once a second. Those applied before this one count when it does."""
        probe = manifests("standfast.controllers.etcd", "--image=x", "-n", "kube-public").text
        crd = "etcdmemberships.standfast.dev"
        self.install(probe, *SERVER_SIDE)
        await eventually(lambda: self.is_guarded(crd), "the policies")
        self.uninstall(probe)

        async def is_free():
            return not await self.is_guarded(crd)

        await eventually(is_free, "the probe to go")

    def remove_policies(self):
        for each in (each for text in self.installed for each in yaml.safe_load_all(text)):
            if each["kind"].startswith("ValidatingAdmissionPolicy"):
                self.uninstall(yaml.safe_dump(each))


@pytest.fixture
async def installer(managed_plane, namespace, tmp_path):
    """On the plane that collects garbage."""
    async with Client(managed_plane.kubeconfig, namespace=namespace) as client:
        for name in (namespace, f"{namespace}-b"):
            await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        yield (installer := Installer(managed_plane, client, tmp_path))
        installer.remove_policies()


async def test_a_template_operators_outputs_outlast_the_others(installer, namespace, tmp_path, release):  # noqa: F811
    client, files = installer.client, {"base/a.yaml": config_map("output", "a: b")}
    folders = {
        name: write_folder(tmp_path / name, files, name=name, owns=["v1/ConfigMap"], scope="Namespaced")
        for name in ("shop", "old", "new")
    }
    flags = ["--image=x", "-n", namespace]
    texts = {name: release.manifests(folders[name], *flags) for name in ("shop", "old")}
    texts["new"] = manifests(folders["new"], *flags).text
    for text in texts.values():
        installer.install(text, *SERVER_SIDE)
    await installer.settle()
    await client.create(config())
    async with operating(operator_for(folders["shop"]), installer.plane.kubeconfig, [namespace]):
        await settled(client, kind=TemplateConfig)
    before = await client.get(TemplateConfig, "one"), await client.get(ConfigMap, "output")

    for name in ("old", "new"):  # "shop" is still as the release installed it
        assert "This CRD is kept" in installer.uninstall(texts[name]).stderr
    installer.install(manifests(folders["shop"], *flags).text, *SERVER_SIDE)
    assert (await client.get(TemplateConfig, "one"), await client.get(ConfigMap, "output")) == before
    left = kubectl(installer.plane, tmp_path, "get", "deployments", "-n", namespace, "-o=name")
    assert left.split() == ["deployment.apps/shop"]


@pytest.mark.parametrize(("how", "first"), [([], 0), (SERVER_SIDE, 1)])
async def test_a_crd_goes_only_with_the_last_installation(installer, namespace, tmp_path, how, first):
    group = f"{namespace}.example.com"
    source = tmp_path / "things.py"
    source.write_text(
        "from standfast import Operator, Resource\n"
        f"class Thing(Resource, group='{group}', version='v1'): ...\n"
        "operator = Operator('things')\n"
        "@operator.reconcile(Thing)\n"
        "async def handle(thing, ctx): ...\n"
    )

    async def crd_stays():
        found = await installer.client.list(CustomResourceDefinition, fields=f"metadata.name=things.{group}")
        return bool(found) and not found[0].metadata.deletion_timestamp

    texts = [manifests(source, "--image=x", "-n", name).text for name in (namespace, f"{namespace}-b")]
    for text in texts:
        installer.install(text, *how)
    await installer.settle()
    refusals = installer.uninstall(texts.pop(first)).stderr
    assert (await crd_stays(), "This CRD is kept" in refusals) == (True, True)
    installer.install(texts[0], *how)
    await installer.settle()
    assert (installer.uninstall(texts[0]).returncode, await crd_stays()) == (0, False)
