"""What differs between the runtimes: how each is installed and started, and where its lock is."""

import importlib.metadata
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.compare.environments import compile_standfast, install, unpack_standfast
from benchmarks.work import Json
from standfast import Client, Resource
from standfast.client import NotFound
from standfast.deploy.install import install_crds
from standfast.kinds.coordination_v1 import Lease
from standfast.testing import ControlPlane

_SUBJECTS = Path(__file__).parents[1] / "subjects"
_PEERS = Path(__file__).parents[1] / "peers"


class Runtime(ABC):
    name: str
    version: str
    started = "STARTED"  # what a standby prints once its imports are over
    python: Path
    env: Mapping[str, str] = {}
    works: tuple[str, ...] = ("cold-start", "converge", "handover")

    @abstractmethod
    def install(self) -> None: ...

    @abstractmethod
    def command(self, subject: str, namespace: str, rank: int) -> list[str | Path]:
        """Python's arguments. `rank` counts the replicas started before this one."""

    async def prepare(self, plane: ControlPlane, client: Client, namespace: str) -> None:
        """Leaves no lock of an earlier trial to be waited out."""
        await client.delete(Lease, "read-pods", namespace=namespace)

    async def holder(self, client: Client, namespace: str) -> str:
        """Who may work on the Widgets now, if anyone."""
        try:
            return (await client.get(Lease, "widgets", namespace=namespace)).spec.holder_identity or ""
        except NotFound:
            return ""


class Standfast(Runtime):
    """With its defaults. As for the peers, nothing is logged for each object."""

    name = "standfast"
    version = importlib.metadata.version("standfast")
    started = "Standing by"

    def install(self) -> None:
        self.python = compile_standfast()

    def command(self, subject: str, namespace: str, rank: int) -> list[str | Path]:
        scope = ["--namespace", namespace, "--lock-namespace", namespace]
        return ["-m", "standfast", "run", _SUBJECTS / f"{subject}.py", *scope]


class EarlierStandfast(Standfast):
    """As of another commit, with today's libraries."""

    name = "earlier"

    def __init__(self, commit: str) -> None:
        self.version = commit

    def install(self) -> None:
        super().install()
        self.env = {"PYTHONPATH": str(unpack_standfast(self.version))}


class Floor(Standfast):
    """No runtime, but about the least that Python can spend."""

    name = "floor"
    version = ""
    works = ("cold-start",)

    def command(self, subject: str, namespace: str, rank: int) -> list[str | Path]:
        return [_PEERS / f"floor_{subject}.py"]

    async def prepare(self, plane: ControlPlane, client: Client, namespace: str) -> None:
        url = f"{plane.server}/api/v1/namespaces/{namespace}/pods"
        self.env = {"URL": url, "TOKEN": plane.token, "CA_FILE": str(plane.ca_file)}


class KopfPeering(Resource, group="kopf.dev", version="v1"):
    status: dict[str, Any]


class Kopf(Runtime):
    name = "kopf"
    version = "1.45.2"
    settings: tuple[str, ...] = ("kopf_settings.py", "kopf_tuning.py")

    def install(self) -> None:
        self.python = install("kopf", [f"kopf[uvloop]=={self.version}"])

    def command(self, subject: str, namespace: str, rank: int) -> list[str | Path]:
        files = [_PEERS / name for name in (*self.settings, f"kopf_{subject}.py")]
        # Replicas of equal priority all pause.
        return ["-m", "kopf", "run", "--quiet", f"--namespace={namespace}", f"--priority={99 - rank}", *files]

    async def prepare(self, plane: ControlPlane, client: Client, namespace: str) -> None:
        await install_crds(client, [_peering_crd()])
        await client.delete(KopfPeering, "default", namespace=namespace)
        metadata = {"name": "default", "namespace": namespace}
        await client.create({"apiVersion": "kopf.dev/v1", "kind": "KopfPeering", "metadata": metadata})

    async def holder(self, client: Client, namespace: str) -> str:
        peers = (await client.get(KopfPeering, "default", namespace=namespace)).status
        return max(peers, key=lambda peer: peers[peer]["priority"], default="")


class UntunedKopf(Kopf):
    name = "kopf-untuned"
    settings = ("kopf_settings.py",)


class Cloudcoil(Runtime):
    name = "cloudcoil"
    version = "0.8.0"

    def install(self) -> None:
        models = "cloudcoil.models.kubernetes==1.32.1.3"  # those for 1.34 refuse cloudcoil 0.8
        self.python = install(self.name, [f"cloudcoil=={self.version}", models, "uvloop"], "3.14")

    def command(self, subject: str, namespace: str, rank: int) -> list[str | Path]:
        return [_PEERS / f"cloudcoil_{subject}.py", namespace]


RUNTIMES: dict[str, Runtime] = {
    runtime.name: runtime for runtime in (Standfast(), Floor(), Kopf(), UntunedKopf(), Cloudcoil())
}


def _peering_crd() -> Json:
    """kopf writes its peers into `status`, which therefore is no subresource."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "kopfpeerings.kopf.dev"},
        "spec": {
            "group": "kopf.dev",
            "scope": "Namespaced",
            "names": {"kind": "KopfPeering", "plural": "kopfpeerings", "singular": "kopfpeering"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
