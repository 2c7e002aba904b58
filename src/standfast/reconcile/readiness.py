"""Whether an object has rolled out, by its own status. No I/O."""

from collections.abc import Mapping
from typing import Any

from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import to_manifest
from standfast.reconcile.outcomes import Waiting


def require_ready(*objects: Resource | Mapping[str, Any] | None) -> None:
    for obj in objects:
        if obj is None:
            raise Waiting("ChildMissing", "An object that is needed does not exist yet.")
        manifest = to_manifest(obj)
        for condition in (manifest.get("status") or {}).get("conditions") or ():
            if condition["type"] in ("Ready", "Available") and condition["status"] != "True":
                raise Waiting(
                    "ChildNotReady", f"{manifest['kind']} {manifest['metadata']['name']} is not ready."
                )
