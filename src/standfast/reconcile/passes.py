"""One pass over one object: its finalizer, its handler, pruning and `Ready`."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from standfast.client.events import Notice
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import parse, plain
from standfast.reconcile.cluster import Observer
from standfast.reconcile.declaration import Handler, check_version
from standfast.reconcile.outcomes import RECONCILED, Paused, Verdict, Waiting
from standfast.reconcile.pause import pause_in
from standfast.reconcile.queue import Result
from standfast.reconcile.status_edit import StatusEdit, new_condition
from standfast.reconcile.visit import Visit

_READY = new_condition("Ready", True, RECONCILED.reason, RECONCILED.message)
_LOOK_AGAIN = 1.0


class Pass(Visit):
    async def run(self) -> Result:
        if not self.has_work:
            self.is_void = True
            self._name_other_finalizers()
            return Result()
        result = await super().run()
        if self.verdict.after is None:
            return result
        self.after_pass.requeue(self.verdict.after)
        return Result(after=self.after_pass.requeue_after)

    @property
    def _is_deleting(self) -> bool:
        return self.primary.meta.deletion_timestamp is not None

    @property
    def has_work(self) -> bool:
        primary = self.primary
        if self._is_deleting and (primary.has_finalizer or not primary.has_inherited_finalizer):
            return primary.has_finalizer
        # An object that no longer matches stays in the cache only to be finalized.
        return self.declared.selects(primary.raw, primary.meta.labels)

    def _handle(self) -> Coroutine[Any, Any, Verdict]:
        observer = self.tenure.cluster.observer
        return self._observed(observer) if observer else super()._handle()

    async def _observed(self, observer: Observer) -> Verdict:
        meta, verdict = self.primary.meta, None
        observer.handler_began(self.declared.kind, meta)
        try:
            return (verdict := await super()._handle())
        finally:
            observer.handler_ended(meta, verdict)

    async def _work(self) -> None:
        declared, is_deleting = self.declared, self._is_deleting
        if self.primary.meta.annotations and (text := pause_in(self.primary.raw)) is not None:
            raise Paused(text)
        if is_deleting and not await self.primary.is_being_deleted():
            self.is_void = True  # the cache is out of date
            return
        if is_deleting and (daemons := self.controller.daemons):
            for name in await daemons.outwait(self.primary.key, timeout=_LOOK_AGAIN):
                raise Waiting("DaemonRunning", f"Daemon {name} has yet to end.", after=_LOOK_AGAIN)
        if is_deleting and declared.finalize is None:
            self.log.warning("Removing a finalizer that this version of the operator has no handler for.")
            return
        if declared.version and not is_deleting:
            check_version(parse(self.primary.raw), declared.version)
        obj = self._decode()
        if declared.finalize and not is_deleting and self.primary.needs_finalizer:
            if not await self.primary.add_finalizer():
                self.is_void = True  # deleted meanwhile, which brings another pass
                return
            if (text := pause_in(self.primary.raw)) is not None:  # it may have been edited meanwhile
                raise Paused(text)
            if declared.version:
                check_version(parse(self.primary.raw), declared.version)
            obj = self._decode()
        handler = declared.finalize if is_deleting else declared.reconcile
        if handler:
            await self._call(handler, obj)

    async def _call(self, handler: Handler, obj: Resource) -> None:
        declared, controller, edit = self.declared, self.controller, self.after_pass.status
        for source in controller.sources:
            source.track(self.primary.key, obj)
        ready_before = _ready_of(obj) if declared.keeps_ready else None
        await self._call_with_children(handler, obj, controller.time_limit, controller.followers)
        if declared.keeps_ready and (ready := _ready_of(obj)):
            is_edited = ready is not ready_before or (
                edit.after != edit.before and plain(ready) not in edit.before.get("conditions", ())
            )
            if is_edited and "Ready" not in edit.conditions:
                ok = None if ready.status == "Unknown" else ready.status == "True"
                edit.set_condition("Ready", ok, ready.reason, ready.message)
        may_have_children = self._children or declared.prune or self.memory or declared.keeps_ready
        if may_have_children:
            await self._tidy_children()

    async def _tidy_children(self) -> None:
        declared = self.declared
        self.children.forget_unwanted()
        if declared.prune and not self._is_deleting:
            spared = self._steps.marks if self._steps else ()
            if not await self.children.prune(map(kind_of, declared.owns), spared):
                self.after_pass.requeue(_LOOK_AGAIN)
        self.children.raise_failures()

    def _has_something_to_write(self) -> bool:
        shows_ready = self.declared.keeps_ready and not self._leaves_status_ready
        is_plain = self.verdict.ready and not (shows_ready or self._is_deleting)
        has_more = bool(self.after_pass.notices) or not self.after_pass.status.is_empty
        return not self.is_void and (not is_plain or has_more)

    async def _conclude(self) -> None:
        shows_ready = self.declared.keeps_ready and self.declared.reconcile
        if self.verdict.is_paused and not shows_ready and not self.memory.last_logged.startswith("Paused"):
            self.after_pass.notices.append(Notice("Paused", self.verdict.message, warning=False))
        await super()._conclude()
        if (edit := self.after_pass.status).conditions == {"Ready": _READY} and edit.is_stored:
            self.memory.ready_as = hash(self.primary.raw)
        if self._is_deleting and self.verdict.ready:
            others = await self.primary.remove_finalizer()
            self.log.info("Finalized.%s", f" {_waits_for(others)}" if others else "")

    def _show(self, verdict: Verdict, edit: StatusEdit) -> bool:
        # An operator that only finalizes would never turn Ready true again, so it waits for the deletion.
        has_say = not verdict.ready if self._is_deleting else self.declared.reconcile is not None
        if not (self.declared.keeps_ready and has_say):
            return False
        edit.generation = self.primary.meta.generation or 0
        if verdict.ready:
            edit.conditions.setdefault("Ready", _READY)
        else:
            edit.set_condition("Ready", None if verdict.is_paused else False, verdict.reason, verdict.message)
        return True

    def _name_other_finalizers(self) -> None:
        """Not for the likes of Pods, which have other controllers' finalizers as a matter of course."""
        meta, declared = self.primary.meta, self.declared
        if (
            self._is_deleting
            and meta.finalizers
            and (declared.finalize or declared.kind.group not in _BUILT_IN)
        ):
            if (text := _waits_for(meta.finalizers)) != self.memory.last_logged:
                self.log.info("%s", text)
            self.memory.last_logged = text


_BUILT_IN = ("", "apps", "batch")


def _waits_for(finalizers: tuple[str, ...]) -> str:
    return (
        f"Its deletion waits for another's finalizer: {', '.join(finalizers)}. If that is a former "
        "operator's, list it in Operator(inherits=[...]), and have a finalize handler."
    )


def _ready_of(obj: Any) -> Any:
    conditions = obj.status.conditions if obj.status else ()
    for condition in reversed(conditions):
        if condition.type == "Ready":
            return condition
    return None
