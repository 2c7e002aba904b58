"""Stands between every client of the process and the server: writes become dry runs, and reads show them.

The server judges each write, but knows nothing of the earlier ones. So a further write to one object is
worked out here, and the server is asked about the sum of them.
"""

import contextlib
import itertools
import uuid
from contextvars import ContextVar
from typing import NoReturn

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from standfast.cache.entry import meta_of
from standfast.client.address import Collection, Key, collection_path, object_path
from standfast.client.api import MERGE_PATCH, Api
from standfast.client.errors import AlreadyExists, ApiError, Conflict, Forbidden, Invalid, NotFound
from standfast.client.http.request import APPLY_PATCH, JSON, Request
from standfast.client.openapi import Schemas
from standfast.client.patches import merge_patch, replay
from standfast.client.selectors import Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.fence import LeadershipLost
from standfast.reconcile.children.dry_run import PREREQUISITES, lacks
from standfast.reconcile.children.leftovers import merged, no_longer_given
from standfast.reconcile.fields import applied_entry, without

_INTO_PODS = ("attach", "exec", "log", "portforward", "proxy")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_SERVERS_OWN = [("metadata", name) for name in ("resourceVersion", "uid", "generation", "managedFields")]
_LATER_THAN_ANY = 2**62  # so that the cache takes a planned object for the newest


class PassStopped(LeadershipLost):
    """What follows cannot be known. Like a lost lock, it ends the pass with nothing more written."""


class Writer(msgspec.Struct):
    """One pass, or whatever runs outside of them."""

    name: str
    stopped: str = ""
    refusals: dict[tuple[Kind, Key], ApiError] = {}

    def stop(self, why: str) -> NoReturn:
        self.stopped = self.stopped or why
        raise PassStopped(f"The plan stops here: {why}")


current_writer: ContextVar[Writer | None] = ContextVar("current_writer", default=None)


class Planned(msgspec.Struct, frozen=True, gc=False):
    """One object, or its subresource, as it is stored and as it would be. `None` is absent."""

    kind: Kind
    key: Key
    subresource: str
    before: bytes | None
    after: bytes | None
    writer: str
    was_deleted: bool = False
    is_judged: bool = True  # false where the server could not be asked


class DryRuns:
    def __init__(self) -> None:
        self.outside = Writer("")
        self.needs: dict[tuple[str, str, str, str], str] = {}  # verb, group, resource, namespace: a name
        self._planned: dict[tuple[str, Kind], dict[tuple[Key, str], Planned]] = {}  # by server
        self._schemas: dict[object, Schemas] = {}
        self._versions = itertools.count(_LATER_THAN_ANY)

    @property
    def planned(self) -> list[Planned]:
        return [each for of_kind in self._planned.values() for each in of_kind.values()]

    @property
    def writer(self) -> Writer:
        return current_writer.get() or self.outside

    def refuse(self, request: Request) -> NoReturn:
        self.writer.stop(f"It would {request.action}.")

    async def page(self, api: Api, collection: Collection, request: Request) -> bytes:
        self._note_need("list", collection.kind, Key(collection.namespace, ""), "")
        answer = await api.transport.send(request)
        planned = {key: each for (key, part), each in self._of(api, collection.kind).items() if not part}
        if not planned:
            return answer
        page = parse(answer)
        listed = {meta_of(encode(item)).key: item for item in page.get("items") or ()}
        is_last = not page["metadata"].get("continue")
        for key, each in planned.items():
            # The server judges a field selector, so with one only what it has listed is shown.
            if collection.namespace in ("", key.namespace) and (key in listed or not collection.fields):
                listed.pop(key, None)
                if each.after and (is_last or collection.fields) and _matches(collection.labels, each.after):
                    listed[key] = parse(each.after)
        return encode(page | {"items": [listed[key] for key in sorted(listed)]})

    async def send(self, api: Api, kind: Kind, key: Key, subresource: str, request: Request) -> bytes:
        if subresource in _INTO_PODS:
            self.writer.stop(f"It would connect to {kind.name} {key}.")
        is_collection = request.method == "DELETE" and not key.name
        self._note_need(
            "deletecollection" if is_collection else _VERBS[request.method], kind, key, subresource
        )
        if request.method == "GET":
            if planned := self._of(api, kind).get((key, _part(subresource))):
                return planned.after or _absent(request)
            return await api.transport.send(request)
        if self.writer.stopped:
            self.writer.stop("")
        if kind.name == "Event" and kind.group in ("", "events.k8s.io"):
            return request.body or b"{}"
        try:
            if is_collection:
                return await self._delete_all(api, kind, request)
            answer = await self._write(api, kind, key, subresource, request)
        except (Invalid, Forbidden) as error:
            if not request.is_dry_run:
                self.writer.refusals[kind, key] = error
            raise
        self.writer.refusals.pop((kind, key), None)
        return answer

    def _of(self, api: Api, kind: Kind) -> dict[tuple[Key, str], Planned]:
        return self._planned.setdefault((api.transport.config.server, kind), {})

    def _note_need(self, verb: str, kind: Kind, key: Key, subresource: str) -> None:
        if current_writer.get():
            resource = f"{kind.plural}/{subresource}" if subresource else kind.plural
            self.needs.setdefault((verb, kind.group, resource, key.namespace), key.name)

    async def _write(self, api: Api, kind: Kind, key: Key, subresource: str, request: Request) -> bytes:
        known, part = self._of(api, kind), _part(subresource)
        while True:
            earlier = known.get((key, part))
            if part and (whole := known.get((key, ""))) and (whole.was_deleted or not whole.before):
                self.refuse(request)
            if earlier and not part:
                planned = await self._again(api, earlier, subresource, request)
            else:
                planned = await self._first(api, kind, key, subresource, request)
            if known.get((key, part)) is earlier:  # or another pass has got in between
                break
        if planned.after and not part:
            answer = parse(planned.after)
            if "uid" not in answer.get("metadata", {}):  # a review, which is never stored
                return planned.after
            answer["metadata"]["resourceVersion"] = str(next(self._versions))
            planned = replace(planned, after=encode(answer))
        if not request.is_dry_run:
            known[planned.key, part] = planned
        gone = meta_of((earlier and earlier.after) or planned.before or b'{"metadata": {}}')
        return planned.after or encode({"metadata": {}, "details": {"name": gone.name, "uid": gone.uid}})

    async def _first(self, api: Api, kind: Kind, key: Key, subresource: str, request: Request) -> Planned:
        part, body = _part(subresource), msgspec.json.decode(request.body or b"{}")
        is_removal = request.method == "DELETE" or subresource == "eviction"
        for _ in range(3):
            before = None
            if is_removal or request.method != "POST":
                path = object_path(kind, key, "" if is_removal else part)
                with contextlib.suppress(NotFound):
                    before = await api.transport.send(
                        Request("GET", path, f"get {kind.name} {key}", api.timeout)
                    )
            try:
                after = await api.transport.send(_dry(request))
            except ApiError as error:
                if before or part or not self._would_have(api, error):
                    raise
                return Planned(kind, key, "", None, _made_up(body, key), self.writer.name, is_judged=False)
            if is_removal:
                return Planned(kind, key, "", before, None, self.writer.name, was_deleted=True)
            if not before or meta_of(before).resource_version == meta_of(after).resource_version:
                break  # else the running operator wrote in between, and its change would pass for ours
        if before and subresource == "status" and request.content_type == MERGE_PATCH:
            after = encode(_patched(parse(before), body))  # the new CRD may keep what the installed one drops
        return Planned(kind, key if key.name else meta_of(after).key, part, before, after, self.writer.name)

    async def _again(self, api: Api, earlier: Planned, subresource: str, request: Request) -> Planned:
        body, is_apply = msgspec.json.decode(request.body or b"{}"), request.content_type == APPLY_PATCH
        if earlier.after is None:
            if subresource or not (is_apply or request.method == "POST"):
                _absent(request)
            return await self._judged(api, earlier, body, request)
        if request.method == "POST" and not subresource:
            raise AlreadyExists(f"Cannot {request.action}: the plan has made it.", status=409)
        if request.method in ("DELETE", "POST"):
            if earlier.before and not earlier.was_deleted:
                await api.transport.send(_dry(replace(request, body=encode(_unconditional(body)))))
            return replace(earlier, after=None, was_deleted=True)
        current = parse(earlier.after)
        given = (body.get("metadata") or {}).get("resourceVersion") if isinstance(body, dict) else None
        if given not in (None, current["metadata"]["resourceVersion"]):
            raise Conflict(f"Cannot {request.action}: the plan has changed it.", status=409)
        wanted = await self._outcome(api, earlier, current, body, request)
        if subresource:
            wanted = current | {"status": wanted.get("status")}
            if earlier.before and not earlier.was_deleted:
                patch = merge_patch(_status_of(parse(earlier.before)), _status_of(wanted))
                await api.transport.send(_dry(_as_patch(request, patch)))
            return replace(earlier, after=encode(wanted))
        return await self._judged(api, earlier, wanted, request)

    async def _outcome(self, api: Api, earlier: Planned, current: Json, body: Json, request: Request) -> Json:
        if request.method == "PUT":
            return body
        if request.content_type == MERGE_PATCH:
            return _patched(current, body)
        if request.content_type == APPLY_PATCH:
            schema = await self._schemas.setdefault(api.transport, Schemas(api)).of(earlier.kind)
            ours = applied_entry(current, api.field_manager, body["apiVersion"]) or {}
            is_status = request.path.endswith("/status")
            dropped = [] if is_status else no_longer_given(body, current, ours.get("fieldsV1") or {}, schema)
            return dict(merged(without(current, dropped), body, schema))
        if not earlier.before or earlier.was_deleted:  # only the server reads these kinds of patch
            self.refuse(request)
        return dict(replay(parse(earlier.before), parse(await api.transport.send(_dry(request))), current))

    async def _judged(self, api: Api, earlier: Planned, wanted: Json, request: Request) -> Planned:
        """With the server's defaults, where it can be asked about the whole of `wanted`."""
        kind, key, bare = earlier.kind, earlier.key, without(wanted, [*_SERVERS_OWN, ("status",)])
        if earlier.before and not earlier.was_deleted:
            patch = merge_patch(without(parse(earlier.before), [*_SERVERS_OWN, ("status",)]), bare)
            whole = _as_patch(request, patch)
        else:
            path = collection_path(kind, key.namespace)
            query = {"fieldManager": api.field_manager}
            whole = replace(
                request, method="POST", path=path, query=query, body=encode(bare), content_type=JSON
            )
        try:
            after, is_judged = parse(await api.transport.send(_dry(whole))), True
        except ApiError as error:
            # The server looks at the name last. The old object also still holds its ports and addresses.
            is_in_the_way = isinstance(error, AlreadyExists) or "already allocated" in str(error)
            if not ((earlier.was_deleted and is_in_the_way) or self._would_have(api, error)):
                raise
            after, is_judged = parse(_made_up(wanted, key)), isinstance(error, AlreadyExists)
        if earlier.after:
            current = parse(earlier.after)
            after["metadata"]["uid"] = current["metadata"]["uid"]
            after["metadata"]["managedFields"] = wanted["metadata"].get("managedFields") or []
            after |= _status_of(current)
        return replace(earlier, after=encode(after), is_judged=is_judged)

    async def _delete_all(self, api: Api, kind: Kind, request: Request) -> bytes:
        known, answer = self._of(api, kind), await api.transport.send(_dry(replace(request, accept=JSON)))
        for item in () if request.is_dry_run else map(encode, parse(answer).get("items") or ()):
            key = meta_of(item).key
            known[key, ""] = Planned(kind, key, "", item, None, self.writer.name, was_deleted=True)
        return answer

    def _would_have(self, api: Api, error: ApiError) -> bool:
        """Whether the server only misses something that the plan has made, such as a Namespace."""
        return any(
            lacks(error, parse(each.after))
            for (_, kind), of_kind in list(self._planned.items())
            for each in (list(of_kind.values()) if kind.name in PREREQUISITES else ())
            if each.after and not each.before
        )


def _part(subresource: str) -> str:
    """Empty where the subresource is a way to the object itself."""
    return "" if subresource in ("status", "eviction") else subresource


def _dry(request: Request) -> Request:
    """With a body, the server takes a delete's options from that alone."""
    body = request.body
    if request.method == "DELETE":
        body = encode(parse(body or b"{}") | {"dryRun": ["All"]})
    return replace(request, query=request.query | {"dryRun": "All"}, body=body)


def _as_patch(request: Request, patch: Json) -> Request:
    query = {name: value for name, value in request.query.items() if name != "force"}
    return replace(request, method="PATCH", query=query, body=encode(patch), content_type=MERGE_PATCH)


def _unconditional(options: Json) -> Json:
    return dict(without(options, [("preconditions",), ("deleteOptions", "preconditions")]))


def _absent(request: Request) -> NoReturn:
    raise NotFound(f"Cannot {request.action}: the plan has deleted it.", status=404)


def _made_up(manifest: Json, key: Key) -> bytes:
    identity = {
        "uid": f"planned-{uuid.uuid4()}",
        "generation": 1,
        "name": key.name,
        "namespace": key.namespace,
    }
    return encode(manifest | {"metadata": manifest["metadata"] | {k: v for k, v in identity.items() if v}})


def _status_of(obj: Json) -> Json:
    return {"status": obj["status"]} if obj.get("status") is not None else {}


def _matches(labels: Selector, raw: bytes) -> bool:
    return labels.matches(meta_of(raw).labels or {})


def _patched(current: Json, patch: Json) -> Json:
    """By a JSON merge patch."""
    result = dict(current)
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict):
            result[name] = _patched(result[name] if isinstance(result.get(name), dict) else {}, value)
        else:
            result[name] = value
    return result
