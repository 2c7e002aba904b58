"""Serves Widgets, and reads every Pod besides."""

from widgets import operator  # type: ignore[import-not-found]

from standfast import Context
from standfast.kinds.core_v1 import Pod

restarts: dict[str, int] = {}


@operator.reconcile(Pod)  # type: ignore[untyped-decorator]
async def read(pod: Pod, ctx: Context) -> None:
    restarts[pod.metadata.name] = sum(each.restart_count or 0 for each in pod.status.container_statuses or ())
