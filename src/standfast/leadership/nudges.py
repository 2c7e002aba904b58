"""Watches that wake a lock when it is time to look again. Nothing is decided from what they say."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from standfast.client.address import Collection
from standfast.client.api import Api, WatchEvent
from standfast.client.errors import Forbidden
from standfast.client.follow import ListEnds, Trouble, follow
from standfast.kinds._wire import parse

log = logging.getLogger("standfast.leadership")


class Nudges:
    def __init__(self, api: Api, retry_period: float) -> None:
        self._api = api
        self._retry_period = retry_period
        self._nudged = asyncio.Event()
        self._watches: dict[str, tuple[Collection, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def watch(self, role: str, collection: Collection | None, hint: Callable[[str], None]) -> None:
        """Replaces the watch with that role. `hint` gets each new version, or "" where none is known."""
        if role in self._watches:
            if self._watches[role][0] == collection:
                return
            self._watches.pop(role)[1].cancel()
        if collection:
            task = asyncio.create_task(self._keep_watching(collection, hint))
            self._watches[role] = (collection, task)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def wait(self, seconds: float) -> None:
        """Returns early on a nudge."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._nudged.wait()
        self._nudged.clear()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_watching(self, collection: Collection, hint: Callable[[str], None]) -> None:
        warned = False
        async with contextlib.aclosing(follow(self._api, collection)) as updates:
            async for update in updates:
                match update:
                    case WatchEvent("ADDED" | "MODIFIED", raw):
                        hint(parse(raw)["metadata"]["resourceVersion"])
                    case WatchEvent("DELETED") | ListEnds():
                        hint("")
                    case Trouble(Forbidden(status=403) as error) if not warned:
                        log.warning(
                            "%s Until then, a change is seen up to %gs late.", error, self._retry_period
                        )
                        warned = True
                self._nudged.set()
