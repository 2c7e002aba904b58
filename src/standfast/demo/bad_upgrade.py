"""The harmless-looking upgrade that would restart every Pod."""

import sys
from asyncio.subprocess import PIPE, create_subprocess_exec
from pathlib import Path

from standfast.demo.environment import Demo, example
from standfast.deploy.install import install_crds
from standfast.kinds.apps_v1 import Deployment
from standfast.support.yaml_files import parse_documents
from standfast.testing.replica import eventually

_SITES = ("blog", "docs", "shop")
_NAMESPACE = "sites"


async def _standfast(*arguments: str | Path) -> tuple[int | None, str]:
    process = await create_subprocess_exec(sys.executable, "-m", "standfast", *arguments, stdout=PIPE)
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def replay(demo: Demo) -> None:
    demo.begin(
        "A plan catches a bad upgrade",
        "Nobody could preview the upgrade above. This one only renames an annotation.",
    )
    client, old, new = demo.client, example("website.py"), demo.folder / "website.py"
    new.write_text(old.read_text().replace("example.com/page", "example.com/checksum"))
    _, crds = await _standfast("manifests", old, "--crds-only")
    await install_crds(client, [each.data() for each in parse_documents(crds, source="the CRDs")])
    await client.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})
    replica = demo.start("run", old, "-n", _NAMESPACE)
    for name in _SITES:
        site = {"metadata": {"name": name, "namespace": _NAMESPACE}, "spec": {"html": name, "replicas": 2}}
        await client.apply({"apiVersion": "example.com/v1", "kind": "Website", **site})

    async def versions() -> list[str]:
        found = await client.list(Deployment, namespace=_NAMESPACE)
        return [each.metadata.resource_version for each in found] if len(found) == len(_SITES) else []

    await eventually(versions, "the Deployments")
    status = {"status": dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), 2)}
    for name in _SITES:  # this cluster has no node to run their Pods
        await client.patch(Deployment, name, status, namespace=_NAMESPACE, subresource="status")
    await eventually(lambda: len(replica.logged("Reconciled")) >= len(_SITES), "the Websites")
    demo.show("you", "run examples/website.py over three Websites")

    before, flags = (
        await versions(),
        ["-n", _NAMESPACE, "--exit-code", f"--kubeconfig={demo.plane.kubeconfig}"],
    )
    same, _ = await _standfast("plan", old, *flags)
    demo.show("you", "standfast plan website.py --exit-code, with the new code")
    changed, output = await _standfast("plan", new, *flags)
    demo.quote(output)
    demo.promise(
        (same, changed) == (0, 1) and "6 Pods would restart" in output and await versions() == before,
        "The plan exits 1 for the new code, and 0 for the old. No Deployment was touched.",
    )
