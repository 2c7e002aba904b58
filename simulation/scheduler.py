"""Simulated time, and the processes and event loops that run on it. All of it takes one thread."""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any, Self

from standfast.support.waiting import SideLoop

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)

_LATE = 1e-6  # each timer is, or rounding could wake a task just before its deadline, again and again
_MOST_STEPS_AT_ONCE = 100_000


class Spinning(Exception):
    """Callbacks keep scheduling each other, so time cannot move."""


class Step:
    """A callback, and its handle. One with no loop is the world's own."""

    __slots__ = ("arguments", "callback", "context", "loop")

    def __init__(
        self,
        loop: "Loop | None",
        callback: Callable[..., object],
        arguments: tuple[object, ...],
        context: contextvars.Context | None,
    ) -> None:
        self.loop = loop
        self.callback: Callable[..., object] | None = callback
        self.arguments = arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self) -> None:
        self.callback, self.arguments = None, ()


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[Step] = deque()
        self.serials = itertools.count()
        self.errors: list[dict[str, Any]] = []  # what an event loop would have logged
        self.processes: list[Process] = []
        self._timers: list[tuple[float, int, Step]] = []
        self._context = contextvars.Context()

    def after(self, seconds: float, callback: Callable[..., object], *arguments: object) -> None:
        self.at(self.now + seconds, callback, *arguments)

    def at(
        self, when: float, callback: Callable[..., object], *arguments: object, loop: "Loop | None" = None
    ) -> None:
        self.add(when, Step(loop, callback, arguments, self._context))

    def add(self, when: float, step: Step) -> None:
        if when < math.inf:
            heapq.heappush(self._timers, (max(when, self.now), next(self.serials), step))

    def run(self, until: float, is_done: Callable[[], object] = bool) -> None:
        """`is_done` is called before time moves on, whenever something has run."""
        timers, end = self._timers, self.now + until
        try:
            while True:
                if self.ready:
                    self._run_ready()
                    if is_done():
                        return
                if not timers or timers[0][0] > end:
                    self.now = end
                    return
                when, _, step = heapq.heappop(timers)
                if step.callback:
                    self.now = when
                    self.ready.append(step)
        finally:
            asyncio._set_running_loop(None)

    def end(self) -> None:
        for process in self.processes:
            process.end()

    def _run_ready(self) -> None:
        ready, running = self.ready, None
        for _ in range(_MOST_STEPS_AT_ONCE):
            if not ready:
                return
            step = ready.popleft()
            if step.callback is None:
                continue
            if (loop := step.loop) is not None:
                if loop.pauses:
                    loop.held.append(step)
                    continue
                if loop is not running:
                    asyncio._set_running_loop(running := loop)
            step.context.run(step.callback, *step.arguments)
            if loop is not None and loop.process.traps:
                loop.process.count_step()
        raise Spinning("Callbacks keep scheduling each other, so time cannot move.")


class Process:
    """It is its own clock, which runs `rate` times as fast as the world's."""

    def __init__(self, scheduler: Scheduler, name: str, random: Random, rate: float = 1.0) -> None:
        self.scheduler = scheduler
        self.name = name
        self.rate = rate
        self.random = random
        self.wall_offset = 0.0
        self.is_alive = True
        self.thaws_at = -math.inf  # in the world's time
        self.traps: list[tuple[int, Callable[[], object]]] = []  # each is called after so many more steps
        self.loops: list[Loop] = []
        self.main = Loop(self, "main")
        self._offset = random.uniform(1e3, 1e5)
        scheduler.processes.append(self)

    def now(self) -> float:
        return self._offset + self.scheduler.now * self.rate

    def wall_time(self) -> datetime:
        return EPOCH + timedelta(seconds=self.wall_offset + self.scheduler.now * self.rate)

    @property
    def is_frozen(self) -> bool:
        return self.scheduler.now < self.thaws_at

    def freeze(self, seconds: float) -> None:
        """Its clock runs on. Its threads wake in any order."""
        for loop in self.loops:
            loop.pause(lasts := seconds + self.random.uniform(0, 0.005))
            self.thaws_at = max(self.thaws_at, self.scheduler.now + lasts)

    def end(self) -> None:
        """Nothing of it runs again. Its steps are kept, since dropping a task would run its `finally`."""
        self.is_alive = False
        for loop in self.loops:
            loop.pause(math.inf)

    def count_step(self) -> None:
        traps, self.traps = self.traps, [(left - 1, action) for left, action in self.traps if left > 0]
        for left, action in traps:
            if left <= 0:
                action()

    def side_loop(self, name: str) -> SideLoop:
        return _SideLoop(Loop(self, name))


class _Task(asyncio.Task[Any]):
    """A TaskGroup cancels its tasks in the order of a set, which would go by their addresses."""

    def __init__(self, work: Coroutine[Any, Any, Any], loop: "Loop", **options: Any) -> None:
        self._serial = next(loop.process.scheduler.serials)
        super().__init__(work, loop=loop, **options)

    def __hash__(self) -> int:
        return self._serial


class Loop(asyncio.BaseEventLoop):
    """One thread of a process. It has no sockets, and starts no threads."""

    def __init__(self, process: Process, name: str) -> None:
        super().__init__()
        self.process = process
        self.name = name
        self.pauses = 0 if process.is_alive else 1
        self.held: list[Step] = []
        self.resumed_at = -math.inf
        self._scheduler = process.scheduler
        process.loops.append(self)
        self.set_debug(False)
        self.set_task_factory(_make_task)

    def pause(self, seconds: float) -> None:
        self.pauses += 1
        self._scheduler.after(seconds, self._resume)

    def _resume(self) -> None:
        self.pauses -= 1
        if not self.pauses:
            self.resumed_at = self._scheduler.now
            self._scheduler.ready.extend(self.held)
            self.held.clear()

    def time(self) -> float:
        """Far from the process's clock, so that code which mixes the two goes wrong."""
        return self._scheduler.now * self.process.rate

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        self._scheduler.ready.append(step := Step(self, callback, args, context))
        return step

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        step = Step(self, callback, args, context)
        self._scheduler.add(max(when / self.process.rate, self._scheduler.now) + _LATE, step)
        return step

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError("The simulation has no threads.")

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self.process.is_alive:
            self._scheduler.errors.append(context)

    def __del__(self) -> None:
        """There is nothing to close."""


def _make_task(loop: Any, work: Any, **options: Any) -> _Task:
    return _Task(work, loop, **options)


class _SideLoop(SideLoop):
    def __init__(self, loop: Loop) -> None:
        self._loop = self._simulated = loop  # type: ignore[assignment]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._simulated.pause(math.inf)
