"""An administrator who edits, creates and deletes objects, and looks at what has become of them."""

import asyncio
import collections
import contextlib
import copy
import functools
import itertools
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from standfast import Client
from standfast.client import Conflict, Forbidden, KindNotServed, NotFound, Unavailable
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret, Service
from standfast.support import clock

from .checks import Child, Owner, Wanted
from .replica import Record
from .tallies import Tally, TallySpec, TallyStatus

_OBJECTS = 30
_BUSY = [f"busy-{number}" for number in range(5)]
_KEPT = 3
_SHRUNK_AFTER_A_BACKUP = 5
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
        # These wait for an orphaning delete. The collector orphans only children that it has heard of.
        self._kept_names = (f"kept-{number}" for number in itertools.count())
        self._shrunk: list[str] = []  # left alone after a restore, since an edit would mend a stale cache
        self._turn = asyncio.Lock()  # so that no look is older than a change that it is compared with

    async def populate(self) -> None:
        for _ in range(_OBJECTS):
            await self._edit(next(self._names))
        for _ in range(_KEPT):
            await self._edit(next(self._kept_names))

    async def work(self, until: float) -> None:
        while self._now() < until:
            await asyncio.sleep(_PAUSE)
            async with self._turn:
                await self._change_something()
            await self.look()

    async def look(self) -> None:
        async with self._turn:
            await _insist(self._look)

    async def damage_a_child(self, *, delete: bool) -> None:
        async with self._turn:
            name = self._chance.choice(self._served() or _BUSY)
            wanted = self._edits.wanted[name]
            wanted.problem = "its child was damaged"
            if delete:
                await _insist(lambda: self._client.delete(ConfigMap, name))
                wanted.uids.pop("ConfigMap", None)
                wanted.added_by_hand.clear()
            else:
                await _insist(lambda: self._client.patch(ConfigMap, name, {"data": {"edit": "by hand"}}))

    async def give_children_a_history(self) -> None:
        """One to four edits by hand to the children of one object, and then an edit of that object."""

        async def move_the_port() -> None:
            await client.patch(Service, name, [{"op": "replace", "path": "/spec/ports/0/port", "value": 81}])

        async def share_the_keys() -> None:
            live = await client.get(ConfigMap, name)
            metadata = {"name": name, "resourceVersion": live.metadata.resource_version}
            await client.apply(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": live.data}
            )

        async def drop_the_owner() -> None:
            live = await client.get(ConfigMap, name)
            live.metadata.owner_references = []
            await client.replace(live)

        async def add_a_key() -> None:
            await client.patch(ConfigMap, name, {"data": {"note": "mine"}})
            self._edits.wanted[name].added_by_hand["note"] = "mine"

        client, edits = self._client, [move_the_port, share_the_keys, drop_the_owner, add_a_key]
        async with self._turn:
            name = self._chance.choice(self._served() or _BUSY)
            for edit in self._chance.sample(edits, self._chance.randint(1, len(edits))):
                await _insist(edit)
                self.done["edits by hand"] += 1
            await self._edit(name)

    async def orphan_children(self) -> None:
        async with self._turn:
            for name in self._served("kept")[:1]:
                await self._edit(name, self._edits.wanted[name].secrets)  # which starts a slow pass
                await asyncio.sleep(_PAUSE)
                await _insist(functools.partial(self._client.delete, Tally, name, propagation="Orphan"))
                self._edits.deleted(name, self._now(), orphaning=True)
                self.done["orphaning deletes"] += 1
                await self._edit(next(self._kept_names))

    async def back_up(self, snapshot: Callable[[], Path]) -> tuple[Path, dict[str, Wanted]]:
        """Then some objects give up their Secrets, which a restore brings back as wanted."""
        async with self._turn:
            backup = await asyncio.to_thread(snapshot), copy.deepcopy(self._edits.wanted)
            self._shrunk = [name for name in self._served() if self._edits.wanted[name].secrets]
            del self._shrunk[_SHRUNK_AFTER_A_BACKUP:]
            for name in self._shrunk:
                await self._edit(name, secrets=0)
            return backup

    @contextlib.asynccontextmanager
    async def going_back(self, to: dict[str, Wanted]) -> AsyncIterator[None]:
        """Around a restore. Afterwards, unrelated writes take the versions past those that were lost."""
        position = 0

        async def write_elsewhere() -> None:
            nonlocal position
            metadata = ObjectMeta(name="unrelated", namespace="kube-public")
            data = {"write": str(self._now())}
            written = await self._client.apply(ConfigMap(metadata=metadata, data=data))
            position = int(written.metadata.resource_version or 0)

        async with self._turn:
            await _insist(write_elsewhere)
            beyond, position = position + 50, 0
            self._edits.wanted = to  # first, since replicas may finalize before the server says it is ready
            yield
            while position < beyond:
                await _insist(write_elsewhere)

    async def _look(self) -> None:
        # Owners first, so that no child is seen as it was before the status was written.
        owners = {
            each.metadata.name: Owner(each.status.edit, _is_ready(each))
            for each in await self._client.list(Tally)
        }
        families: dict[str, dict[str, Child]] = collections.defaultdict(dict)

        def note(metadata: ObjectMeta, kind: str, content: dict[str, str]) -> None:
            name, _, number = metadata.name.partition(".")
            child = Child(metadata.uid or "", bool(metadata.owner_references), content)
            families[name][f"{kind} {number}".strip()] = child

        for config_map in await self._client.list(ConfigMap, fields="metadata.name!=kube-root-ca.crt"):
            note(config_map.metadata, "ConfigMap", config_map.data or {})
        for service in await self._client.list(Service):
            ports = (service.spec and service.spec.ports) or ()
            note(service.metadata, "Service", {each.name or "": str(each.port) for each in ports})
        for secret in await self._client.list(Secret):
            note(secret.metadata, "Secret", {})
        self._edits.saw(owners, families, self._now())

    def _served(self, prefix: str = "calm") -> list[str]:
        return [
            name
            for name, each in self._edits.wanted.items()
            if name.startswith(prefix) and not (each.problem or each.is_deleted or name in self._shrunk)
        ]

    async def _change_something(self) -> None:
        served = self._served()
        if sum(not name.startswith("kept") for name in self._edits.wanted) < _OBJECTS:
            await self._edit(next(self._names))
        elif served and self._chance.random() < _SHARE_DELETED:
            name = self._chance.choice(served)
            await _insist(lambda: self._client.delete(Tally, name))
            self._edits.deleted(name, self._now())
            self.done["deletions"] += 1
        else:
            await self._edit(self._chance.choice([*served, *_BUSY]))

    async def _edit(self, name: str, secrets: int | None = None) -> None:
        wanted = self._edits.wanted.get(name)
        spec = TallySpec(
            edit=wanted.edit + 1 if wanted else 1,
            secrets=self._chance.randint(1, 2) if secrets is None else secrets,
            keep=name.startswith("kept"),
        )
        tally = Tally(metadata=ObjectMeta(name=name), spec=spec, status=TallyStatus())
        await _insist(lambda: self._client.apply(tally))
        self._edits.edited(name, spec.edit, spec.secrets, self._now())
        self.done["edits" if wanted else "creations"] += 1


def _is_ready(tally: Tally) -> bool:
    return any((each.type, each.status) == ("Ready", "True") for each in tally.status.conditions or ())


async def _insist(request: Callable[[], Awaitable[object]]) -> None:
    """Through a restart of the server, which at first knows neither roles nor CRDs, and through conflicts."""
    give_up = clock.now() + _LONGEST_OUTAGE
    with contextlib.suppress(NotFound):
        while True:
            try:
                await request()
                return
            except (Unavailable, Forbidden, KindNotServed, Conflict):
                if clock.now() > give_up:
                    raise
            await asyncio.sleep(_PAUSE)
