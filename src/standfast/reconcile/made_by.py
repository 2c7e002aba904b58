"""Which step, timer or daemon made a child, so that `prune` can spare it."""

from contextvars import ContextVar
from typing import Any

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json
from standfast.reconcile.long_work.progress import digest_of

MADE_BY = "standfast.dev/made-by"

current_maker: ContextVar[str] = ContextVar("current_maker", default="")


class StepMarks(set[str]):
    """A child's mark names its step and key, after a line for each step around that one.

    Those lines have no key: an inner step may stay done while the outer one runs under a new key.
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
        return f"{maker.rpartition('/')[0]}/\n{mark}" if maker.startswith("step/") else maker


class MarkingApi(Api):
    """For `ctx.client`, whose children are pruned like any other."""

    async def create(self, kind: Kind, key: Key, manifest: Json, **options: Any) -> bytes:
        return await super().create(kind, key, _marked(manifest), **options)

    async def apply(self, kind: Kind, key: Key, manifest: Json, **options: Any) -> bytes:
        return await super().apply(kind, key, _marked(manifest), **options)


def _marked(manifest: Json) -> Json:
    metadata, maker = manifest.get("metadata") or {}, current_maker.get()
    if not (maker and any(each.get("controller") for each in metadata.get("ownerReferences") or ())):
        return manifest
    annotations = (metadata.get("annotations") or {}) | {MADE_BY: maker}
    return manifest | {"metadata": metadata | {"annotations": annotations}}
