"""Subresources that take or give a kind of their own, such as a ServiceAccount's token."""

from standfast.client.address import Key, key_for
from standfast.client.api import JSON_PATCH, Api
from standfast.client.errors import Conflict, Invalid, refusal_of
from standfast.client.manifests import Manifest, as_given
from standfast.client.pods.target import POD
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import Json, parse, to_manifest
from standfast.support.errors import UsageError
from standfast.support.redaction import note_secret

_PARENTS = {"binding": POD, "eviction": POD, "token": Kind("", "v1", "ServiceAccount", "serviceaccounts")}
_STREAMS = {
    "attach": "exec",
    "exec": "exec",
    "log": "logs",
    "portforward": "port_forward",
    "proxy": "port_forward",
}


def refuse_streams(subresource: str) -> None:
    """They answer with no object, and a mere GET of some would reach a Pod without passing the fence."""
    if subresource in _STREAMS:
        raise UsageError(f"The {subresource} subresource is no object. Use client.{_STREAMS[subresource]}.")


def locate_parent(
    obj: Manifest, subresource: str, of: type[Resource] | None, namespace: str
) -> tuple[Kind, Key, Json]:
    if not subresource:
        raise UsageError("of= names the kind that has the subresource. Give subresource= too.")
    refuse_streams(subresource)
    if not (kind := kind_of(of) if of else _PARENTS.get(subresource)):
        raise UsageError(f"Which kind has the {subresource} subresource? Give its class as of=.")
    manifest = to_manifest(obj)
    metadata = manifest["metadata"]
    if not metadata.get("name"):
        raise UsageError(f"Give the {manifest['kind']} the name of its {kind.name}, in metadata.name.")
    return kind, key_for(kind, metadata.get("namespace") or namespace, metadata["name"]), manifest


def answer_to(obj: Manifest, answer: bytes) -> Resource | Json:
    """Where the server only says that it succeeded, that is what was sent."""
    parsed = parse(answer)
    if parsed.get("kind") == "TokenRequest":
        note_secret(parsed.get("status", {}).get("token", ""))
    if parsed.get("kind") == "Status":
        return obj if isinstance(obj, Resource) else to_manifest(obj)
    return as_given(obj, answer)


async def scale(api: Api, kind: Kind, key: Key, uid: str, replicas: int, dry_run: bool) -> None:
    if not uid:
        await api.patch(kind, key, {"spec": {"replicas": replicas}}, subresource="scale", dry_run=dry_run)
        return
    # The scale of a custom kind ignores a UID in a merge patch.
    steps = [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "add", "path": "/spec/replicas", "value": replicas},
    ]
    try:
        await api.patch(kind, key, steps, content_type=JSON_PATCH, subresource="scale", dry_run=dry_run)
    except Invalid as error:
        if not refusal_of(error).is_failed_test:
            raise
        raise Conflict(
            f"Cannot scale {kind.name} {key}: a newer one has taken its name.", status=409
        ) from None
