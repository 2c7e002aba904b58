"""The API's verbs, on JSON bytes. The typed client, the cache and the election all stand on it."""

import asyncio
import contextlib
import dataclasses
import math
import re
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple, TypeVar

import msgspec

from standfast.client.address import Collection, Key, collection_path, object_path
from standfast.client.discovery import Discovery
from standfast.client.errors import ApiError, NotFound, Refusal, Unavailable
from standfast.client.http.connection import AnswerTooLarge
from standfast.client.http.request import APPLY_PATCH, JSON, MERGE_PATCH, Request, WriteGate, ambient_gate
from standfast.client.http.stream import Stream
from standfast.client.http.transport import Transport
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.readable import readable, skimmed, why_unreadable
from standfast.kinds.base.wire import InvalidObject, Json
from standfast.support.clock import SYSTEM_CLOCK, Clock

T = TypeVar("T")

JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_YAML_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

_PAGE_SIZE = 500
# A page is in memory several times over while it is read, so large objects come fewer at a time.
_PAGE_BYTES = 4 * 1024 * 1024
_MOST_PAGE_BYTES = 4 * _PAGE_BYTES
_UNPAGED_LIST_TIMEOUT = 60.0
# Flow control keeps a request in its queue for up to 15 s, and then refuses it.
_TIME_TO_OPEN_WATCH = 18.0


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")
    remaining_item_count: int = 0


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None  # a subclass can have them decoded in the same go


class WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Written(NamedTuple):
    """A write that the server accepted, with its answer."""

    kind: Kind
    namespace: str
    answer: bytes
    by_delete: bool


_decode_event = msgspec.json.Decoder(WatchEvent).decode


@dataclass(frozen=True)
class Api:
    transport: Transport
    discovery: Discovery
    field_manager: str = "standfast"
    timeout: float = 30.0
    attempts: int = 5
    clock: Clock = SYSTEM_CLOCK
    random: Random = field(default_factory=Random)
    gate: WriteGate | None = None
    after_write: Callable[[Written], object] | None = None
    # May refuse a write, or a connection to a Pod. What it returns hears how that has ended.
    before_write: Callable[[Kind, Key, str, Request], Callable[[bytes | ApiError], None] | None] | None = None
    # Whether pages and events are made `readable` whole. The cache does it for just the part that it keeps.
    checks_collections: bool = True

    @classmethod
    def over(cls, transport: Transport, *, timeout: float = 30.0, **options: Any) -> "Api":
        return cls(transport, Discovery(transport, timeout), timeout=timeout, **options)

    async def get(self, kind: Kind, key: Key, subresource: str = "") -> bytes:
        request = Request("GET", object_path(kind, key, subresource), f"get {kind.name} {key}", self.timeout)
        request.attempts = self.attempts
        return readable(await self._send(kind, key, subresource, request))

    async def pages(
        self,
        collection: Collection,
        *,
        paged: bool = True,
        metadata_only: bool = False,
        shape: type[Page] = Page,
    ) -> AsyncGenerator[Page]:
        """One consistent snapshot. Raises `Expired` where reading the pages takes too long."""
        path = collection_path(collection.kind, collection.namespace)
        timeout = self.timeout if paged else max(self.timeout, _UNPAGED_LIST_TIMEOUT)
        accept = _METADATA_LIST if metadata_only or collection.kind.caching == "metadata" else JSON
        limit = _PAGE_SIZE if paged else 0

        async def fetch(token: str) -> Page:
            nonlocal limit
            while True:
                paging = {
                    name: str(value) for name, value in [("limit", limit), ("continue", token)] if value
                }
                request = Request(
                    "GET", path, f"list {collection}", timeout, collection.query | paging, accept
                )
                request.attempts, request.most_bytes = self.attempts, _MOST_PAGE_BYTES if limit > 1 else None
                try:
                    page, size = await self._page(collection, request, shape)
                except AnswerTooLarge:
                    limit = max(limit // 32, 1)
                else:
                    limit = _next_limit(limit, len(page.items or ()), size)
                    return page

        page = await fetch("")
        while page.metadata.next_page:
            following = asyncio.create_task(fetch(page.metadata.next_page))
            try:
                await asyncio.sleep(0)  # sends the request, so that the server works meanwhile
                yield page
                page = await following
            finally:
                following.cancel()
                await asyncio.gather(following, return_exceptions=True)
        yield page

    async def count(self, collection: Collection) -> int:
        """Costs the server one object. It tells the number only of a collection with no selector."""
        path = collection_path(collection.kind, collection.namespace)
        request = Request("GET", path, f"list {collection}", self.timeout, {"limit": "1"}, _METADATA_LIST)
        page, _ = await self._page(collection, request)
        return len(page.items or ()) + page.metadata.remaining_item_count

    async def watch(self, collection: Collection, version: str, seconds: int) -> Stream:
        """The changes after `version` for that long, each a line for `event_in`."""
        query = collection.query | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        path = collection_path(collection.kind, collection.namespace)
        request = Request("GET", path, f"watch {collection}", _TIME_TO_OPEN_WATCH, query)
        request.accept = _METADATA if collection.kind.caching == "metadata" else JSON
        return await self.transport.stream(request)

    async def create(self, kind: Kind, key: Key, manifest: Json, *, dry_run: bool = False) -> bytes:
        request = self._request("POST", "create", kind, key, collection_path(kind, key.namespace), manifest)
        request.repeatable = False
        return await self._write(kind, key, request, dry_run=dry_run)

    async def post(
        self, kind: Kind, key: Key, subresource: str, body: Json, *, dry_run: bool = False
    ) -> bytes:
        """Creates a subresource, such as a Pod's eviction."""
        verb = "evict" if subresource == "eviction" else f"create the {subresource} of"
        request = self._request("POST", verb, kind, key, object_path(kind, key, subresource), body)
        request.repeatable = False
        return await self._write(kind, key, request, subresource, dry_run)

    async def replace(
        self, kind: Kind, key: Key, manifest: Json, *, subresource: str = "", dry_run: bool = False
    ) -> bytes:
        metadata = manifest.get("metadata") or {}
        if why_unreadable(msgspec.json.encode(metadata.get("managedFields"))):
            manifest = manifest | {"metadata": metadata | {"managedFields": None}}  # the server keeps its own
        request = self._request("PUT", "update", kind, key, object_path(kind, key, subresource), manifest)
        return await self._write(kind, key, request, subresource, dry_run)

    async def patch(
        self,
        kind: Kind,
        key: Key,
        patch: object,
        *,
        content_type: str = MERGE_PATCH,
        subresource: str = "",
        dry_run: bool = False,
    ) -> bytes:
        request = self._request("PATCH", "patch", kind, key, object_path(kind, key, subresource), patch)
        request.content_type = content_type
        request.repeatable = content_type != JSON_PATCH
        return await self._write(kind, key, request, subresource, dry_run)

    async def apply(
        self,
        kind: Kind,
        key: Key,
        manifest: Json,
        *,
        force: bool = True,
        subresource: str = "",
        dry_run: bool = False,
    ) -> bytes:
        request = self._request("PATCH", "apply", kind, key, object_path(kind, key, subresource), manifest)
        request.content_type = APPLY_PATCH
        request.body = _yaml_safe(request.body or b"")
        request.query["force"] = "true" if force else "false"
        return await self._write(kind, key, request, subresource, dry_run)

    async def delete(
        self, kind: Kind, key: Key, options: Json | None = None, *, dry_run: bool = False
    ) -> bytes:
        body = {"propagationPolicy": "Background", **(options or {})}
        if dry_run:
            body["dryRun"] = ["All"]  # with a body, the server ignores the query
        request = self._request("DELETE", "delete", kind, key, object_path(kind, key), body)
        del request.query["fieldManager"]
        # By the second attempt, the name may belong to a new object.
        preconditions = (options or {}).get("preconditions") or {}
        request.repeatable = bool(preconditions)
        try:
            return await self._write(kind, key, request, dry_run=dry_run)
        except NotFound:
            # An earlier attempt may have removed it, and lost its answer.
            if self.after_write and "uid" in preconditions:
                status = {"metadata": {}, "details": {"name": key.name, "uid": preconditions["uid"]}}
                self.after_write(Written(kind, key.namespace, msgspec.json.encode(status), by_delete=True))
            raise

    async def delete_all(self, collection: Collection, options: Json, *, dry_run: bool = False) -> int:
        """How many objects the server found to delete."""
        kind, key = collection.kind, Key(collection.namespace, "")
        body = options | ({"dryRun": ["All"]} if dry_run else {})
        request = self._request("DELETE", "delete", kind, key, collection_path(kind, key.namespace), body)
        del request.query["fieldManager"]
        request.query |= collection.query
        request.action, request.accept = f"delete {collection}", _METADATA_LIST
        request.repeatable = False  # by the second attempt, new objects may match
        # The answer shows them as they were before, and not which are gone, so the cache does not get it.
        answer = await dataclasses.replace(self, after_write=None)._write(kind, key, request, dry_run=dry_run)
        return len(msgspec.json.decode(answer, type=Page).items or ())

    def event_in(self, line: bytes, action: str) -> WatchEvent:
        event = self._unwrap(_decode_event, line, 1, action)
        if event.type == "ERROR":
            raise Refusal.parse(bytes(event.object)).error(action)
        return event

    def _send(self, kind: Kind, key: Key, subresource: str, request: Request) -> Coroutine[Any, Any, bytes]:
        if request.stand_in:
            return request.stand_in.send(self, kind, key, subresource, request)
        return self.transport.send(request)

    async def _page(
        self, collection: Collection, request: Request, shape: type[Page] = Page
    ) -> tuple[Page, int]:
        """With its size."""
        stand_in = request.stand_in
        answer = await (
            stand_in.page(self, collection, request) if stand_in else self.transport.send(request)
        )
        page = self._unwrap(lambda raw: msgspec.json.decode(raw, type=shape), answer, 2, request.action)
        return page, len(answer)

    def _unwrap(self, decode: Callable[[bytes], T], answer: bytes, wrapping: int, action: str) -> T:
        try:
            return skimmed(
                decode, readable(answer, wrapping) if self.checks_collections else answer, wrapping
            )
        except msgspec.DecodeError:
            raise Unavailable(
                f"Cannot {action}: the answer is not an API server's. Check the server's address."
            ) from None

    def _request(self, method: str, verb: str, kind: Kind, key: Key, path: str, body: object) -> Request:
        action, encoded = f"{verb} {kind.name} {key}".rstrip(" /"), msgspec.json.encode(body)
        if why := why_unreadable(encoded):
            raise InvalidObject(f"Cannot {action}: a part of it was not read whole, since it {why}.")
        return Request(
            method,
            path,
            action,
            self.timeout,
            {"fieldManager": self.field_manager, "timeout": f"{math.ceil(self.timeout * 1000)}ms"},
            body=encoded,
            gate=self.gate or ambient_gate.get(),
            attempts=self.attempts,
            about_secret=kind.resource == "secrets",
        )

    async def _write(
        self, kind: Kind, key: Key, request: Request, subresource: str = "", dry_run: bool = False
    ) -> bytes:
        if dry_run:
            request.query["dryRun"] = "All"
        on_end = (
            self.before_write(kind, key, subresource, request) if self.before_write and not dry_run else None
        )

        async def take_in(exchange: Coroutine[Any, Any, bytes]) -> bytes:
            try:
                answer = readable(await exchange)
            except ApiError as error:
                if on_end:
                    on_end(error)
                raise
            if on_end:
                on_end(answer)
            # Other subresources answer with a kind of their own, such as Scale.
            if self.after_write and not dry_run and subresource in ("", "status"):
                self.after_write(Written(kind, key.namespace, answer, request.method == "DELETE"))
            return answer

        # Here, so that a close before the task's first step counts.
        exchange = self._send(kind, key, subresource, request)
        if request.gate is None:
            return await take_in(exchange)
        sending = asyncio.Task(take_in(exchange))
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            # Hanging up would leave the outcome unknown, and the lock could then not be released.
            request.attempts = 0
            if not (request.in_flight and request.gate.is_open):
                sending.cancel()
            with contextlib.suppress(Exception):
                await sending
            raise
        finally:
            if sending.cancelled():
                exchange.close()  # which may never have been started


def _yaml_safe(body: bytes) -> bytes:
    """The server reads an apply's JSON as YAML, which refuses or folds some characters unless escaped."""
    if body.isascii() and b"\x7f" not in body:
        return body
    return _YAML_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", body.decode()).encode()


def _next_limit(limit: int, count: int, size: int) -> int:
    """It grows slowly, since the large objects that made it small may still lie ahead."""
    fitting = count * _PAGE_BYTES // size if count else limit
    return max(1, min(fitting, 2 * limit, _PAGE_SIZE))
