"""An event loop on a thread of its own, for work that user code must not be able to hold up."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")


class SideLoop:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.SelectorEventLoop()
        self._thread = threading.Thread(target=self._run, name=f"standfast-{name}", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(timeout=1.0)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Starts `work` over there. Cancelling the result cancels it, without waiting for its end."""
        # An empty context, since the caller's may hold a fence.
        future = contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        return asyncio.wrap_future(future)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()
