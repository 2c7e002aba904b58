"""Objects that users give for writing: typed ones and plain dicts alike."""

from collections.abc import Mapping
from typing import Any

from standfast.client.address import Key, key_for
from standfast.client.api import Api
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import Json, decode, parse, to_manifest

Manifest = Resource | Mapping[str, Any]

_SET_BY_SERVER = (
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "selfLink",
)


async def locate(api: Api, obj: Manifest, namespace: str, name: str = "") -> tuple[Kind, Key, Json]:
    """Where `obj` belongs, and a manifest of its own with the default name and namespace filled in."""
    manifest = to_manifest(obj)
    if isinstance(obj, Resource):
        kind = kind_of(type(obj))
    else:
        kind = (await api.discovery.find(manifest["apiVersion"], manifest["kind"])).kind
    metadata = manifest["metadata"]
    key = key_for(kind, metadata.pop("namespace", "") or namespace, metadata.pop("name", "") or name)
    if key.namespace:
        metadata["namespace"] = key.namespace
    if key.name:
        metadata["name"] = key.name
    return kind, key, manifest


def as_given(obj: Manifest, answer: bytes) -> Resource | Json:
    return decode(type(obj), answer) if isinstance(obj, Resource) else parse(answer)


def for_apply(manifest: Json, *, keep_status: bool = False) -> Json:
    """Leaves out what an object that was read earlier carries, and an apply must not claim."""
    body = {field: value for field, value in manifest.items() if keep_status or field != "status"}
    body["metadata"] = {
        field: value for field, value in manifest["metadata"].items() if field not in _SET_BY_SERVER
    }
    return body
