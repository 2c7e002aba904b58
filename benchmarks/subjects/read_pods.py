"""Reads every Pod, and says so once it has seen COUNT of them."""

import os

from standfast import Context, Operator
from standfast.kinds.core_v1 import Pod

COUNT = int(os.environ["COUNT"])
operator = Operator("read-pods")
seen: dict[str, int] = {}


@operator.reconcile(Pod)
async def read(pod: Pod, ctx: Context) -> None:
    is_new = pod.metadata.name not in seen
    seen[pod.metadata.name] = sum(len(each.image or "") for each in pod.spec.containers)
    if is_new and len(seen) == COUNT:
        print("ALL SEEN", flush=True)
