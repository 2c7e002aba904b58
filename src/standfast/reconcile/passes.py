"""One pass over one object, from reading it to writing its status."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
from typing import TYPE_CHECKING, Any

import msgspec

from standfast.client.errors import Invalid
from standfast.client.events import Notice
from standfast.kinds.base.model import on_assignment
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import InvalidObject, Json, decode, parse, plain
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.children.children import Children
from standfast.reconcile.cluster import Observer
from standfast.reconcile.context import AfterPass, Context
from standfast.reconcile.declaration import Handler, check_version, has_fields
from standfast.reconcile.memory import Failure, Memory
from standfast.reconcile.outcomes import RECONCILED, NotReady, Stalled, Verdict, timed_out, verdict_on
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.primary import Primary
from standfast.reconcile.queue import Result
from standfast.reconcile.status_edit import Assignments, StatusEdit, new_condition
from standfast.reconcile.user_code import Call, Overdue, call_in_own_task, is_being_cancelled
from standfast.support.errors import StandfastError
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller

_encode = msgspec.json.Encoder().encode
_READY = new_condition("Ready", True, RECONCILED.reason, RECONCILED.message)
_SAME_FAILURE = 300.0  # for so long, an error whose text varies is shown with its first text
_LOOK_AGAIN = 1.0


class Pass:
    def __init__(self, controller: Controller, raw: bytes, memory: Memory, writes: OwnWrites) -> None:
        self._controller = controller
        self._tenure = controller.tenure
        self._declared = declared = controller.declared
        self.memory = memory
        self._writes = writes
        self.primary = Primary(self._tenure, declared.kind, raw, writes)
        self.verdict = RECONCILED
        self.overdue_call: Call | None = None
        meta = self.primary.meta
        self._log = ObjectLog(kind=declared.kind.name, namespace=meta.namespace, name=meta.name)
        self._after_pass = AfterPass(declared.has_conditions)
        self._is_void = False
        self._ready_tells_verdict = False

    async def run(self) -> Result:
        """Raises only when cancelled."""
        if not self._has_work():
            return Result()
        try:
            self.verdict = await (
                self._observed(each) if (each := self._tenure.cluster.observer) else self._handle()
            )
            if not self._is_void and self._has_something_to_write():
                await self._conclude()
        except LeadershipLost:
            return Result(failed=True)
        except Exception as error:
            self._overrule(error)
        if not self.verdict.origin:
            self.memory.failure = None
        self._report(self.verdict)
        if self.verdict.after is not None:
            self._after_pass.requeue(self.verdict.after)
        return Result(failed=self.verdict.retry, after=self._after_pass.requeue_after)

    @property
    def _is_deleting(self) -> bool:
        return self.primary.meta.deletion_timestamp is not None

    def _has_work(self) -> bool:
        if self._is_deleting:
            return self.primary.has_finalizer
        if self._declared.fields and not has_fields(parse(self.primary.raw), self._declared.fields):
            return False
        # An object that no longer matches stays in the cache only to be finalized.
        return not self._declared.labels or self._declared.labels.matches(self.primary.meta.labels or {})

    async def _observed(self, observer: Observer) -> Verdict:
        meta, verdict = self.primary.meta, None
        observer.handler_began(self._declared.kind, meta)
        try:
            return (verdict := await self._handle())
        finally:
            observer.handler_ended(meta, verdict)

    async def _handle(self) -> Verdict:
        try:
            await self._call_handler()
        except BaseException as error:
            if is_being_cancelled():
                raise asyncio.CancelledError from error
            self.overdue_call = error.call if isinstance(error, Overdue) else None
            self._tenure.term.fence.check()
            return timed_out(self._declared.timeout) if isinstance(error, Overdue) else verdict_on(error)
        return RECONCILED

    async def _call_handler(self) -> None:
        declared = self._declared
        if self._is_deleting and not await self.primary.is_being_deleted():
            self._is_void = True  # the cache is out of date
            return
        if self._is_deleting and declared.finalize is None:
            self._log.warning("Removing a finalizer that this version of the operator has no handler for.")
            return
        if declared.version and not self._is_deleting:
            check_version(parse(self.primary.raw), declared.version)
        obj = self._decode()
        if declared.finalize and not self.primary.has_finalizer:
            if not await self.primary.add_finalizer():
                self._is_void = True  # deleted before any work was done for it
                return
            if declared.version:  # it may have been edited meanwhile
                check_version(parse(self.primary.raw), declared.version)
            obj = self._decode()
        handler = declared.finalize if self._is_deleting else declared.reconcile
        if handler:
            await self._call(handler, obj)

    def _decode(self) -> Resource:
        try:
            return decode(self._declared.cls, self.primary.raw)
        except InvalidObject as error:
            raise Stalled("InvalidObject", str(error)) from None

    async def _call(self, handler: Handler, obj: Resource) -> None:
        declared, meta, edit = self._declared, self.primary.meta, self._after_pass.status
        controller, writes = self._controller, self._writes
        for source in controller.sources:
            source.track(self.primary.key, obj)
        children = Children(
            self._tenure,
            declared,
            self.primary,
            writes,
            self.memory,
            self._log,
            controller.followers,
            edit,
            self._after_pass.notices,
        )
        assignments = Assignments(writes)
        on_assignment.set(assignments)
        found = _encode(getattr(obj, "status", None))
        ready_before = _ready_of(obj) if declared.keeps_ready else None
        ctx = Context(self._tenure, self._log, meta, children, self._after_pass, writes)
        try:
            await call_in_own_task(handler, obj, ctx, limit=controller.time_limit)
        except NotReady as outcome:
            children.raise_failures(beside=outcome)
            raise
        finally:
            left = _encode(getattr(obj, "status", None))
            if declared.keeps_ready or left != found or edit.conditions or writes.primary:
                edit.stored, start = self.primary.status, _as_status(found)
                edit.before = assignments.status_before(obj, start)
                edit.after = start if left == found else _as_status(left)
        if declared.keeps_ready and (ready := _ready_of(obj)):
            was_changed_in_place = left != found and plain(ready) not in edit.before.get("conditions", ())
            is_edited = ready is not ready_before or was_changed_in_place
            if is_edited and "Ready" not in edit.conditions:
                ok = None if ready.status == "Unknown" else ready.status == "True"
                edit.set_condition("Ready", ok, ready.reason, ready.message)
        children.forget_unwanted()
        if declared.prune and not self._is_deleting and not await children.prune(map(kind_of, declared.owns)):
            self._after_pass.requeue(_LOOK_AGAIN)
        children.raise_failures()

    def _has_something_to_write(self) -> bool:
        is_plain = self.verdict.ready and not (self._declared.keeps_ready or self._is_deleting)
        return not is_plain or bool(self._after_pass.notices) or not self._after_pass.status.is_empty

    async def _conclude(self) -> None:
        try:
            await self._write_what_is_accepted()
        except LeadershipLost:
            raise
        except StandfastError as error:
            self._overrule(error)
        await self._post_events()
        if self._is_deleting and self.verdict.ready:
            await self.primary.remove_finalizer()
            self._log.info("Finalized.")

    async def _write_what_is_accepted(self) -> None:
        try:
            await self._write_status(self._after_pass.status)
        except Invalid as error:
            # What the handler put in the status is refused. Say so in a status without it.
            self._overrule(error)
            await self._write_status(StatusEdit())

    async def _write_status(self, edit: StatusEdit) -> None:
        verdict = self._shown_verdict()
        # An operator that only finalizes would never turn Ready true again, so it waits for the deletion.
        has_say = not verdict.ready if self._is_deleting else self._declared.reconcile is not None
        sets_ready = self._declared.keeps_ready and has_say
        if sets_ready:
            edit.generation = self.primary.meta.generation or 0
            if verdict.ready:
                edit.conditions.setdefault("Ready", _READY)
            else:
                edit.set_condition("Ready", False, verdict.reason, verdict.message)
        await self.primary.write_status(edit, self.memory, self._declared.resync)
        self._ready_tells_verdict = sets_ready

    async def _post_events(self) -> None:
        notices, verdict = self._after_pass.notices, self._shown_verdict()
        if verdict.level >= logging.WARNING and not self._ready_tells_verdict:
            notices.append(Notice(verdict.reason, verdict.message, warning=True))
        for notice in notices:
            await self._tenure.events.post(
                self._declared.kind, self.primary.key, self.primary.meta.uid, notice
            )

    def _shown_verdict(self) -> Verdict:
        """An error's text may hold a time or a request's id, which would cost a write for each retry."""
        if not (verdict := self.verdict).origin:
            return verdict
        shown, now = self.memory.failure, self._tenure.api.clock.now()
        origin = hash((verdict.origin, self.primary.meta.generation))
        if shown is None or shown.origin != origin or now > shown.since + _SAME_FAILURE:
            shown = self.memory.failure = Failure(origin, verdict.message, now)
        return dataclasses.replace(verdict, message=shown.message)

    def _overrule(self, error: Exception) -> None:
        """A write after the handler failed. What the handler met must not get lost."""
        if not self.verdict.ready:
            self._report(self.verdict)
        self.verdict = verdict_on(error)

    def _report(self, verdict: Verdict) -> None:
        """Logs what is new, since the same verdict comes back with each retry and resync."""
        text = "" if verdict.ready else f"{verdict.reason}: {verdict.message}"
        is_new = text != self.memory.last_logged
        self.memory.last_logged = text
        if verdict.ready:
            self._log.log(logging.INFO if is_new else logging.DEBUG, "Reconciled.")
        elif is_new:
            self._log.log(verdict.level, "%s", text, exc_info=verdict.bug)
        else:
            self._log.log(verdict.level if verdict.retry else logging.DEBUG, "Still %s", text)


def _as_status(encoded: bytes) -> Json:
    return parse(encoded) if encoded.startswith(b"{") else {}


def _ready_of(obj: Any) -> Any:
    conditions = obj.status.conditions if obj.status else ()
    for condition in reversed(conditions):
        if condition.type == "Ready":
            return condition
    return None
