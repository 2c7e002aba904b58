"""Which step, timer or daemon made a child, so that `prune` can spare it."""

from collections.abc import Collection
from contextvars import ContextVar
from typing import Any

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.long_work.progress import digest_of

MADE_BY = "standfast.dev/made-by"

current_maker: ContextVar[str] = ContextVar("current_maker", default="")

_MADE_BY_BYTES = MADE_BY.encode()
_STEP = "step/"
_MOST_OTHER_STEPS = 32


class StepMarks(set[str]):
    """A child's mark names its step and key, after a line for each step around that one.

    Those lines have no key: an inner step may stay done while the outer one runs under a new key.
    The lines of other steps that asked for the child come first. Any line spares it.
    """

    def add_step(self, name: str, key: str) -> str:
        self.update((f"step/{name}/", mark := f"step/{name}/{digest_of(key)[:12]}"))
        return mark

    def __contains__(self, maker: object) -> bool:
        return not self.isdisjoint(str(maker).splitlines())

    @staticmethod
    def within(maker: str, mark: str) -> str:
        if not maker:
            return mark
        return f"{maker.rpartition('/')[0]}/\n{mark}" if maker.startswith(_STEP) else maker


class MarkingApi(Api):
    """For `ctx.client`, whose children are pruned like any other."""

    async def create(self, kind: Kind, key: Key, manifest: Json, **options: Any) -> bytes:
        return await super().create(kind, key, marked(manifest), **options)

    async def apply(self, kind: Kind, key: Key, manifest: Json, **options: Any) -> bytes:
        return await super().apply(kind, key, marked(manifest), **options)


def marked(manifest: Json, live: bytes | None = None) -> Json:
    """With the current maker's mark, if it is a child. `live` is the one that exists."""
    if not ((maker := current_maker.get()) or (live and _MADE_BY_BYTES in live)):
        return manifest
    metadata = manifest.get("metadata") or {}
    mark = _joined(_mark_of(parse(live)), maker) if live else maker
    if not (mark and any(each.get("controller") for each in metadata.get("ownerReferences") or ())):
        return manifest
    annotations = (metadata.get("annotations") or {}) | {MADE_BY: mark}
    return manifest | {"metadata": metadata | {"annotations": annotations}}


def mark_of_found(live: bytes) -> str | None:
    """The mark that a child lacks, which the current step asks for but does not write."""
    if not (maker := current_maker.get()).startswith(_STEP):
        return None
    old = _mark_of(parse(live))
    return None if _is_for_good(old) or (new := _joined(old, maker)) == old else new


def is_spared(child: Json, skipped: Collection[str]) -> bool:
    return _is_for_good(mark := _mark_of(child)) or mark in skipped


def _mark_of(child: Json) -> str:
    mark: str = (child["metadata"].get("annotations") or {}).get(MADE_BY, "")
    return mark


def _is_for_good(mark: str) -> bool:
    """A timer's or a daemon's."""
    return bool(mark) and not mark.startswith(_STEP)


def _joined(old: str, maker: str) -> str:
    if _is_for_good(maker):
        return maker if old else ""  # a child of the handler's stays unmarked, or the two would fight over it
    ours, theirs = maker.splitlines(), [] if _is_for_good(old) else old.splitlines()
    if set(ours) <= set(theirs):  # as with the handler itself, which has no line
        return "\n".join(theirs)
    step = ours[-1].rpartition("/")[0]

    def is_outdated(line: str) -> bool:
        its_step, _, key = line.rpartition("/")
        return line in ours or (its_step == step and key != "")

    return "\n".join([line for line in theirs if not is_outdated(line)][:_MOST_OTHER_STEPS] + ours)
