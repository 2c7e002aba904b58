"""A server, a network and a timeline on simulated time, kept apart from the process around them."""

import asyncio
import contextlib
import gc
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from random import Random
from typing import TypeVar

from standfast.leadership.lease.record import LEASE

from .network import Exchange, Network, Tap
from .scheduler import EPOCH, Loop, Process, Scheduler
from .server import ApiServer
from .timeline import ALL, LOCK, Timeline
from .workload import CRATE, object_of

T = TypeVar("T")


class World(Tap):
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.scheduler = scheduler = Scheduler()
        self.server = ApiServer(CRATE, lambda: EPOCH + timedelta(seconds=scheduler.now))
        self.network = Network(scheduler, self.server, self.random)
        self.timeline = Timeline(scheduler)
        self.requests = 0
        self.network.taps.append(self)
        self.every(lambda: 60.0, self.server.send_bookmarks)

    def every(self, pause: Callable[[], float], action: Callable[[], object]) -> None:
        def act() -> None:
            action()
            self.scheduler.after(pause(), act)

        self.scheduler.after(pause(), act)

    def sent(self, exchange: Exchange) -> None:
        self.requests += 1
        self._note(exchange, f"sends {exchange.call}")

    def answered(self, exchange: Exchange) -> None:
        self._note(exchange, f"gets {exchange.answer.status if exchange.answer else 0} for {exchange.call}")

    def _note(self, exchange: Exchange, text: str) -> None:
        call = exchange.call
        is_lease = call.plural == LEASE.plural
        about = LOCK if is_lease else object_of(call.name)
        self.timeline.note(exchange.process.name, text, about, is_routine=is_lease or not call.name)


def in_world(seed: int, story: Callable[[World], T]) -> T:
    """What `story` returns must not refer to the world."""
    with _apart():
        return _tell(World(seed), story)


def _tell(world: World, story: Callable[[World], T]) -> T:
    handler = _Log(world.timeline)
    (log := logging.getLogger("standfast")).addHandler(handler)
    try:
        return story(world)
    finally:
        log.removeHandler(handler)
        world.scheduler.end()


class _Log(logging.Handler):
    """Warnings go in the timeline. A traceback means a bug, since the workload has none."""

    def __init__(self, timeline: Timeline) -> None:
        super().__init__()
        self._timeline = timeline

    def emit(self, record: logging.LogRecord) -> None:
        loop = asyncio.get_running_loop()
        assert isinstance(loop, Loop)
        about = getattr(record, "subject", {}).get("name") or (LOCK if loop.name == "election" else ALL)
        text = record.getMessage()
        self._timeline.note(loop.process.name, f"logs: {text}", about, is_routine=text.endswith("Retrying."))
        if record.exc_info:
            self._timeline.fail("bug", "".join(traceback.format_exception(*record.exc_info)), about)


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    """The cycle collector would run the `finally` of crashed replicas, so it waits for the end."""
    log, was_collecting, hook = logging.getLogger("standfast"), gc.isenabled(), sys.unraisablehook
    level, propagates = log.level, log.propagate
    log.setLevel(logging.WARNING)
    log.propagate = False
    gc.disable()
    gc.freeze()  # so that only this run's objects are gone through afterwards
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "coroutine .* was never awaited")
            try:
                yield
            finally:
                log.setLevel(logging.CRITICAL + 1)
                sys.unraisablehook = lambda unraisable: None
                _bury()
    finally:
        sys.unraisablehook, log.propagate = hook, propagates
        log.setLevel(level)
        gc.unfreeze()
        if was_collecting:
            gc.enable()


def _bury() -> None:
    """Unfinished tasks unwind now, and what they start must find a loop that never runs."""
    for _ in range(10):
        (nobody := Process(Scheduler(), "nobody", Random(0))).end()
        asyncio._set_running_loop(nobody.main)
        try:
            gc.collect()
        finally:
            asyncio._set_running_loop(None)
        if not nobody.scheduler.ready:
            return
