"""The templates that met a config of another version."""

import json
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from standfast import Model, Resource
from standfast.controllers.templates import ClusterTemplateConfig
from standfast.controllers.templates.folder import read_crds
from standfast.demo.environment import Demo, example
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.support.waiting import running
from standfast.support.yaml_files import parse_documents, read_documents
from standfast.testing.replica import ReplicaProcess, eventually


class _Spec(Model):
    config: dict[str, Any]


class MachineConfig(Resource, group="machineconfiguration.openshift.io", version="v1", scope="Cluster"):
    spec: _Spec


def _as_of_4_1(text: str) -> str:
    return text.replace("setupEtcdEnvKey", "setupEtcdEnv").replace("4.2", "4.1")


class _Upgrade:
    def __init__(self, demo: Demo) -> None:
        self.images: list[str] = []  # of etcd's first container, in every version that was ever stored
        self.folders: dict[str, Path] = {"4.1": demo.folder / "4.1", "4.2": example("machine-config")}
        self._demo = demo
        self._replica: ReplicaProcess | None = None
        shutil.copytree(self.folders["4.2"], self.folders["4.1"])
        for path in self.folders["4.1"].rglob("*.yaml"):
            path.write_text(_as_of_4_1(path.read_text()))

    async def watch(self) -> None:
        async for change in self._demo.client.watch(MachineConfig, fields="metadata.name=01-master-etcd"):
            source = change.object.spec.config["storage"]["files"][0]["contents"]["source"]
            pod = parse_documents(unquote(source.removeprefix("data:,")), source="the Pod")[0].data()
            self.images.append(pod["spec"]["initContainers"][0]["image"])

    async def move_operator(self, version: str) -> None:
        old, self._replica = self._replica, self._demo.start("run", self.folders[version])
        if old:
            await self._replica.logs("Standing by")
            old.stop()
        await self._replica.logs("Leading")
        self._demo.show("you", f"roll the operator to {version}")

    async def move_config(self, version: str) -> None:
        await self._demo.client.apply(read_documents(self.folders[version] / "config.yaml")[0].data())
        self._demo.show("you", f"apply the config of {version}")

    async def outcome(self, reason: str) -> str:
        """The image that is stored once the operator has said so."""

        async def message() -> str | None:
            config = await self._demo.client.get(ClusterTemplateConfig, "main")
            is_current = config.status.observed_generation == config.metadata.generation
            ready = config.status.conditions[0] if is_current else None
            return (ready.message or "Every output is applied.") if ready and ready.reason == reason else None

        self._demo.show("operator", await eventually(message, reason))
        stored = await self._demo.client.get(MachineConfig, "01-master-etcd")
        text = unquote(json.dumps(stored.spec.config))
        return await eventually(
            lambda: (self.images and self.images[-1] in text and self.images[-1]) or None, "the watch"
        )


async def replay(demo: Demo) -> None:
    demo.begin(
        "An upgrade renames a key",
        "machine-config-operator's 4.2 templates met the 4.1 config, and etcd's image rendered empty.",
    )
    upgrade = _Upgrade(demo)
    await install_crds(demo.client, [*crds_for([ClusterTemplateConfig]), *read_crds(upgrade.folders["4.2"])])
    async with running(upgrade.watch()):
        await upgrade.move_config("4.1")
        await upgrade.move_operator("4.1")
        before = await upgrade.outcome("Reconciled")
        for first, second, version, story in (
            (upgrade.move_operator, upgrade.move_config, "4.2", "Operator first"),
            (upgrade.move_config, upgrade.move_operator, "4.1", "A rollback"),
            (upgrade.move_config, upgrade.move_operator, "4.2", "Config first"),
        ):
            await first(version)
            between = await upgrade.outcome("VersionSkew")
            await second(version)
            after = await upgrade.outcome("Reconciled")
            is_kept = between == before and after.endswith(version)
            demo.promise(is_kept, f"{story}: the image stayed {between}, and then became {after}.")
            before = after
    demo.promise(
        len(upgrade.images) == 4 and all(upgrade.images),
        f"A watch saw {len(upgrade.images)} stored versions, and none had an empty image.",
    )
