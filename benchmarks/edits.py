"""Changes at a steady rate, and how long an operator takes to serve them."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from benchmarks.subjects.widgets import Widget
from standfast import Client
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing.replica import eventually


@contextlib.asynccontextmanager
async def steadily(rate: float, change: Callable[[int], Coroutine[Any, Any, object]]) -> AsyncIterator[None]:
    """So many a second throughout the block. None waits for the last, or a slow spell would hide itself."""
    is_over, began = False, clock.now()

    async def keep_changing() -> None:
        for number in itertools.takewhile(lambda _: not is_over, itertools.count(1)):
            tasks.create_task(change(number))
            await asyncio.sleep(began + number / rate - clock.now())

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keep_changing())
        yield
        is_over = True


@contextlib.asynccontextmanager
async def timing_edits(client: Client, count: int, rate: float, title: str) -> AsyncIterator[None]:
    """Edits one of `count` Widgets after another, and prints how long their children took to show it."""
    asked: dict[str, float] = {}
    waits: list[float] = []
    answers: list[float] = []  # the server's time for the edit alone, to tell its slowness from ours
    listed: set[str] = set()

    async def edit(number: int) -> None:
        asked[text := f"{title} {number}"] = began = clock.now()
        await client.patch(Widget, f"widget-{number % count}", {"spec": {"text": text}})
        answers.append(clock.now() - began)

    async def watch() -> None:
        async for change in client.watch(ConfigMap):
            listed.add(change.object.metadata.name)
            if at := asked.pop((change.object.data or {}).get("text", ""), None):
                waits.append(clock.now() - at)

    async with running(watch()):
        await eventually(lambda: len(listed) >= count, "every child to be listed", 60)
        async with steadily(rate, edit):
            yield
        await eventually(lambda: not asked, "every edit to be served", 60)
    print(f"{title}: {len(waits)} edits waited {_spread(waits)}")
    print(f"  the server alone answered them in {_spread(answers)}")


def _spread(seconds: list[float]) -> str:
    median, nearly_all = (sorted(seconds)[int(len(seconds) * share)] for share in (0.5, 0.99))
    return (
        f"{median:.3f} s at the median, {nearly_all:.3f} s at the 99th percentile "
        f"and {max(seconds):.3f} s at worst"
    )
