"""Deleting a child whose immutable fields differ, once it is sure that the new one can take its place."""

import contextlib
from contextlib import aclosing

from standfast.cache.entry import Meta, meta_of
from standfast.client.address import Collection, Key
from standfast.client.api import Api
from standfast.client.errors import AlreadyExists, Invalid
from standfast.client.selectors import Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, plain
from standfast.reconcile.fields import applied_entry
from standfast.reconcile.outcomes import Immutable, Waiting

_STATEFUL_SET = "statefulsets.apps"
# No volume and no custom object goes with any of these.
_RESOURCES = {
    "clusterrolebindings.rbac.authorization.k8s.io",
    "configmaps",
    "daemonsets.apps",
    "deployments.apps",
    "ingressclasses.networking.k8s.io",
    "jobs.batch",
    "priorityclasses.scheduling.k8s.io",
    "rolebindings.rbac.authorization.k8s.io",
    "runtimeclasses.node.k8s.io",
    "secrets",
    "services",
    _STATEFUL_SET,
    "storageclasses.storage.k8s.io",
}
_DATA = ("data", "binaryData")
_TOKEN = "kubernetes.io/service-account-token"  # a controller fills it in again
_MOST_KEYS_SHOWN = 5
_POD = Kind("", "v1", "Pod", "pods")
_LOOK_AGAIN = 5.0  # for a kind that is not watched


def refused(cause: Immutable, why: str) -> Immutable:
    return Immutable(f"{cause.message} recreate=True does not delete it, because {why}")


def lingering(kind: Kind, child: Meta) -> Waiting:
    finalizers = child.finalizers or ()
    message = f"{kind.name} {child.key} is being deleted, and is made again once it is gone."
    if finalizers:
        message += f" It waits for the finalizers {', '.join(finalizers)}."
    if "orphan" in finalizers:
        message += " Only the garbage collector of kube-controller-manager removes orphan."
    return Waiting("Recreating", message, after=_LOOK_AGAIN)


def delete_options(kind: Kind) -> Json:
    """Orphaned, a StatefulSet's Pods and claims stay, and the new one adopts them."""
    return {"propagationPolicy": "Orphan"} if kind.resource == _STATEFUL_SET else {}


async def objection(api: Api, kind: Kind, key: Key, body: Json, live: Json) -> str | None:
    """Why `live` must not be deleted for `body`. Raises `Forbidden` where a right is missing."""
    if kind.resource not in _RESOURCES:
        return f"data may be lost with a {kind.name}."
    if lost := _keys_of_others(body, live, api.field_manager):
        keys = ", ".join(lost[:_MOST_KEYS_SHOWN])
        return f"keys that no apply gave would be lost: {keys}. Give them too, or remove them."
    spec = body.get("spec") or {}
    # A crash after the delete would lose the count, so it is not carried over.
    if "replicas" not in spec and (replicas := (live.get("spec") or {}).get("replicas", 1)) > 1:
        return f"it has {replicas} replicas, and a new one would start with 1. Give spec.replicas."
    try:
        # The server looks at the name last, after validation and admission.
        with contextlib.suppress(AlreadyExists):
            await api.create(kind, key, _without_held_ports(body, live), dry_run=True)
    except Invalid as error:
        return f"the server would refuse the new one. {error}"
    if kind.resource == _STATEFUL_SET and await _misses_pods(api, key, spec["selector"], live):
        return "the new selector does not match its Pods. Add the labels to the Pod template first."
    return None


def _keys_of_others(body: Json, live: Json, manager: str) -> list[str]:
    """Of a Secret or a ConfigMap, which may hold the only copy of a password."""
    if live.get("type") == _TOKEN:
        return []
    applied = (applied_entry(live, manager, body["apiVersion"]) or {}).get("fieldsV1") or {}
    given = {key for part in _DATA for key in body.get(part) or ()}
    return [
        key
        for part in _DATA
        for key in live.get(part) or ()
        if key not in given and f"f:{key}" not in applied.get(f"f:{part}", ())
    ]


def _without_held_ports(body: Json, live: Json) -> Json:
    """The server would refuse a Service for the node ports that the old one still holds."""
    if body["kind"] != "Service":
        return body
    trial: Json = plain(body)
    spec, old = trial.get("spec") or {}, live["spec"]
    held = {old.get("healthCheckNodePort"), *(port.get("nodePort") for port in old.get("ports") or ())}
    for holder, field in [
        (spec, "healthCheckNodePort"),
        *((port, "nodePort") for port in spec.get("ports", ())),
    ]:
        if holder.get(field) in held:
            holder.pop(field, None)
    return trial


async def _misses_pods(api: Api, key: Key, selector: Json, live: Json) -> bool:
    spec, status = live["spec"], live.get("status") or {}
    old, new, count = Selector.parse(spec["selector"]), Selector.parse(selector), status.get("replicas", 0)
    if set(new.requirements) <= set(old.requirements) or not (spec["replicas"] or count):
        return False
    if not new.matches(spec["template"]["metadata"].get("labels") or {}):
        return True
    is_observed = status.get("observedGeneration") == live["metadata"]["generation"]
    if not status.get("observedGeneration") or (is_observed and status.get("updatedReplicas", 0) == count):
        return False
    # Some are from an earlier template, whose labels only they can tell.
    async with aclosing(api.pages(Collection(_POD, key.namespace, old), metadata_only=True)) as pages:
        async for page in pages:
            for pod in (meta_of(bytes(item)) for item in page.items or ()):
                is_member = pod.controller is not None and pod.controller.uid == live["metadata"]["uid"]
                if is_member and not new.matches(pod.labels or {}):
                    return True
    return False
