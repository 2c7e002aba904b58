"""One call of users' code with one object, and the writing of what it leaves: a pass, a timer or a daemon."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from standfast.cache.view import Index
from standfast.client.address import Key
from standfast.client.errors import Invalid
from standfast.client.events import Notice
from standfast.client.patches import replay
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.model import on_assignment
from standfast.kinds.base.resource import Resource
from standfast.kinds.base.wire import InvalidObject, Json, decode, parse
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.children.children import Children
from standfast.reconcile.context import AfterPass, Context
from standfast.reconcile.declaration import Handler, SideWork
from standfast.reconcile.long_work import steps
from standfast.reconcile.long_work.progress import STEPS, TIMERS, records_in
from standfast.reconcile.made_by import current_maker
from standfast.reconcile.memory import Failure, Memory
from standfast.reconcile.outcomes import RECONCILED, NotReady, Stalled, TimedOut, Verdict, verdict_on
from standfast.reconcile.own_writes import OwnWrites
from standfast.reconcile.primary import Primary, status_in
from standfast.reconcile.queue import Result
from standfast.reconcile.status_edit import Assignments, Records, StatusEdit
from standfast.reconcile.user_code import Call, Overdue, TimeLimit, call_in_own_task, is_being_cancelled
from standfast.support.errors import StandfastError
from standfast.support.logs import ObjectLog

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller
    from standfast.reconcile.tenure import Tenure

_encode = msgspec.json.Encoder().encode
_SAME_FAILURE = 300.0  # for so long, an error whose text varies is shown with its first text


class Visit(ABC):
    is_endless = False  # and passes run beside it
    is_over = False  # whether its handler has ended
    is_void = False  # it found no reason to call one
    title = "reconcile"  # of its span
    _prefix = ""  # of its messages
    _steps: steps.Steps | None = None
    _obj: Resource | None = None
    _leaves_status_ready = False  # as in most resyncs, which then need not look at it again
    _children: Children | None = None

    def __init__(
        self, controller: Controller, tenure: Tenure, raw: bytes, memory: Memory, writes: OwnWrites
    ) -> None:
        self.controller = controller
        self.tenure = tenure
        self.metrics = controller.metrics
        self.declared = declared = controller.declared
        self.timeout = declared.timeout
        self.memory = memory
        self.writes: OwnWrites = writes
        self.primary: Primary = Primary(self.tenure, declared.kind, raw, writes)
        self.verdict = RECONCILED
        self.overdue_calls: list[Call] = []
        meta = self.primary.meta
        self.log: ObjectLog = ObjectLog(kind=declared.kind.name, namespace=meta.namespace, name=meta.name)
        self.after_pass: AfterPass = AfterPass(declared.has_conditions)
        self.has_edited_status = False
        self._status_tells_verdict = False

    async def run(self) -> Result:
        """Raises only when cancelled."""
        try:
            self.verdict = await self._handle()
            if self._has_something_to_write():
                await self._conclude()
        except LeadershipLost as error:
            self.verdict = dataclasses.replace(verdict_on(error), reason="LeadershipLost")
            return Result(failed=True)
        except Exception as error:
            self._overrule(error)
        if not self.verdict.origin:
            self.memory.failure = None
        self._report(self.verdict)
        return Result(failed=self.verdict.retry, after=self.after_pass.requeue_after)

    @abstractmethod
    async def _work(self) -> None:
        """Calls `_call`, unless it finds a reason not to."""

    @abstractmethod
    def _show(self, verdict: Verdict, edit: StatusEdit) -> bool:
        """Puts the verdict in the status. False if there is no place for it."""

    def _has_something_to_write(self) -> bool:
        return True

    @property
    def steps(self) -> steps.Steps:
        self._steps = self._steps or steps.Steps(self)
        return self._steps

    @property
    def children(self) -> Children:
        if self._children is None:
            self._children = Children(
                *(self.tenure, self.declared, self.primary, self.writes, self.memory, self.log),
                *(self._followers, self.after_pass.status, self.after_pass.notices),
            )
        return self._children

    async def _handle(self) -> Verdict:
        try:
            await self._work()
        except BaseException as error:
            if is_being_cancelled():
                raise asyncio.CancelledError from error
            if isinstance(error, Overdue):
                self.overdue_calls.append(error.call)
            self.tenure.term.fence.check()
            return self._verdict_on(self.writes.refusal or error)
        return RECONCILED

    def _verdict_on(self, error: BaseException) -> Verdict:
        if isinstance(error, Overdue):
            error = TimedOut(f"{'It' if self._prefix else 'The pass'} took longer than {self.timeout:g}s.")
        verdict = verdict_on(error)
        failed = self._steps and self._steps.failed
        prefix = self._prefix + (f"Step {failed[0]}: " if failed and failed[1] is error else "")
        return dataclasses.replace(verdict, message=prefix + verdict.message) if prefix else verdict

    def _decode(self) -> Resource:
        try:
            return decode(self.declared.cls, self.primary.raw)
        except InvalidObject as error:
            raise Stalled("InvalidObject", str(error)) from None

    async def _call_with_children(
        self, handler: Handler, obj: Resource, limit: TimeLimit | None, followers: Index[tuple[Kind, Key]]
    ) -> None:
        edit = self.after_pass.status
        self._followers = followers
        followers.file(self.primary.key, ())
        self._obj, self._found = obj, _encode(getattr(obj, "status", None))
        self._stored: Json | None = None  # of which `_found` is the class's view, once it has been saved
        self._assignments = Assignments(obj, self.writes)
        on_assignment.set(self._assignments)
        try:
            await call_in_own_task(handler, obj, Context(self), limit=limit, more_time=self._more_time)
        except NotReady as outcome:
            self.children.raise_failures(beside=outcome)
            raise
        finally:
            self.is_over = True
            if self._steps:
                await self._steps.end()
            self._leaves_status_ready = self._has_left_ready_status_alone()
            if not self._leaves_status_ready:
                self._note_status(edit)
        if self.writes.refusal:  # it was caught, so what the handler asked for may not be all that it wants
            raise self.writes.refusal

    def _has_left_ready_status_alone(self) -> bool:
        if not self.memory.ready_as or self.memory.ready_as != hash(self.primary.raw):
            return False
        has_asked = self.after_pass.status.conditions or self.writes.primary or self._stored is not None
        return not (has_asked or self._steps) and _encode(getattr(self._obj, "status", None)) == self._found

    def _more_time(self) -> float:
        return self._steps.more_time() if self._steps else 0.0

    def _note_status(self, edit: StatusEdit) -> bytes:
        """What the handler has changed since it began, or last saved. Returns the status as it has it now."""
        obj, declared = self._obj, self.declared
        left = _encode(getattr(obj, "status", None))
        if obj and (declared.keeps_ready or left != self._found or edit.conditions or self.writes.primary):
            edit.stored = self.primary.status if self._stored is None else self._stored
            start = _as_status(self._found)
            edit.before = self._assignments.status_before(start)
            edit.after = start if left == self._found else _as_status(left)
            if edit.before is not start:  # or an assignment of the value that it found would pass for none
                edit.stored = replay(start, edit.before, edit.stored, unchanged=True)
            for part in (STEPS, TIMERS) if declared.keeps_progress else ():  # even if it replaced the status
                edit.before.pop(part, None)
                edit.after.pop(part, None)
            if declared.keeps_ready and edit.after is not edit.before:
                edit.keep_ours(each.failing for each in (*declared.timers, *declared.daemons))
        return left

    @functools.cached_property
    def _saving(self) -> asyncio.Lock:
        return asyncio.Lock()

    async def save_status(
        self, records: Records | None = None, check: Callable[[bytes], None] | None = None
    ) -> bytes | None:
        """The object afterwards, or `None` if it is gone."""
        async with self._saving:
            asked = self.after_pass.status
            edit = StatusEdit(conditions=dict(asked.conditions), removed=set(asked.removed))
            edit.progress = records or {}
            if self.declared.keeps_ready:  # the object's own `observedGeneration` waits for the end
                seen = {"observedGeneration": self.primary.meta.generation or 0}
                edit.conditions = {type_: each | seen for type_, each in edit.conditions.items()}
            sent = dict(asked.conditions)
            if self._obj:
                left, assigned = self._note_status(edit), self._assignments.so_far()
            stored = await self.primary.change_status(edit, check)
            self.has_edited_status |= edit.before != edit.after
            if self._obj:
                self._found, self._stored = left, replay(edit.before, edit.after, edit.stored, unchanged=True)
                self._assignments.forget(assigned)
            if self.is_endless:  # or it would keep undoing what passes set
                asked.conditions = {
                    k: each for k, each in asked.conditions.items() if sent.get(k) is not each
                }
                asked.removed -= edit.removed
            return stored

    async def store_progress(
        self,
        part: str,
        name: str,
        record: Json,
        check: Callable[[bytes], None] | None = None,
        *,
        dry_run: bool = False,
    ) -> bool:
        """With the status so far, which a step that is skipped would not set again. False if it is gone."""
        records, pending = {(part, name): record}, self.after_pass.status.progress
        if dry_run:
            stored = await self.primary.change_status(StatusEdit(progress=records), dry_run=True)
        else:
            pending |= {} if check else records  # an end that cannot be stored now is tried again at our own
            stored = await self.save_status(pending | records, check)
            pending.pop((part, name), None)
        if stored and not record.items() <= records_in(status_in(stored), part).get(name, {}).items():
            raise Stalled(
                "ProgressNotStored",
                f"The CRD {self.declared.kind.resource} drops status.{part}, so work would be repeated. "
                "Apply the CRD that `standfast manifests` prints for this version of the operator.",
            )
        return stored is not None

    async def _conclude(self) -> None:
        edit = self.after_pass.status
        if self.declared.keeps_progress and not self.is_endless:
            edit.remove_condition(steps.CONDITION)  # which a crash may have left
        try:
            try:
                await self._write_status(edit)
            except Invalid as error:
                # What the handler put in the status is refused. Say so in a status without it.
                self._overrule(error)
                await self._write_status(StatusEdit(removed=edit.removed, progress=edit.progress))
        except LeadershipLost:
            raise
        except StandfastError as error:
            self._overrule(error)
        if (verdict := self._shown_verdict()).level >= logging.WARNING and not self._status_tells_verdict:
            self.after_pass.notices.append(Notice(verdict.reason, verdict.message, warning=True))
        await self.post_events()

    async def _write_status(self, edit: StatusEdit) -> None:
        tells = self._show(self._shown_verdict(), edit)
        await self.primary.write_status(edit, self.memory, self.declared.resync)
        self._status_tells_verdict = tells

    async def post_events(self) -> None:
        notices, meta = self.after_pass.notices, self.primary.meta
        for _ in range(len(notices)):  # a daemon may add more for ever
            await self.tenure.events.post(self.declared.kind, meta.key, meta.uid, notices.pop(0))

    def _shown_verdict(self) -> Verdict:
        """An error's text may hold a time or a request's id, which would cost a write for each retry."""
        if not (verdict := self.verdict).origin:
            return verdict
        shown, now = self.memory.failure, self.tenure.api.clock.now()
        origin = hash((verdict.origin, self.primary.meta.generation))
        if shown is None or shown.origin != origin or now > shown.since + _SAME_FAILURE:
            shown = self.memory.failure = Failure(origin, verdict.message, now)
        return dataclasses.replace(verdict, message=shown.message)

    def _overrule(self, error: Exception) -> None:
        """A write after the handler failed. What the handler met must not get lost."""
        if not self.verdict.ready:
            self._report(self.verdict)
        self.verdict = self._verdict_on(error)

    def _report(self, verdict: Verdict) -> None:
        """Logs what is new, since the same verdict comes back with each retry and resync."""
        text = "" if verdict.ready else f"{verdict.reason}: {verdict.message}"
        is_new = text != self.memory.last_logged
        self.memory.last_logged = text
        if verdict.ready:
            if self.log.logger.isEnabledFor(level := logging.INFO if is_new else logging.DEBUG):
                self.log.log(level, "%s", f"{self._prefix}Done." if self._prefix else "Reconciled.")
        elif is_new:
            self.log.log(verdict.level, "%s", text, exc_info=verdict.bug)
        else:
            self.log.log(verdict.level if verdict.retry else logging.DEBUG, "Still %s", text)


class SideVisit(Visit):
    """A run of a timer or a daemon. `Ready` is the passes' to set, so it fails in a condition of its own."""

    def __init__(
        self,
        controller: Controller,
        tenure: Tenure,
        raw: bytes,
        memory: Memory,
        writes: OwnWrites,
        work: SideWork,
    ) -> None:
        super().__init__(controller, tenure, raw, memory, writes)
        self.work = work
        self.title = f"{work.role} {work.name}"
        self._prefix = f"{work.role.capitalize()} {work.name}: "

    async def run(self) -> Result:
        with self.metrics.long_work(self.work.role, self.work.name) as counted:
            result = await super().run()
            counted.result = self.verdict.outcome
        return result

    async def _call(self, handler: Handler, obj: Resource, limit: TimeLimit | None) -> None:
        current_maker.set(f"{self.work.role}/{self.work.name}")
        await self._call_with_children(handler, obj, limit, Index())
        self.children.raise_failures()

    def _show(self, verdict: Verdict, edit: StatusEdit) -> bool:
        self.has_edited_status |= edit.before != edit.after
        if not self.declared.keeps_ready:
            return False
        if verdict.level >= logging.WARNING:
            edit.set_condition(self.work.failing, True, verdict.reason, verdict.message)
        else:
            edit.remove_condition(self.work.failing)
        return True


def _as_status(encoded: bytes) -> Json:
    return parse(encoded) if encoded.startswith(b"{") else {}
