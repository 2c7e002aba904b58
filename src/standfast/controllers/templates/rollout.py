"""Applying a config's outputs, each order once those before it are ready.

A condition records which were applied and which Jobs have finished. Every installed CRD has room for one.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from standfast import Context, Stalled, Waiting
from standfast.controllers.templates.kind import Config
from standfast.controllers.templates.outputs import Output, recorded

_RECORD = "OutputsApplied"


async def roll_out(config: Config, ctx: Context, outputs: Sequence[Output], waits_for_all: bool) -> None:
    """Raises unless every output was reached, so that nothing is pruned before then."""
    stored = recorded(config, _RECORD)
    first = min((each.order for each in outputs), default=0)
    finished = {each for each in outputs if each.runs_once and each.finished in stored}
    due = sorted((each for each in outputs if each not in finished), key=lambda each: each.order)
    record = {each.finished for each in finished}
    record |= stored.intersection(each.applied for each in due if each.order > first)

    def note_record() -> None:
        if (record or stored) and not ctx.planning:
            ctx.condition(_RECORD, True, reason="Recorded", message=" ".join(sorted(record)))

    for each in finished:
        await ctx.spare(each.manifest)
    by_id = {id(each.manifest): each for each in due}
    await ctx.rehearse(
        [each.manifest for each in due],
        recreate=lambda manifest: by_id[id(manifest)].recreate,
        keep=lambda manifest: by_id[id(manifest)].keep,
    )
    if record != stored:  # first, or a crash and a rollback would make an old entry pass for true
        note_record()
        await ctx.save_status()
    awaited: Waiting | Stalled | None = None
    live: list[dict[str, Any]] = []
    try:
        for order, group in itertools.groupby(due, lambda each: each.order):
            # A plan shows all that would come, and nothing gets ready in it.
            awaited = awaited or (None if ctx.planning else _lack(ctx, live))
            is_reached = awaited is None
            for each in group:
                if not (is_reached or each.applied in record):  # one that is, is only repaired
                    continue
                try:
                    answer = await _apply(ctx, each)
                except Waiting as wait:
                    if wait.reason != "Recreating":
                        raise
                    awaited = awaited or wait
                    continue
                if order > first:
                    record.add(each.applied)
                live.append(answer)
                if each.runs_once and not _lack(ctx, [answer]):
                    record.discard(each.applied)
                    record.add(each.finished)
    finally:
        note_record()
    if awaited:
        raise awaited
    if waits_for_all and (lack := _lack(ctx, live)):  # not raised: all are applied, so pruning is due
        ctx.condition("Ready", False, reason=lack.reason, message=lack.message)


async def apply_first(ctx: Context, outputs: Sequence[Output], namespace: str) -> None:
    """Makes that Namespace, if it is one of the outputs."""
    for each in outputs:
        if each.is_a("v1", "Namespace") and each.manifest["metadata"]["name"] == namespace:
            await _apply(ctx, each)


async def _apply(ctx: Context, output: Output) -> dict[str, Any]:
    return await ctx.apply(output.manifest, recreate=output.recreate, keep=output.keep)


def _lack(ctx: Context, live: Sequence[dict[str, Any]]) -> Waiting | Stalled | None:
    try:
        ctx.require_ready(*live)
    except (Waiting, Stalled) as lack:
        return lack
    return None
