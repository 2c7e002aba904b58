"""A typed, gapless stream of changes, for programs that want no cache."""

import contextlib
import logging
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from typing import Generic, Literal

from standfast.client.address import Collection
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import Expired, Unavailable
from standfast.client.follow import ListBegins, ListEnds, Trouble, follow
from standfast.client.watch import Watching
from standfast.kinds._wire import R, decode

log = logging.getLogger("standfast.client")


@dataclass(frozen=True, slots=True)
class Change(Generic[R]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: R


async def changes(api: Api, cls: type[R], collection: Collection) -> AsyncGenerator[Change[R]]:
    # By UID, so that a delete and a create missed together are still seen as two changes.
    known: dict[str, tuple[str, bytes]] = {}
    listed: dict[str, bytes] = {}
    problem = ""

    def present(raw: bytes) -> Iterator[Change[R]]:
        obj = decode(cls, raw)
        previous = known.get(obj.metadata.uid)
        known[obj.metadata.uid] = (obj.metadata.resource_version, raw)
        if previous is None or previous[0] != obj.metadata.resource_version:
            yield Change("MODIFIED" if previous else "ADDED", obj)

    async with contextlib.aclosing(follow(api, collection)) as updates:
        async for update in updates:
            found: list[Change[R]] = []
            match update:
                case ListBegins():
                    listed.clear()
                case Page(items=items):
                    listed |= {decode(cls, item).metadata.uid: bytes(item) for item in items or ()}
                case ListEnds():
                    gone = [known.pop(uid)[1] for uid in known.keys() - listed.keys()]
                    found += (Change("DELETED", decode(cls, raw)) for raw in gone)
                    found += (change for raw in listed.values() for change in present(raw))
                    listed.clear()
                case WatchEvent("ADDED" | "MODIFIED", raw):
                    found += present(bytes(raw))
                case WatchEvent("DELETED", raw):
                    found.append(Change("DELETED", decode(cls, raw)))
                    known.pop(found[0].object.metadata.uid, None)
                case Trouble(error) if not isinstance(error, Expired | Unavailable):
                    raise error
                case Trouble(error) if str(error) != problem:
                    problem = str(error)
                    log.warning("%s Retrying.", problem)
                case Watching():
                    problem = ""
            for change in found:
                yield change
