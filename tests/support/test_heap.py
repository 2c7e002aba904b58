import asyncio
import gc
import weakref

from standfast.support import heap
from standfast.testing.replica import eventually


class Cycle:
    def __init__(self):
        self.itself = self


async def test_an_old_cycle_is_freed_though_python_would_leave_it(monkeypatch):
    monkeypatch.setattr(heap, "_PERIOD", 0.01)
    gc.disable()
    trimming = asyncio.create_task(heap.keep_trimming())
    try:
        cycle = Cycle()
        gc.collect()  # which makes it old
        left = weakref.ref(cycle)
        del cycle
        await eventually(lambda: left() is None, "the cycle to be freed", timeout=10)
    finally:
        gc.enable()
        trimming.cancel()
        await asyncio.wait([trimming])
