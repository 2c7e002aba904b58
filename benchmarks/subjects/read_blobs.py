"""Reads every ConfigMap, and says so once it has seen COUNT of them."""

import os

from standfast import Context, Operator
from standfast.kinds.core_v1 import ConfigMap

COUNT = int(os.environ["COUNT"])
operator = Operator("read-blobs")
seen: dict[str, int] = {}


@operator.reconcile(ConfigMap)
async def read(blob: ConfigMap, ctx: Context) -> None:
    seen[blob.metadata.name] = sum(map(len, (blob.data or {}).values()))
    if len(seen) == COUNT:
        print("ALL SEEN", flush=True)
