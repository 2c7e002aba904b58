"""The throwaway cluster of `standfast run --dev`."""

import asyncio
import contextlib
import logging
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from standfast.cli.target import is_template_folder
from standfast.client import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds, install_for_development
from standfast.operator.declarations import Declarations
from standfast.operator.settings import ReplicaSettings
from standfast.testing import ControlPlane

log = logging.getLogger("standfast")


@contextlib.contextmanager
def development_cluster(
    target: str, declared: Declarations, settings: ReplicaSettings, webhook_url: str
) -> Iterator[Path]:
    crds_for(declared.classes)  # first, so that a wrong class is reported at once
    others = []
    if is_template_folder(target):
        from standfast.controllers.templates.folder import read_crds

        others = read_crds(Path(target))

    async def prepare(kubeconfig: Path) -> None:
        async with Client(kubeconfig) as client:
            for name in filter(None, [*settings.namespaces, settings.lock.namespace]):
                await client.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            await install_crds(client, others)
            name = settings.webhooks.name if settings.webhooks else ""
            await install_for_development(
                client, declared, namespaces=settings.namespaces, webhook_url=webhook_url, webhook_name=name
            )

    log.info("Starting a local control plane.")
    with ControlPlane(controller_manager=True) as plane:
        asyncio.run(prepare(plane.kubeconfig))
        # Whatever else the handlers start must not reach the user's real cluster either.
        os.environ["KUBECONFIG"] = str(plane.kubeconfig)
        log.info(
            "To use it from another terminal: export KUBECONFIG=%s PATH=%s:$PATH",
            shlex.quote(str(plane.kubeconfig)),
            shlex.quote(str(plane.binary("kubectl").parent)),
            extra={"kubeconfig": str(plane.kubeconfig)},
        )
        yield plane.kubeconfig
