"""The client that users hold."""

from __future__ import annotations

import builtins
import contextlib
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Self, overload

from standfast.client import subresources
from standfast.client.address import Collection, Key, key_for
from standfast.client.api import JSON_PATCH, STRATEGIC_PATCH, Api, Page, WatchEvent
from standfast.client.config.loading import load_config
from standfast.client.deleting import check_extent, delete_options, evict
from standfast.client.errors import Conflict, Expired, KindNotServed, NotFound, Unavailable
from standfast.client.follow import Failed, ListBegins, ListEnds, Watching, follow, list_pages
from standfast.client.http.request import MERGE_PATCH
from standfast.client.http.transport import Transport
from standfast.client.manifests import Manifest, as_given, for_apply, locate
from standfast.client.patches import AmbiguousEdit, replay
from standfast.client.pods.access import OUTPUT_LIMIT, PodAccess
from standfast.client.pods.commands import Command, ExecResult
from standfast.client.pods.exec import run_command
from standfast.client.pods.forward import PortForward, forwarding
from standfast.client.pods.logs import Since, follow_log, log_query, read_log
from standfast.client.pods.target import PodTarget
from standfast.client.selectors import Labels, Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import Json, R, decode, parse, plain, to_manifest
from standfast.support.clock import require_seconds
from standfast.support.errors import UsageError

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
                case Failed(error) if not isinstance(error, Expired | Unavailable):
                    raise error
                case Failed(error) if str(error) != problem:
                    problem = str(error)
                    log.warning("%s Retrying.", problem)
                case Watching():
                    problem = ""
            for change in found:
                yield change


class Client:
    """Live, typed access to a cluster. Use it as `async with Client() as client:`.

    Writes take a typed object or a plain dict, and answer in the same form. Each request has a deadline
    of `timeout` seconds, within which it is retried wherever that is safe.
    """

    def __init__(
        self,
        kubeconfig: str | os.PathLike[str] | None = None,
        *,
        context: str | None = None,
        namespace: str | None = None,
        field_manager: str = "standfast",
        timeout: float = 30.0,
    ) -> None:
        config = load_config(kubeconfig, context)
        timeout = require_seconds("timeout", timeout)
        self._api = Api.over(Transport(config), field_manager=field_manager, timeout=timeout)
        self._namespace = namespace or config.default_namespace

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._api.transport.close()

    @overload
    async def get(
        self,
        kind: type[R],
        name: str,
        *,
        namespace: str | None = None,
        subresource: Literal["", "status"] = "",
    ) -> R: ...
    @overload
    async def get(
        self, kind: type[Resource], name: str, *, namespace: str | None = None, subresource: str
    ) -> Any: ...
    async def get(
        self, kind: type[R], name: str, *, namespace: str | None = None, subresource: str = ""
    ) -> R | Json:
        """Raises `NotFound` for an absent object. A subresource other than `status` comes as a dict."""
        if not subresource:
            return decode(kind, await self._api.get(*self._address(kind, name, namespace)))
        subresources.refuse_streams(subresource)
        async with self._needing(kind_of(kind), subresource):
            answer = await self._api.get(*self._address(kind, name, namespace), subresource)
        return decode(kind, answer) if subresource == "status" else parse(answer)

    async def list(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        all_namespaces: bool = False,
        labels: Labels | None = None,
        fields: str = "",
    ) -> builtins.list[R]:
        collection = self._collection(kind, namespace, all_namespaces, labels, fields)
        found: builtins.list[R] = []
        async with contextlib.aclosing(list_pages(self._api, collection)) as updates:
            async for update in updates:
                if isinstance(update, ListBegins):
                    found.clear()
                elif isinstance(update, Page):
                    found += (decode(kind, item) for item in update.items or ())
        return found

    def watch(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        all_namespaces: bool = False,
        labels: Labels | None = None,
        fields: str = "",
    ) -> AsyncGenerator[Change[R]]:
        """What exists, as ADDED, then each change. It outlasts outages, and reports what they hid."""
        return changes(self._api, kind, self._collection(kind, namespace, all_namespaces, labels, fields))

    @overload
    async def create(
        self, obj: R, *, subresource: str = "", of: type[Resource] | None = None, dry_run: bool = False
    ) -> R: ...
    @overload
    async def create(
        self,
        obj: Mapping[str, Any],
        *,
        subresource: str = "",
        of: type[Resource] | None = None,
        dry_run: bool = False,
    ) -> Json: ...
    async def create(
        self, obj: Manifest, *, subresource: str = "", of: type[Resource] | None = None, dry_run: bool = False
    ) -> Resource | Json:
        """With `subresource`, `obj` is sent to the object of its name, whose kind is `of`."""
        if subresource or of:
            kind, key, manifest = subresources.locate_parent(obj, subresource, of, self._namespace)
            async with self._needing(kind, subresource):
                answer = await self._api.post(kind, key, subresource, manifest, dry_run=dry_run)
            return subresources.answer_to(obj, answer)
        kind, key, manifest = await locate(self._api, obj, self._namespace)
        return as_given(obj, await self._api.create(kind, key, manifest, dry_run=dry_run))

    @overload
    async def apply(
        self, obj: R, *, force: bool = True, subresource: str = "", dry_run: bool = False
    ) -> R: ...
    @overload
    async def apply(
        self, obj: Mapping[str, Any], *, force: bool = True, subresource: str = "", dry_run: bool = False
    ) -> Json: ...
    async def apply(
        self, obj: Manifest, *, force: bool = True, subresource: str = "", dry_run: bool = False
    ) -> Resource | Json:
        """Server-side apply. Without `force`, fields that another manager owns raise `Conflict`."""
        kind, key, manifest = await locate(self._api, obj, self._namespace)
        body = for_apply(manifest, keep_status=subresource == "status" or not isinstance(obj, Resource))
        async with self._needing(kind, subresource):
            answer = await self._api.apply(
                kind, key, body, force=force, subresource=subresource, dry_run=dry_run
            )
        return as_given(obj, answer)

    @overload
    async def replace(self, obj: R, *, subresource: str = "", dry_run: bool = False) -> R: ...
    @overload
    async def replace(
        self, obj: Mapping[str, Any], *, subresource: str = "", dry_run: bool = False
    ) -> Json: ...
    async def replace(
        self, obj: Manifest, *, subresource: str = "", dry_run: bool = False
    ) -> Resource | Json:
        """Raises `Conflict` if the object changed since it was read. Fields unknown to its class are kept."""
        kind, key, manifest = await locate(self._api, obj, self._namespace)
        if isinstance(obj, Resource):
            stored = await self._api.get(kind, key)
            known = decode(type(obj), stored)
            identity = {"uid": known.metadata.uid, "resourceVersion": known.metadata.resource_version}
            if any(manifest["metadata"].get(name, value) != value for name, value in identity.items()):
                raise Conflict(f"Cannot update {kind.name} {key}: it changed since it was read.", status=409)
            try:
                manifest = replay(to_manifest(known), manifest, parse(stored), unchanged=True, strict=True)
            except AmbiguousEdit:
                raise UsageError(
                    f"Cannot update {kind.name} {key}: the fields that {type(obj).__name__} knows do not "
                    "show which item of a list was removed. Declare the field that tells the items apart, "
                    "or use patch."
                ) from None
            manifest["metadata"] |= identity
        async with self._needing(kind, subresource):
            answer = await self._api.replace(kind, key, manifest, subresource=subresource, dry_run=dry_run)
        return as_given(obj, answer)

    async def patch(
        self,
        kind: type[R],
        name: str,
        patch: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        *,
        namespace: str | None = None,
        subresource: Literal["", "status"] = "",
        strategic: bool = False,
        dry_run: bool = False,
    ) -> R:
        """A dict is a merge patch, in wire names, where `None` removes a field. A list is a JSON patch."""
        merge = STRATEGIC_PATCH if strategic else MERGE_PATCH
        async with self._needing(kind_of(kind), subresource):
            answer = await self._api.patch(
                *self._address(kind, name, namespace),
                plain(patch),
                content_type=merge if isinstance(patch, Mapping) else JSON_PATCH,
                subresource=subresource,
                dry_run=dry_run,
            )
        return decode(kind, answer)

    async def delete(
        self,
        target: type[Resource] | Manifest,
        name: str = "",
        *,
        namespace: str | None = None,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        grace_period: int | None = None,
        dry_run: bool = False,
    ) -> bool:
        """Takes a kind and a name, or an object, whose UID must then match. False if it was already gone."""
        kind, key, uid = await self._target(target, name, namespace)
        try:
            await self._api.delete(kind, key, delete_options(propagation, grace_period, uid), dry_run=dry_run)
        except NotFound:
            return False
        return True

    async def delete_all(
        self,
        kind: type[Resource],
        *,
        namespace: str | None = None,
        labels: Labels | None = None,
        fields: str = "",
        everything: bool = False,
        propagation: Literal["Background", "Foreground", "Orphan"] = "Background",
        grace_period: int | None = None,
        dry_run: bool = False,
    ) -> int:
        """Deletes what matches in one namespace, and says how many. Give a selector, or `everything`."""
        collection = self._collection(kind, namespace, False, labels, fields)
        check_extent(collection, namespace, everything)
        options = delete_options(propagation, grace_period)
        return await self._api.delete_all(collection, options, dry_run=dry_run)

    async def scale(
        self,
        target: type[Resource] | Manifest,
        name: str = "",
        replicas: int | None = None,
        *,
        namespace: str | None = None,
        dry_run: bool = False,
    ) -> None:
        """Takes a kind and a name, or an object, whose UID must then match. It does not wait for the Pods."""
        if type(replicas) is not int or replicas < 0:
            raise UsageError(f"scale needs replicas= as a whole number from 0 up, not {replicas!r}.")
        kind, key, uid = await self._target(target, name, namespace)
        async with self._needing(kind, "scale"):
            await subresources.scale(self._api, kind, key, uid, replicas, dry_run)

    async def evict(
        self,
        pod: str | Manifest,
        *,
        namespace: str | None = None,
        grace_period: int | None = None,
        dry_run: bool = False,
    ) -> bool:
        """Raises `EvictionBlocked` if a disruption budget forbids it. False if the Pod was already gone."""
        return await evict(self._api, self._pod(pod, namespace), grace_period, dry_run)

    async def exec(
        self,
        pod: str | Manifest,
        command: Sequence[str],
        *,
        namespace: str | None = None,
        container: str | None = None,
        stdin: str | bytes | None = None,
        check: bool = True,
        timeout: float | None = None,
        limit: int = OUTPUT_LIMIT,
    ) -> ExecResult:
        """Runs a command in a container, with no shell, and waits for its end. It is never sent twice.

        With `check`, an exit status other than 0 raises `CommandFailed`. `limit` is in bytes of output.
        """
        job = Command.of(command, stdin, limit)
        return await run_command(self._access(pod, namespace), job, container, check, timeout)

    @overload
    def logs(
        self,
        pod: str | Manifest,
        *,
        namespace: str | None = None,
        container: str | None = None,
        previous: bool = False,
        tail: int | None = None,
        since: Since | None = None,
        timestamps: bool = False,
        follow: Literal[False] = False,
        limit: int = OUTPUT_LIMIT,
    ) -> Coroutine[Any, Any, str]: ...
    @overload
    def logs(
        self,
        pod: str | Manifest,
        *,
        namespace: str | None = None,
        container: str | None = None,
        previous: bool = False,
        tail: int | None = None,
        since: Since | None = None,
        timestamps: bool = False,
        follow: Literal[True],
    ) -> AsyncGenerator[str]: ...
    def logs(
        self,
        pod: str | Manifest,
        *,
        namespace: str | None = None,
        container: str | None = None,
        previous: bool = False,
        tail: int | None = None,
        since: Since | None = None,
        timestamps: bool = False,
        follow: bool = False,
        limit: int = OUTPUT_LIMIT,
    ) -> Coroutine[Any, Any, str] | AsyncGenerator[str]:
        """Await it for a container's log, of up to `limit` bytes. With `follow`, iterate over its lines."""
        access, query = self._access(pod, namespace), log_query(previous, tail, since, timestamps)
        return follow_log(access, container, query) if follow else read_log(access, container, query, limit)

    def port_forward(
        self, pod: str | Manifest, port: int, *, namespace: str | None = None, local_port: int = 0
    ) -> contextlib.AbstractAsyncContextManager[PortForward]:
        """Inside `async with`, each connection to the `host` and `port` that it gives leads to the Pod."""
        return forwarding(self._access(pod, namespace), port, local_port)

    async def discover(self) -> builtins.list[Kind]:
        """Every kind that the server serves, in every version."""
        return await self._api.discovery.everything()

    @contextlib.asynccontextmanager
    async def _needing(self, kind: Kind, subresource: str) -> AsyncIterator[None]:
        """Where a CRD lacks the subresource, the server says that the object does not exist."""
        try:
            yield
        except (NotFound, KindNotServed):
            if subresource:
                await self._api.discovery.confirm(kind, subresource)
            raise

    def _address(self, cls: type[Resource], name: str, namespace: str | None) -> tuple[Kind, Key]:
        kind = kind_of(cls)
        return kind, key_for(kind, namespace or self._namespace, name)

    async def _target(
        self, target: type[Resource] | Manifest, name: str, namespace: str | None
    ) -> tuple[Kind, Key, str]:
        """With its UID, if it is an object that has one."""
        if isinstance(target, type):
            return *self._address(target, name, namespace), ""
        kind, key, manifest = await locate(self._api, target, namespace or self._namespace)
        return kind, key, manifest["metadata"].get("uid") or ""

    def _pod(self, pod: str | Manifest, namespace: str | None) -> PodTarget:
        return PodTarget.of(pod, namespace or self._namespace)

    def _access(self, pod: str | Manifest, namespace: str | None) -> PodAccess:
        return PodAccess(self._api, self._pod(pod, namespace))

    def _collection(
        self, cls: type[Resource], namespace: str | None, everywhere: bool, labels: Labels | None, fields: str
    ) -> Collection:
        if namespace and everywhere:
            raise UsageError("Give either namespace= or all_namespaces=True, not both.")
        kind, key = self._address(cls, "", namespace)
        return Collection(kind, "" if everywhere else key.namespace, Selector.parse(labels), fields)


class BorrowedClient(Client):
    """A client over connections that the runtime owns."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace

    async def close(self) -> None:
        """The connections outlive this client."""
