"""Saying why an object is slowed down."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from standfast.client.address import Key
from standfast.client.errors import ApiError
from standfast.client.events import Notice
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import parse
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.brake import Loop, Target
from standfast.reconcile.fields import Path, owners_of, show_paths
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure


async def report_loop(tenure: Tenure, kind: Kind, key: Key, uid: str, loop: Loop, log: ObjectLog) -> None:
    """Call it before the next write, while the other writer's version stands and shows who that is."""
    target, written = next(iter(loop.written.items()))
    others = [] if loop.is_own else await _other_managers(tenure, target, written)
    if others and all(name.startswith("kubectl") for name in others):
        loop.rounds = 0  # a person, or a script, does not answer our writes
    if not loop.is_certain:
        return
    what, fields = f"{target[0].name} {target[1]}", show_paths(written)
    if not fields:
        who = (
            "Each pass creates or deletes"
            if loop.is_own
            else "Another writer keeps undoing our creating or deleting"
        )
        news = f"{who} {what}, which brings the next pass."
    elif others or loop.is_undone:
        who = f"The field manager {', '.join(others)}" if others else "Another writer"
        news = f"{who} keeps changing {fields} of {what} back. Leave that to one of the two."
    else:
        news = f"Each pass gives {fields} of {what} a new value, which brings the next pass. Keep it steady."
    notice = Notice("WriteLoop", f"{news} These passes are slowed down.", warning=True)
    loop.is_reported = True
    log.warning("%s: %s", notice.reason, notice.message)
    with contextlib.suppress(LeadershipLost):
        await tenure.events.post(kind, key, uid, notice)


async def _other_managers(tenure: Tenure, target: Target, paths: Iterable[Path]) -> list[str]:
    try:
        live = parse(await tenure.api.get(*target))  # the cache keeps no other manager's entry
    except ApiError:
        return []
    entries = [each for each in owners_of(live, paths) if each.get("manager") != tenure.api.field_manager]
    latest = max((each.get("time", "") for each in entries), default="")
    return sorted({each.get("manager", "") for each in entries if each.get("time", "") == latest})
