"""Following a collection for ever: list, watch, reconnect, and list again when history is lost."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass

from standfast.client.address import Collection
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import ApiError, Expired, KindNotServed, Unavailable
from standfast.client.watch import Watch, Watching, pause_after
from standfast.support import clock

_SHORTEST_HEALTHY_WATCH = 1.0


class ListBegins:
    """Pages follow. Another `ListBegins` before `ListEnds` means that the list starts over."""


@dataclass(frozen=True, slots=True)
class ListEnds:
    """Whatever the pages did not hold is gone."""

    version: str


@dataclass(frozen=True, slots=True)
class Trouble:
    """A failure, which will be retried."""

    error: ApiError


Update = ListBegins | Page | ListEnds | Watching | WatchEvent | Trouble


async def follow(api: Api, collection: Collection, *, resumes: bool = True) -> AsyncGenerator[Update]:
    """Unless it `resumes`, it lists again after each break. That is right even after a restore of etcd."""
    watch = Watch(api, collection)
    must_list = True
    failures = 0
    while True:
        began = None
        try:
            if must_list:
                async for update in list_pages(api, collection):
                    if isinstance(update, ListEnds):
                        watch.start_at(update.version)
                    yield update
            must_list = not resumes
            brought_a_change = False
            async with contextlib.aclosing(watch.updates()) as updates:
                async for news in updates:
                    if isinstance(news, WatchEvent):
                        brought_a_change |= news.type != "BOOKMARK"
                    elif began is None:
                        began = clock.now()
                    elif not resumes:
                        break
                    yield news
            if not brought_a_change and clock.now() - (began or 0.0) < _SHORTEST_HEALTHY_WATCH:
                raise Expired(f"Cannot watch {collection}: the server ends each watch at once.")
            failures = 0
        except ApiError as error:
            was_healthy = began is not None and clock.now() - began >= _SHORTEST_HEALTHY_WATCH
            failures = 1 if was_healthy else failures + 1
            must_list |= isinstance(error, Expired | KindNotServed)
            # One broken or outdated watch is routine; the next attempt shows whether something is wrong.
            is_routine = failures == 1 and began is not None and isinstance(error, Expired | Unavailable)
            if not is_routine or error.status == 429:
                yield Trouble(error)
                await asyncio.sleep(pause_after(error, failures))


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
