"""`ctx.step`: work whose start and end are stored in the object's status."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from standfast.cache.entry import meta_of
from standfast.kinds.base.resource import part_type
from standfast.reconcile.long_work import progress
from standfast.reconcile.long_work.progress import DONE, FAILED, RUNNING, STEPS, WAITING, Step
from standfast.reconcile.made_by import StepMarks, current_maker
from standfast.reconcile.outcomes import Stalled, TimedOut, Waiting, verdict_on
from standfast.reconcile.pause import pause_in
from standfast.reconcile.primary import status_in
from standfast.reconcile.threads.proxies import call_plain
from standfast.reconcile.user_code import Overdue, TimeLimit, call_in_own_task, is_being_cancelled
from standfast.support import tracing
from standfast.support.clock import require_seconds
from standfast.support.errors import UsageError, describe
from standfast.support.redaction import as_message
from standfast.support.signatures import annotation_of
from standfast.support.waiting import Notifier, uninterrupted

if TYPE_CHECKING:
    from standfast.reconcile.visit import Visit

CONDITION = "StepRunning"


class Steps:
    """Those of one visit."""

    def __init__(self, visit: Visit) -> None:
        self.marks = StepMarks()  # of all that were called
        self.failed: tuple[str, BaseException] | None = None
        self._visit = visit
        self._clock = visit.tenure.api.clock
        self._keys: dict[str, str] = {}
        self._running: dict[str, asyncio.Task[Any] | None] = {}  # with the task that called it
        self._changed = Notifier()
        self._counted_until = self._time_owed = 0.0

    async def run(
        self,
        name: str,
        function: Callable[..., object],
        args: tuple[object, ...],
        key: str,
        timeout: float | None,
        attempts: int | None,
    ) -> Any:
        decoder = _decoder_for(name, function)
        self._check_call(name, key, attempts)
        timeout = self._visit.timeout if timeout is None else require_seconds("timeout", timeout)
        mark = self.marks.add_step(name, key)
        status = status_in(self._visit.primary.latest)
        found = step = progress.step_in(status, name)
        if step is None or step.key != progress.stored_key(key):
            progress.check_room(status, name)
            step = Step(progress.stored_key(key))
        if step.state != DONE:
            progress.check_attempts(name, step, attempts)
            if stop_at_step := self._visit.tenure.cluster.stop_at_step:
                stop_at_step(name)
            if attempts:
                progress.check_pause(name, step, self._clock.wall_time())
            with self._under_way(name, mark):
                step = await self._attempt(
                    name, found, step, functools.partial(function, *args), timeout, attempts
                )
        return _result_of(name, step, decoder)

    async def end(self) -> None:
        """`asyncio.gather` leaves steps running when one fails. They would meet the next pass, or leader."""
        try:
            if not is_being_cancelled():
                await self._changed.until(lambda: not self._running)
        finally:
            for task in filter(None, self._running.values()):
                task.cancel()
            if self._running:
                await uninterrupted(self._changed.until(lambda: not self._running))

    def more_time(self) -> float:
        """How much longer the visit may take, since its clock stands still during steps."""
        self._count_time()
        owed, self._time_owed = self._time_owed, 0.0
        return max(owed, 1.0) if self._running else owed

    def _count_time(self) -> None:
        now = self._clock.now()
        self._time_owed += now - self._counted_until if self._running else 0.0
        self._counted_until = now

    def _check_call(self, name: str, key: str, attempts: int | None) -> None:
        declared = self._visit.declared
        if self._visit.is_over and not self._running:  # one that is waited for may have steps of its own
            raise UsageError(f"Step {name} was called after its handler had ended. Await it in the handler.")
        if not declared.keeps_progress:
            status = getattr(part_type(declared.cls, "status"), "__name__", "")
            raise UsageError(
                f"ctx.step needs a place to store its progress. Give {declared.cls.__name__} a status that "
                f"derives from standfast.Progress, as in `class {declared.cls.__name__}Status(Progress)`"
                f"{f' in place of {status}' if status else ''}, and apply its CRD again."
            )
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= progress.LONGEST_NAME):
            raise UsageError(f"A step's name must be one line of 1 to {progress.LONGEST_NAME} characters.")
        if not isinstance(key, str):
            raise UsageError(f"key= of step {name} must be text, as in key=str(obj.metadata.generation).")
        if attempts is not None and (type(attempts) is not int or attempts < 1):
            raise UsageError(f"attempts= of step {name} must be a whole number, 1 or more, not {attempts!r}.")
        if name in self._running or (self._keys.setdefault(name, key) != key and not self._visit.is_endless):
            raise UsageError(
                f"Two steps are called {name}. A name keeps only its latest key, so they would both run "
                "again and again. Give each a name of its own."
            )

    @contextlib.contextmanager
    def _under_way(self, name: str, mark: str) -> Iterator[None]:
        self._count_time()
        self._running[name] = asyncio.current_task()
        token = current_maker.set(StepMarks.within(current_maker.get(), mark))
        try:
            with tracing.span(f"step {name}", {}) if tracing.is_on() else contextlib.nullcontext():
                yield
        finally:
            current_maker.reset(token)
            self._count_time()
            del self._running[name]
            self._changed.notify()

    async def _attempt(
        self,
        name: str,
        found: Step | None,
        step: Step,
        call: functools.partial[Any],
        timeout: float,
        attempts: int | None,
    ) -> Step:
        visit, now = self._visit, self._clock.wall_time
        started = step.turned(RUNNING, now())
        # One that is polled would otherwise cost two writes for each look.
        is_polled = step.state == WAITING
        await self._start(name, found, None if is_polled else started)
        if not is_polled:
            visit.log.info("Step %s begins.", name)
        try:
            result = await self._call(name, call, timeout)
        except BaseException as error:
            if is_being_cancelled():
                raise
            if visit.writes.refusal or not verdict_on(error).retry:
                if not is_polled:
                    await self._store(name, started.turned(WAITING, now()))
                raise
            self.failed = (name, error)
            failed = started.turned(FAILED, now(), as_message(describe(error), progress.LONGEST_RESULT))
            await self._store(name, failed)
            progress.check_attempts(name, failed, attempts)
            raise
        done = started.turned(DONE, now(), _encoded(result))
        await self._store(name, done)
        visit.log.info("Step %s is done.", name)
        return done

    async def _start(self, name: str, found: Step | None, started: Step | None) -> None:
        """A step changes the outside, so it never runs on the cache's word alone."""
        visit, seen = self._visit, self._visit.primary.meta

        def check(raw: bytes | None) -> None:
            if raw and (text := pause_in(raw)) is not None:
                visit.writes.refuse(text)
            live = raw and meta_of(raw)
            if not (
                raw
                and live
                and (live.uid, live.generation) == (seen.uid, seen.generation)
                and bool(live.deletion_timestamp) == bool(seen.deletion_timestamp)
                # Our own record is there if the answer to an earlier try was lost.
                and progress.step_in(status_in(raw), name) in (found, started or found)
            ):
                raise Waiting(
                    "ObjectChanged", f"Step {name} waits for a fresh look at the object.", after=0.1
                )

        visit.writes.check_pause()
        if visit.tenure.is_stopping:  # it would be cut off, and lose an attempt
            raise Waiting("HandingOver", f"Step {name} is left to the next leader.")
        if started is None:
            check(await visit.tenure.read_live(visit.declared.kind, seen.key))
            visit.tenure.term.fence.check()
            return
        self._show(list(self._running))
        if not await visit.store_progress(STEPS, name, msgspec.to_builtins(started), check):
            check(None)

    async def _store(self, name: str, step: Step) -> None:
        self._show([each for each in self._running if each != name])
        await self._visit.store_progress(STEPS, name, msgspec.to_builtins(step))

    def _show(self, running: list[str]) -> None:
        if self._visit.is_endless:  # a pass beside it would remove the condition
            return
        edit = self._visit.after_pass.status
        if running:
            edit.set_condition(CONDITION, True, "Running", f"Step {', '.join(running)} is running.")
        else:
            edit.remove_condition(CONDITION)

    async def _call(self, name: str, call: functools.partial[Any], timeout: float) -> object:
        result: object = None

        async def work() -> None:
            nonlocal result
            is_async = any(map(inspect.iscoroutinefunction, (call, inspect.unwrap(call.func))))
            result = call() if is_async else await call_plain(call.func, *call.args, **call.keywords)
            if inspect.isawaitable(result):  # as a lambda's is
                result = await result
            self._visit.children.raise_failures(made_by=current_maker.get())  # or it would count as done

        with (
            self._visit.metrics.long_work("step", name) as counted,
            contextlib.closing(TimeLimit(timeout)) as limit,
        ):
            try:
                await call_in_own_task(work, limit=limit)
            except Overdue as overdue:
                self._visit.overdue_calls.append(overdue.call)
                counted.result = "error"
                raise TimedOut(f"It took longer than {timeout:g}s.") from None
            except Exception as error:
                counted.result = verdict_on(error).outcome
                raise
            counted.result = "success"
        return result


def _decoder_for(name: str, function: Callable[..., object]) -> msgspec.json.Decoder[Any]:
    if not callable(function):
        getattr(function, "close", bool)()
        raise UsageError(f"Give step {name} the function and its arguments, as in ctx.step(name, drain, db).")
    try:
        returned = annotation_of(function, "return")
        return msgspec.json.Decoder(Any if isinstance(returned, TypeVar) else returned)
    except (NameError, TypeError) as error:
        raise UsageError(
            f"The result of step {name} could not be stored as its function's annotation has it "
            f"({describe(error)}). Return None, or a small value that has a JSON form."
        ) from None


def _encoded(result: object) -> str:
    """Empty for what cannot be stored. The step still counts as done, since its effects have happened."""
    try:
        encoded = msgspec.json.encode(result)
    except (TypeError, ValueError, RecursionError):
        return ""
    return encoded.decode() if len(encoded) <= progress.LONGEST_RESULT else ""


def _result_of(name: str, step: Step, decoder: msgspec.json.Decoder[Any]) -> Any:
    """Read from the record also after the first run, so that every pass gets the very same."""
    if decoder.type in (None, type(None)):
        return None
    try:
        return decoder.decode(step.result)
    except msgspec.DecodeError as error:
        problem = (
            f"does not fit its function's annotation ({error})"
            if step.result
            else f"was not stored: it had no JSON form, or one of over {progress.LONGEST_RESULT} bytes"
        )
        raise Stalled(
            "BadStepResult",
            f"Step {name} is done, but its result {problem}. Have the function return None, and annotate it "
            "so. Or change the key, to run it again.",
        ) from None
