"""Following a collection for ever: list, watch, reconnect, and list again when history is lost."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import msgspec

from standfast.client.address import Collection
from standfast.client.api import Api, Page, WatchEvent
from standfast.client.errors import ApiError, Expired, KindNotServed, Unavailable
from standfast.client.http.stream import Stream
from standfast.kinds.base.readable import skimmed
from standfast.support.backoff import backoff, jittered
from standfast.support.waiting import running

log = logging.getLogger("standfast.client")

_SILENCE = 65.0  # where the server has a bookmark to send, it does so each minute
_AGE = 600.0
_LIFETIME = 3600  # when the server ends it. The rest is time to get a successor past flow control.
_PROBATION = 1.0  # the server agrees first, and only then says what is wrong with a watch
_LONGEST_RETRY_AFTER = 300.0


@dataclass(frozen=True, slots=True)
class Watching:
    """The server has accepted a watch."""

    after_break: bool
    """For a time nothing was watched, so the server may since have been restored from a backup."""


class _Version(msgspec.Struct, rename="camel", frozen=True, gc=False):
    resource_version: str = ""
    uid: str = ""  # objects that go in one transaction share a version


class _Versioned(msgspec.Struct, gc=False):
    metadata: _Version


_decode_versioned = msgspec.json.Decoder(_Versioned).decode


class Watch:
    def __init__(self, api: Api, collection: Collection) -> None:
        self._api = api
        self._collection = collection
        self._action = f"watch {collection}"
        self._version = ""
        self._follows_list = False
        self._not_before = 0.0
        self._stream: Stream
        self._given_meanwhile: set[_Version] | None = None  # while a successor is being opened

    def start_at(self, version: str) -> None:
        self._version, self._follows_list = version, True

    async def updates(self) -> AsyncGenerator[Watching | WatchEvent]:
        """Each change once, until the watch breaks or the server ends it. Another call goes on from there."""
        await asyncio.sleep(max(self._not_before - self._api.clock.now(), 0))
        after_break, self._follows_list = not self._follows_list, False
        try:
            self._stream = await self._api.watch(self._collection, self._version, _LIFETIME)
        except ApiError as error:
            self._follows_list = not after_break and error.status == 429
            raise
        repeats: set[_Version] = set()
        try:
            yield Watching(after_break)
            while True:
                stream, self._given_meanwhile = self._stream, None
                async with running(self._replace(stream)) as replacing:
                    async for line in stream.lines():
                        event = self._api.event_in(line, self._action)
                        version = skimmed(_decode_versioned, event.object).metadata
                        if repeats and (version in repeats or event.type == "BOOKMARK"):
                            repeats.discard(version)
                            continue
                        self._version = version.resource_version
                        if self._given_meanwhile is not None and event.type != "BOOKMARK":
                            self._given_meanwhile.add(version)
                        yield event
                if replacing.cancelled():
                    return
                if failure := replacing.result():
                    raise failure
                repeats = self._given_meanwhile or set()
                if stream.is_in_doubt:
                    yield Watching(after_break=True)
        finally:
            self._stream.close()

    async def _replace(self, stream: Stream) -> ApiError | None:
        """Closes `stream` once it is due and has a successor, or else once it is of no use.

        The error is returned. If raised, it could take the place of the reader's cancellation.
        """
        while (wait := min(stream.heard_at + _SILENCE, stream.opened_at + _AGE) - self._api.clock.now()) > 0:
            if await stream.falls_in_doubt(wait):
                break
        failures = 0
        while True:
            is_likely_dead = stream.is_in_doubt or self._api.clock.now() > stream.opened_at + _LIFETIME
            try:
                self._stream = await self._successor()
            except ApiError as error:
                self._given_meanwhile = None
                failures += 1
                is_busy = error.status == 429
                if isinstance(error, Expired | KindNotServed) or (is_likely_dead and not is_busy):
                    stream.close()
                    return error
                if failures == 1:
                    log.log(logging.INFO if is_busy else logging.WARNING, "%s The open one goes on.", error)
                self._not_before = self._api.clock.now() + _retry_after(error)
                await asyncio.sleep(pause_after(self._api, error, failures, first=1.0, limit=30.0))
            else:
                stream.close()
                return None

    async def _successor(self) -> Stream:
        self._given_meanwhile = set()
        stream = await self._api.watch(self._collection, self._version, _LIFETIME)
        with contextlib.ExitStack() as unless_it_works:
            unless_it_works.callback(stream.close)
            start = await stream.peek(_PROBATION)
            if start == b"":
                raise Unavailable(f"Cannot {self._action}: the server ends each new watch at once.")
            if start and b"\n" in start.lstrip():
                self._api.event_in(start.lstrip().partition(b"\n")[0], self._action)
            unless_it_works.pop_all()
        return stream


def pause_after(api: Api, error: ApiError, failures: int, *, first: float = 0.2, limit: float = 4.0) -> float:
    """For loops that never give up. It is never less than the server asked for."""
    return _retry_after(error) + jittered(backoff(failures, first=first, limit=limit), api.random)


def _retry_after(error: ApiError) -> float:
    return min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, Unavailable) else 0.0


_SHORTEST_HEALTHY_WATCH = 1.0


class ListBegins:
    """Pages follow. Another `ListBegins` before `ListEnds` means that the list starts over."""


@dataclass(frozen=True, slots=True)
class ListEnds:
    """Whatever the pages did not hold is gone."""

    version: str


@dataclass(frozen=True, slots=True)
class Failed:
    """A failure, which will be retried."""

    error: ApiError


Update = ListBegins | Page | ListEnds | Watching | WatchEvent | Failed


async def follow(api: Api, collection: Collection, *, resumes: bool = True) -> AsyncGenerator[Update]:
    """Unless it `resumes`, it lists again after each break. That is right even after a restore of etcd."""
    watch = Watch(api, collection)
    must_list = True
    failures = 0
    while True:
        began = None
        try:
            if must_list:
                async with contextlib.aclosing(list_pages(api, collection)) as listing:
                    async for update in listing:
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
                        began = api.clock.now()
                    elif not resumes:
                        break
                    yield news
            if not brought_a_change and api.clock.now() - (began or 0.0) < _SHORTEST_HEALTHY_WATCH:
                raise Expired(f"Cannot watch {collection}: the server ends each watch at once.")
            failures = 0
        except ApiError as error:
            was_healthy = began is not None and api.clock.now() - began >= _SHORTEST_HEALTHY_WATCH
            failures = 1 if was_healthy else failures + 1
            must_list |= isinstance(error, Expired | KindNotServed)
            # One broken or outdated watch is routine; the next attempt shows whether something is wrong.
            is_routine = failures == 1 and began is not None and isinstance(error, Expired | Unavailable)
            if not is_routine or error.status == 429:
                yield Failed(error)
                await asyncio.sleep(pause_after(api, error, failures))


async def list_pages(
    api: Api, collection: Collection, *, metadata_only: bool = False, shape: type[Page] = Page
) -> AsyncGenerator[ListBegins | Page | ListEnds]:
    """One snapshot. Where its pages expire before they are all read, it starts over in one piece."""
    for paged in (True, False):
        yield ListBegins()
        try:
            asked = api.pages(collection, paged=paged, metadata_only=metadata_only, shape=shape)
            async with contextlib.aclosing(asked) as pages:
                async for page in pages:
                    yield page
        except Expired:
            if not paged:
                raise
        else:
            yield ListEnds(page.metadata.resource_version)
            return
