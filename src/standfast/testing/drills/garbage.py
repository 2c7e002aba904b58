"""What a cluster's own controllers would remove. No I/O.

The real garbage collector takes up to 30 s to learn of a CRD, and no drill could tell when it is done.
"""

import re
from collections.abc import Mapping, Sequence

from standfast.kinds.base.wire import Json

_KUBERNETES_OWN = re.compile(r"orphan|foregroundDeletion|([a-z.]+\.)?kubernetes\.io/.+")


def collectable(objects: Sequence[Json], seen: Mapping[str, Json]) -> list[Json]:
    """Those that get a delete. `seen` has every object that the run has had, by UID."""
    alive = {each["metadata"]["uid"] for each in objects}
    closing = {
        each["metadata"]["name"] for each in objects if each["kind"] == "Namespace" and _is_leaving(each)
    }

    def is_lost(child: Json, uid: str) -> bool:
        if uid not in seen or uid in alive:
            return False
        # An owner in a namespace is never resolved for a child that has none.
        return bool(child["metadata"].get("namespace") or not seen[uid]["metadata"].get("namespace"))

    return [
        each
        for each in objects
        if not _is_leaving(each)
        and (
            each["metadata"].get("namespace") in closing
            or (
                (owners := each["metadata"].get("ownerReferences"))
                and all(is_lost(each, o["uid"]) for o in owners)
            )
        )
    ]


def finishable(objects: Sequence[Json]) -> list[Json]:
    """Those that are being deleted, and wait only for a controller of Kubernetes' own."""
    in_use = {each["metadata"].get("namespace") for each in objects}
    return [
        each
        for each in objects
        if _is_leaving(each)
        and all(map(_KUBERNETES_OWN.fullmatch, each["metadata"].get("finalizers", ())))
        and not (each["kind"] == "Namespace" and each["metadata"]["name"] in in_use)
    ]


def _is_leaving(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]
