"""Following a collection for ever: list, watch, reconnect, and list again when history is lost."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

import msgspec

from standfast.client.address import Collection
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import ApiError, Expired, KindNotServed, Unavailable
from standfast.support import clock
from standfast.support.backoff import backoff, jittered

_SHORTEST_HEALTHY_WATCH = 1.0


class ListBegins:
    """Pages follow. Another `ListBegins` before `ListEnds` means that the list starts over."""


@dataclass(frozen=True, slots=True)
class ListEnds:
    """Whatever the pages did not hold is gone."""

    version: str


class Watching:
    """The server has accepted a watch."""


@dataclass(frozen=True, slots=True)
class Trouble:
    """A failure, which will be retried."""

    error: ApiError


Update = ListBegins | Page | ListEnds | Watching | WatchEvent | Trouble


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _Versioned(msgspec.Struct):
    metadata: _Version


_decode_versioned = msgspec.json.Decoder(_Versioned).decode


async def follow(api: Api, collection: Collection) -> AsyncGenerator[Update]:
    version: str | None = None
    failures = 0
    while True:
        began = None
        try:
            if version is None:
                async for update in list_pages(api, collection):
                    if isinstance(update, ListEnds):
                        version = update.version
                    yield update
            brought_a_change = False
            async with api.watch(collection, version or "") as events:
                began = clock.now()
                yield Watching()
                async for event in events:
                    version = _decode_versioned(event.object).metadata.resource_version
                    brought_a_change |= event.type != "BOOKMARK"
                    yield event
            if not brought_a_change and clock.now() - began < _SHORTEST_HEALTHY_WATCH:
                raise Expired(f"Cannot watch {collection}: the server ends each watch at once.")
            failures = 0
        except ApiError as error:
            was_healthy = began is not None and clock.now() - began >= _SHORTEST_HEALTHY_WATCH
            failures = 1 if was_healthy else failures + 1
            if isinstance(error, Expired | KindNotServed):
                version = None
            # One broken or outdated watch is routine; the next attempt shows whether something is wrong.
            if failures > 1 or began is None or not isinstance(error, Expired | Unavailable):
                yield Trouble(error)
                await asyncio.sleep(jittered(backoff(failures, first=0.2, limit=4.0)))


async def list_pages(
    api: Api, collection: Collection, *, metadata_only: bool = False
) -> AsyncIterator[ListBegins | Page | ListEnds]:
    """One snapshot. Where its pages expire before they are all read, it starts over in one piece."""
    for paged in (True, False):
        yield ListBegins()
        try:
            async for page in api.pages(collection, paged=paged, metadata_only=metadata_only):
                yield page
        except Expired:
            if not paged:
                raise
        else:
            yield ListEnds(page.metadata.resource_version)
            return
