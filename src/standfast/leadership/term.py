"""One unbroken stretch of leadership, as the leader's own event loop sees it."""

import asyncio
import contextlib
import math
import threading
from collections.abc import Iterator

from standfast.client.request import BothGates, ambient_gate
from standfast.leadership.lock import Grant
from standfast.leadership.threads import Threads, current_threads
from standfast.support import clock
from standfast.support.exiting import exit_now


class Term:
    def __init__(self, grant: Grant) -> None:
        self.token = grant.token
        self.fence = grant.fence
        self.threads = Threads()
        self.lost = asyncio.Event()
        self.loss = ""
        self.stop_by = math.inf  # after a loss: from when another could lead
        self.work_ended = threading.Event()

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Fences the writes, and counts the threads, of the code inside and of the tasks that it starts."""
        outer = ambient_gate.get()
        gate = ambient_gate.set(BothGates(outer, self.fence) if outer else self.fence)
        threads = current_threads.set(self.threads)
        try:
            yield
        finally:
            current_threads.reset(threads)
            ambient_gate.reset(gate)

    async def finish(self, deadline: float) -> None:
        """Waits for the term's threads, and closes its fence. Exits if they outlast `deadline`."""
        if not await self.threads.ended(deadline - clock.now()):
            exit_now(
                f"Exiting, and leaving the lock to expire: {len(self.threads)} thread(s) will not end. "
                "Give blocking calls a timeout, or raise the grace period."
            )
        self.fence.close()
        self.work_ended.set()

    async def settled(self, deadline: float) -> bool:
        """Whether the outcome of every write is known by `deadline`."""
        while not self.fence.is_settled:
            if max(clock.now(), self.fence.doubt_until) >= deadline:
                return False
            await asyncio.sleep(0.01)
        return True
