"""`@operator.daemon`: a call for each object, for as long as that object stays the same and we lead."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import msgspec

from standfast.cache.entry import Entry, meta_of
from standfast.client.address import Key
from standfast.kinds.base.resource import Resource
from standfast.leadership.term import Threads, current_threads
from standfast.reconcile.brake import Target
from standfast.reconcile.declaration import Daemon
from standfast.reconcile.memory import Memory
from standfast.reconcile.own_writes import OwnWrites, current_writes
from standfast.reconcile.pause import pause_in
from standfast.reconcile.primary import orders_in
from standfast.reconcile.user_code import is_being_cancelled
from standfast.reconcile.visit import SideVisit
from standfast.support.backoff import backoff
from standfast.support.errors import StandfastError
from standfast.support.waiting import running, uninterrupted

if TYPE_CHECKING:
    from standfast.reconcile.controller import Controller
    from standfast.reconcile.tenure import Tenure

_LONGEST_PAUSE = 60.0
_HEALTHY_AFTER = 10.0
_TIME_TO_END = 5.0


class Daemons:
    """Those of one controller. The next call for an object begins only when the last one has ended."""

    def __init__(self, controller: Controller) -> None:
        self.tasks: dict[tuple[Key, Daemon], asyncio.Task[None]] = {}
        self._controller = controller
        self._started_for: dict[tuple[Key, Daemon], Hashable] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        def on_change(key: Key, old: Entry | None, new: Entry | None) -> None:
            self.follow(key)

        self._controller.primaries.subscribe(on_change)
        try:
            yield
        finally:
            self._controller.primaries.unsubscribe(on_change)

    def forget(self, key: Key) -> None:
        for daemon in self._controller.declared.daemons:
            self._started_for.pop((key, daemon), None)

    async def outwait(self, key: Key, timeout: float) -> list[str]:
        """The names of the object's daemons that still run after that long."""
        tasks = {
            task: each.name
            for each in self._controller.declared.daemons
            if (task := self.tasks.get((key, each)))
        }
        return [tasks[task] for task in (await asyncio.wait(tasks, timeout=timeout))[1]] if tasks else []

    def follow(self, key: Key) -> None:
        tenure = self._controller.tenure_of(key)
        if not (tenure and tenure.is_started):  # which ends those that are left
            return
        wanted = self._wanted(key)
        for daemon in self._controller.declared.daemons:
            if self._started_for.get(which := (key, daemon)) == wanted:
                continue
            is_first_notice = self._started_for.pop(which, None) is not None
            if task := self.tasks.get(which):
                if is_first_notice:  # a second one would cut its clean-up short
                    task.cancel()
                    asyncio.get_running_loop().call_later(_TIME_TO_END, self._complain, which, task)
            elif wanted and tenure.term.fence.is_open:
                self._started_for[which] = wanted
                name = f"daemon {daemon.name} of {self._controller.declared.kind.name} {key}"
                task = asyncio.create_task(
                    self._keep_running(tenure, *which), name=name, context=tenure.context.copy()
                )
                self.tasks[which] = task
                tenure.own(task)
                task.add_done_callback(functools.partial(self._ended, which))

    def _wanted(self, key: Key) -> Hashable | None:
        """What tells one state of the object from the next, or `None` if no daemon should run for it."""
        entry = self._controller.primaries.get(key)
        if entry is None or not self._controller.serves(raw := entry.raw, meta := meta_of(raw)):
            return None
        # Some kinds have no generation, and after a restore of etcd one can come round again.
        return meta.uid, meta.generation, hash(msgspec.json.encode(orders_in(raw)[0], order="sorted"))

    def _ended(self, which: tuple[Key, Daemon], task: asyncio.Task[None]) -> None:
        del self.tasks[which]
        self.follow(which[0])

    def _complain(self, which: tuple[Key, Daemon], task: asyncio.Task[None]) -> None:
        if not task.done():
            self._controller.log(which[0]).error(
                "Daemon %s runs on, though it was told to stop. Its next start and `finalize` wait for it. "
                "Let asyncio.CancelledError through, or in a plain function use ctx.sleep.",
                which[1].name,
            )

    async def _keep_running(self, tenure: Tenure, key: Key, daemon: Daemon) -> None:
        controller, threads, failures, memory = self._controller, Threads(), 0, None
        now = tenure.api.clock.now
        current_threads.set(threads)
        while (entry := controller.primaries.get(key)) and tenure.term.fence.is_open:
            began, memory = now(), memory or Memory(entry.uid)
            run = DaemonRun(controller, tenure, entry.raw, memory, _Unheard(controller, key), daemon)
            current_writes.set(run.writes)
            try:
                result = await run.run()
            finally:
                await uninterrupted(_all_ended(run, threads))
            if result.after is not None:
                controller.wake(key, result.after)
            if run.has_returned:
                return
            failures = 1 if now() - began > _LONGEST_PAUSE else failures + 1
            await asyncio.sleep(run.verdict.after or backoff(failures, first=0.25, limit=_LONGEST_PAUSE))


async def _all_ended(run: DaemonRun, threads: Threads) -> None:
    await asyncio.gather(*run.overdue_calls)
    await threads.ended()


class _Unheard(OwnWrites):
    """Passes run beside a daemon, so to them its writes are anybody's."""

    def __init__(self, controller: Controller, key: Key) -> None:
        super().__init__((controller.declared.kind, key))
        self._entry = functools.partial(controller.primaries.get, key)

    @property
    def primary(self) -> bytes | None:
        """What its next assignment to the status is compared with."""
        return entry.raw if (entry := self._entry()) else None

    def check_pause(self, target: Target | None = None, subresource: str = "") -> None:
        self.pause = pause_in(self.primary or b"")
        super().check_pause(target, subresource)

    def applied(self, *written: object) -> None:
        """A daemon has no end, so nothing may pile up here."""

    wrote = note_sent = applied  # type: ignore[assignment]


class DaemonRun(SideVisit):
    is_endless = True
    has_returned = False

    async def _work(self) -> None:
        await self._call(self._beside_its_asks, self._decode(), None)
        self.has_returned = True

    async def _beside_its_asks(self, obj: Resource, ctx: Any) -> None:
        self._posting = asyncio.Lock()
        async with running(self._carry_out_asks()):
            try:
                await self.work.function(obj, ctx)
            finally:
                if not is_being_cancelled():  # its last Event may be on its way
                    await self._posting.acquire()

    async def _carry_out_asks(self) -> None:
        """Its conditions and Events cannot wait for its end."""
        asked, after_pass = asyncio.Event(), self.after_pass
        after_pass.on_ask = asked.set

        def recover() -> None:
            if self.work.failing.encode() in self.primary.latest:
                after_pass.status.remove_condition(self.work.failing)
                asked.set()

        timer = asyncio.get_running_loop().call_later(_HEALTHY_AFTER, recover)
        try:
            while await asked.wait():
                asked.clear()
                if after_pass.requeue_after is not None:
                    self.controller.wake(self.primary.key, after_pass.requeue_after)
                    after_pass.requeue_after = None
                await self._write_asked_for(asked)
        finally:
            timer.cancel()

    async def _write_asked_for(self, asked: asyncio.Event) -> None:
        try:
            async with self._posting:
                await self.post_events()
            await self.save_status()
        except StandfastError as error:
            self.log.warning("The status that daemon %s gave is not written yet. %s", self.work.name, error)
            await asyncio.sleep(_HEALTHY_AFTER)
            asked.set()
