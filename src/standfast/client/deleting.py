"""The options of a delete, the guard on deleting many, and evictions."""

import re

from standfast.client.address import Collection
from standfast.client.api import Api
from standfast.client.errors import Conflict, NotFound, refusal_of
from standfast.client.pods.target import POD, PodTarget
from standfast.kinds.base.wire import Json
from standfast.support.errors import UsageError

_FIELD_TERM = re.compile(r"\w!?=")  # to the server, a selector that names no field matches all


def delete_options(propagation: str, grace_period: int | None, uid: str = "") -> Json:
    options: Json = {"propagationPolicy": propagation}
    if grace_period is not None:
        options["gracePeriodSeconds"] = grace_period
    if uid:
        options["preconditions"] = {"uid": uid}
    return options


def check_extent(collection: Collection, namespace: str | None, everything: bool) -> None:
    """Refuses to delete more than the caller can have meant."""
    kind = collection.kind
    if namespace and not kind.namespaced:
        raise UsageError(f"{kind.name} has no namespaces, so namespace= would spare nothing. Leave it out.")
    if namespace == "" and kind.namespaced:
        raise UsageError(
            f"namespace= is empty. Name one, or leave it out to delete in {collection.namespace}."
        )
    if not (collection.labels or _FIELD_TERM.search(str(collection.fields)) or everything is True):
        raise UsageError(
            f"With no selector, this would delete all {collection}. Give labels= or fields=, or "
            "everything=True if you mean that."
        )


async def evict(api: Api, pod: PodTarget, grace_period: int | None, dry_run: bool) -> bool:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": pod.key._asdict(),
        "deleteOptions": delete_options("Background", grace_period, pod.uid),
    }
    try:
        await api.post(POD, pod.key, "eviction", eviction, dry_run=dry_run)
    except NotFound as error:
        if refusal_of(error).message.startswith("poddisruptionbudgets"):
            raise Conflict(f"{error}. It was deleted meanwhile: try again.", status=error.status) from None
        return False
    return True
