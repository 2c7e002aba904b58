"""What the `cluster` fixture gives a test."""

import contextlib
import dataclasses
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import yaml

from standfast.client import Client, NotFound
from standfast.client.config import load_config
from standfast.deploy.crds import crds_for
from standfast.deploy.install import install_crds, install_for_development, remove_webhooks
from standfast.deploy.rbac import Placement, rbac_for
from standfast.kinds._resource import Resource
from standfast.kinds._wire import Json
from standfast.kinds.apps_v1 import Deployment
from standfast.leadership.settings import LockSettings
from standfast.operator.declarations import Declarations
from standfast.operator.operator import Operator, declarations_of
from standfast.operator.replica import ReplicaSettings
from standfast.operator.webhooks.server import WebhookSettings
from standfast.support.errors import UsageError
from standfast.testing import _availability
from standfast.testing._account import limited_to
from standfast.testing._flags import LOOPBACK
from standfast.testing._in_process import ObservedReplica, alive, becomes_ready
from standfast.testing._manifest_files import manifests_in
from standfast.testing._plane import ControlPlane
from standfast.testing._replica import eventually
from standfast.testing._running import LastErrors, Running

_GRACE = 10.0


class Cluster:
    """A namespace of one test's own, with an administrator's `client` and `kubeconfig` that default to it."""

    def __init__(self, plane: ControlPlane, client: Client, namespace: str, kubeconfig: Path) -> None:
        self.client = client
        self.namespace = namespace
        self.kubeconfig = kubeconfig
        self._plane = plane
        self._crds_from_files: dict[str, Json] = {}

    async def install(self, *kinds: Operator[Any] | type[Resource]) -> None:
        """Installs the CRDs of these operators or classes, so that objects can be made before `run`."""
        classes: list[type[Resource]] = []
        for each in kinds:
            if isinstance(each, Operator):
                classes += declarations_of(each).classes
            elif isinstance(each, type) and issubclass(each, Resource):
                classes.append(each)
            else:
                raise UsageError(f"install takes operators and classes, not {each!r}. For files, use apply.")
        await self._install(classes)

    async def apply(self, *paths: str | os.PathLike[str]) -> None:
        """Applies YAML files, or folders of them. A CRD goes first, and counts over one made from a class."""
        manifests = [manifest for path in paths for manifest in manifests_in(Path(path))]
        crds = [each for each in manifests if each["kind"] == "CustomResourceDefinition"]
        await install_crds(self.client, crds)
        self._crds_from_files |= {crd["metadata"]["name"]: crd for crd in crds}
        for manifest in manifests:
            if manifest not in crds:
                await self.client.apply(manifest)

    @contextlib.asynccontextmanager
    async def run(
        self, operator: Operator[Any], *, rbac: bool = True, all_namespaces: bool = False
    ) -> AsyncIterator[Running]:
        """Installs the operator's CRDs and webhooks, and runs it in this process for the length of the block.

        With `rbac` it has only its generated rights, and any 403 fails the test.
        """
        __tracebackhide__ = True
        if not isinstance(operator, Operator):
            raise UsageError(
                f"run takes an Operator, not {operator!r}. For a template folder, give it "
                "standfast.controllers.templates.operator_for(folder)."
            )
        declared, config = declarations_of(operator), load_config(self.kubeconfig)
        lock = LockSettings(declared.name, self.namespace, election="none")
        settings = ReplicaSettings(lock, [] if all_namespaces else [self.namespace], grace=_GRACE)
        placement = Placement(self.namespace, is_namespaced=not all_namespaces)
        async with contextlib.AsyncExitStack() as stack:
            if declared.has_webhooks:
                name = placement.cluster_name(declared.name)
                settings = await stack.enter_async_context(self._with_webhooks(declared, settings, name))
            else:
                await self._install(declared.classes)
            if rbac:
                rights = rbac_for(declared, placement)
                config = await stack.enter_async_context(limited_to(rights, self.client, config))
            replica = ObservedReplica(declared, config, settings)
            life = await stack.enter_async_context(alive(replica))
            errors = LastErrors(replica, life, fail_on_403=rbac)
            logging.getLogger("standfast").addHandler(errors)
            stack.callback(logging.getLogger("standfast").removeHandler, errors)
            await becomes_ready(replica, errors.check)
            yield Running(self.client, declared, replica, errors)
        errors.check()

    async def mark_available(self, deployment: str | Deployment, *, timeout: float = 20.0) -> Deployment:
        """Waits for the Deployment to exist, and makes it look fully rolled out, as no Pod runs here."""
        if isinstance(deployment, str):
            name, namespace = deployment, None
        else:
            name, namespace = deployment.metadata.name, deployment.metadata.namespace
        is_managed = self._plane._with_controller_manager
        mark = _availability.ready_pods if is_managed else _availability.write_status

        async def marked() -> Deployment | None:
            try:
                return await mark(self.client, await self.client.get(Deployment, name, namespace=namespace))
            except NotFound:
                return None

        return await eventually(marked, f"Deployment {name} to exist and roll out", timeout)

    async def _install(self, classes: list[type[Resource]]) -> None:
        crds = [crd for crd in crds_for(classes) if crd["metadata"]["name"] not in self._crds_from_files]
        await install_crds(self.client, crds)

    @contextlib.asynccontextmanager
    async def _with_webhooks(
        self, declared: Declarations, settings: ReplicaSettings, name: str
    ) -> AsyncIterator[ReplicaSettings]:
        with socket.create_server((LOOPBACK, 0)) as listener:
            url = f"https://{LOOPBACK}:{listener.getsockname()[1]}"
            try:
                await install_for_development(
                    self.client, declared, namespaces=settings.namespaces, webhook_url=url, webhook_name=name
                )
                await install_crds(self.client, list(self._crds_from_files.values()))
                yield dataclasses.replace(settings, webhooks=WebhookSettings(listener, name))
            finally:
                await remove_webhooks(self.client, name)


@contextlib.asynccontextmanager
async def open_cluster(plane: ControlPlane, folder: Path) -> AsyncIterator[Cluster]:
    plane.check()
    namespace = f"test-{secrets.token_hex(6)}"
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    kubeconfig = folder / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(yaml.safe_dump(config))
    # Not the operator's field manager, nor the default one of a client that a handler opens.
    async with Client(kubeconfig, namespace=namespace, field_manager="by-hand") as client:
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        yield Cluster(plane, client, namespace, kubeconfig)
