"""An administrator who edits, creates and deletes objects, and looks at what has become of them."""

import asyncio
import collections
import contextlib
import itertools
import random
from collections.abc import Awaitable, Callable

from standfast import Client
from standfast.client import Forbidden, KindNotServed, NotFound, Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock

from .replica import Record
from .tallies import Tally, TallySpec, TallyStatus

_OBJECTS = 30
_BUSY = [f"busy-{number}" for number in range(5)]
_PAUSE = 0.2
_SHARE_DELETED = 0.15
_LONGEST_OUTAGE = 120.0


class Workload:
    """A later edit would hide a lost one, so all but a few busy objects are left alone until served."""

    def __init__(self, client: Client, record: Record, seed: int) -> None:
        self.done: collections.Counter[str] = collections.Counter()
        self._client, self._edits, self._now = client, record.edits, record.now
        self._chance = random.Random(f"{seed} workload")
        self._names = itertools.chain(_BUSY, (f"calm-{number}" for number in itertools.count()))
        self._turn = asyncio.Lock()  # so that no look is older than a change that it is compared with

    async def populate(self) -> None:
        for _ in range(_OBJECTS):
            await self._edit(next(self._names))

    async def work(self, until: float) -> None:
        while self._now() < until:
            await asyncio.sleep(_PAUSE)
            async with self._turn:
                await self._change_something()
            await self.look()

    async def look(self) -> None:
        async def look() -> None:
            tallies, maps = await asyncio.gather(self._client.list(Tally), self._client.list(ConfigMap))
            statuses = {each.metadata.name: each.status.edit for each in tallies}
            children = {
                each.metadata.name: (each.data or {}).get("edit", "")
                for each in maps
                if each.metadata.name != "kube-root-ca.crt"
            }
            self._edits.saw(statuses, children, self._now())

        async with self._turn:
            await _insist(look)

    async def damage_a_child(self, *, delete: bool) -> None:
        async with self._turn:
            name = self._chance.choice(self._served() or _BUSY)
            self._edits.wanted[name].problem = "its child was damaged"
            if delete:
                await _insist(lambda: self._client.delete(ConfigMap, name))
            else:
                await _insist(lambda: self._client.patch(ConfigMap, name, {"data": {"edit": "by hand"}}))

    def _served(self) -> list[str]:
        return [name for name, each in self._edits.wanted.items() if not each.problem and name not in _BUSY]

    async def _change_something(self) -> None:
        served = self._served()
        if len(self._edits.wanted) < _OBJECTS:
            await self._edit(next(self._names))
        elif served and self._chance.random() < _SHARE_DELETED:
            name = self._chance.choice(served)
            await _insist(lambda: self._client.delete(Tally, name))
            self._edits.deleted(name, self._now())
            self.done["deletions"] += 1
        else:
            await self._edit(self._chance.choice([*served, *_BUSY]))

    async def _edit(self, name: str) -> None:
        wanted = self._edits.wanted.get(name)
        spec = TallySpec(edit=wanted.edit + 1 if wanted else 1)
        tally = Tally(metadata=ObjectMeta(name=name), spec=spec, status=TallyStatus())
        await _insist(lambda: self._client.apply(tally))
        self._edits.edited(name, spec.edit, self._now())
        self.done["edits" if wanted else "creations"] += 1


async def _insist(request: Callable[[], Awaitable[object]]) -> None:
    """Through a restart of the server, which at first knows neither roles nor CRDs."""
    give_up = clock.now() + _LONGEST_OUTAGE
    with contextlib.suppress(NotFound):
        while True:
            try:
                await request()
                return
            except (Unavailable, Forbidden, KindNotServed):
                if clock.now() > give_up:
                    raise
            await asyncio.sleep(_PAUSE)
