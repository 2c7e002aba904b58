"""Watches of single objects, which wake a lock when it is time to look again."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Callable, Iterable

from standfast.client.address import Collection, Key
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import Forbidden
from standfast.client.follow import Failed, follow
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse

log = logging.getLogger("standfast.leadership")

Tell = Callable[[Json | None], None]
"""Gets each state of an object, possibly late, or `None` where it is absent."""

_PAUSE_WHEN_REFUSED = 30.0


class LockWatches:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._refused: set[Kind] = set()
        self._woken = asyncio.Event()
        self._watches: dict[tuple[Kind, Key], asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def watch(self, kind: Kind, keys: Iterable[Key], tell: Tell) -> None:
        """From now on, watches just these objects of that kind."""
        wanted = dict.fromkeys((kind, key) for key in keys)
        for unwanted in [each for each in self._watches if each[0] == kind and each not in wanted]:
            self._watches.pop(unwanted).cancel()
        for _, key in [each for each in wanted if each not in self._watches]:
            task = self._watches[kind, key] = asyncio.create_task(self._keep_watching(kind, key, tell))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def wait(self, seconds: float) -> None:
        """Returns early when a watch brings something."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        self._woken.clear()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _keep_watching(self, kind: Kind, key: Key, tell: Tell) -> None:
        name = re.sub(r"([\\,=])", r"\\\1", key.name)
        collection = Collection(kind, key.namespace, fields=f"metadata.name={name}")
        async with contextlib.aclosing(follow(self._api, collection, resumes=False)) as updates:
            async for update in updates:
                match update:
                    case WatchEvent("ADDED" | "MODIFIED", raw) | Page(items=[raw]):
                        tell(parse(raw))
                        self._woken.set()
                    case WatchEvent("DELETED") | Page():
                        tell(None)
                        self._woken.set()
                    case Failed(Forbidden(status=403) as error):
                        if kind not in self._refused:
                            self._refused.add(kind)
                            log.warning("%s Until then, taking over is slower.", error)
                        await asyncio.sleep(_PAUSE_WHEN_REFUSED)
