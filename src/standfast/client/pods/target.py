"""Which Pod a call is about, and which of its containers. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from standfast.client.address import Key
from standfast.client.manifests import Manifest
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import Json, to_manifest
from standfast.support.errors import UsageError

POD = Kind("", "v1", "Pod", "pods")  # the generated class is slow to import

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class PodTarget(NamedTuple):
    key: Key
    uid: str = ""
    container: str = ""  # empty where only the Pod's name is known

    @classmethod
    def of(cls, pod: str | Manifest, namespace: str) -> "PodTarget":
        if isinstance(pod, str):
            return cls(Key(namespace, pod))
        manifest = to_manifest(pod) if isinstance(pod, Resource | Mapping) else {}
        if (manifest.get("apiVersion"), manifest.get("kind")) != ("v1", "Pod"):
            raise UsageError(f"Give a Pod or its name, not {manifest.get('kind') or type(pod).__name__}.")
        metadata = manifest["metadata"]
        key = Key(metadata.get("namespace") or namespace, metadata.get("name") or "")
        return cls(key, metadata.get("uid") or "", default_container(manifest))


def default_container(pod: Json) -> str:
    """As kubectl chooses: the one that the annotation names, if there is such a one, or else the first."""
    spec = pod.get("spec") or {}
    lists = ("containers", "initContainers", "ephemeralContainers")
    names: list[str] = [container.get("name", "") for each in lists for container in spec.get(each) or ()]
    wanted: str = (pod["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER, "")
    return wanted if wanted in names else next(iter(names), "")
