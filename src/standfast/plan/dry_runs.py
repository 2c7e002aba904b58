"""Stands between every client of the process and the server: writes become dry runs, and reads show them.

The server judges each write, but knows nothing of the earlier ones. So a further write to one object is
worked out here, and the server is asked about the sum of them.
"""

import base64
import contextlib
import itertools
import re
import uuid
from typing import NoReturn

import msgspec
from msgspec.json import encode
from msgspec.structs import replace

from standfast.cache.entry import meta_of
from standfast.client.address import Collection, Key, collection_path, object_path
from standfast.client.api import Api
from standfast.client.errors import AlreadyExists, ApiError, Conflict, Forbidden, Invalid, NotFound
from standfast.client.http.request import APPLY_PATCH, JSON, MERGE_PATCH, Request
from standfast.client.openapi import Schemas
from standfast.client.patches import merge_patch, replay
from standfast.client.selectors import Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.plan.writes import Planned, Writer, current_writer
from standfast.reconcile.children.dry_run import PREREQUISITES, lacks
from standfast.reconcile.children.leftovers import merged, no_longer_given
from standfast.reconcile.fields import applied_entry, without
from standfast.support.redaction import note_secret

_INTO_PODS = ("attach", "exec", "log", "portforward", "proxy")
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_SERVERS_OWN = [("metadata", name) for name in ("resourceVersion", "uid", "generation", "managedFields")]
_LATER_THAN_ANY = 2**62  # so that the cache takes a planned object for the newest
_ATTEMPTS = 8
_NAME = re.compile(r'[^\s"]+')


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
            return b'{"metadata": {}}' if request.method != "POST" else request.body or b""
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
        resource = f"{kind.plural}/{subresource}" if subresource else kind.plural
        self.needs.setdefault((verb, kind.group, resource, key.namespace), key.name)

    def _keep(self, api: Api, planned: Planned) -> None:
        kind, key, part = planned.kind, planned.key, planned.subresource
        self._of(api, kind)[key, part] = self.writer.planned[kind, key, part] = planned
        # No handler may have read the old value, and another object may repeat it.
        for state in filter(None, (planned.before, planned.after) if kind.resource == "secrets" else ()):
            for encoded in (parse(state).get("data") or {}).values():
                note_secret(base64.b64decode(encoded or ""))

    async def _write(self, api: Api, kind: Kind, key: Key, subresource: str, request: Request) -> bytes:
        known, part = self._of(api, kind), _part(subresource)
        while True:
            earlier = known.get((key, part))
            if part and (whole := known.get((key, ""))) and not whole.is_stored:
                self.refuse(request)
            if earlier and not part:
                planned = await self._again(api, earlier, subresource, request)
            else:
                planned = await self._first(api, kind, key, subresource, request)
            if known.get((key, part)) is earlier:  # or another pass has got in between
                break
        if planned.after and not earlier and (subresource == "token" or _stores_nothing(planned)):
            return planned.after
        if request.content_type == APPLY_PATCH and not (earlier.after if earlier else planned.before):
            self._note_need("create", kind, key, subresource)
        if planned.after and not part:
            answer = parse(planned.after)
            answer["metadata"]["resourceVersion"] = str(next(self._versions))
            planned = replace(planned, after=encode(answer))
        if not request.is_dry_run:
            self._keep(api, planned)
        gone = meta_of((earlier and earlier.after) or planned.before or b'{"metadata": {}}')
        return planned.after or encode({"metadata": {}, "details": {"name": gone.name, "uid": gone.uid}})

    async def _first(self, api: Api, kind: Kind, key: Key, subresource: str, request: Request) -> Planned:
        part, body = _part(subresource), msgspec.json.decode(request.body or b"{}")
        planned = Planned(kind, key, part, None, None, self.writer.name)
        if request.method == "DELETE" or subresource == "eviction":
            planned = replace(planned, before=await _stored(api, planned))
            await api.transport.send(_dry(request))
            if request.method == "DELETE" and planned.before and _lingers(planned.before):
                return replace(planned, after=planned.before)
            return _deleted(planned, body)
        if request.method != "POST":
            planned = replace(planned, before=await _stored(api, planned))
        try:
            before, after = await self._tried(api, planned, request)
        except ApiError as error:
            if planned.before or part or not self._would_have(api, key, error):
                raise
            before, after, planned = None, _made_up(body, key), replace(planned, is_judged=False)
        if before and subresource == "status" and request.content_type == MERGE_PATCH:
            after = encode(_patched(parse(before), body))  # the new CRD may keep what the installed one drops
        return replace(planned, key=key if key.name else meta_of(after).key, before=before, after=after)

    async def _tried(self, api: Api, planned: Planned, request: Request) -> tuple[bytes | None, bytes]:
        """The stored object, and what the write makes of that very version. Others may be writing too."""
        before = planned.before
        for _ in range(_ATTEMPTS):
            after = await api.transport.send(_dry(request))
            if not before or meta_of(before).resource_version == meta_of(after).resource_version:
                return before, after
            before = await _stored(api, planned)
        return self.writer.stop(f"{planned.name} changes too often to be compared.")

    async def _again(self, api: Api, earlier: Planned, subresource: str, request: Request) -> Planned:
        body, is_apply = msgspec.json.decode(request.body or b"{}"), request.content_type == APPLY_PATCH
        if earlier.after is None:
            if subresource or not (is_apply or request.method == "POST"):
                _absent(request)
            return await self._judged(api, earlier, body, request)
        if request.method == "POST" and not subresource:
            raise AlreadyExists(f"Cannot {request.action}: the plan has made it.", status=409)
        if request.method in ("DELETE", "POST"):
            if earlier.is_stored:
                await api.transport.send(_dry(replace(request, body=encode(_unconditional(body)))))
            return _deleted(earlier, body)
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
        if is_apply and self.writer.name != earlier.writer and _bare(wanted) != _bare(current):
            earlier = replace(earlier, rival=self.writer.name)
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
        answer: bytes | None
        if earlier.before and not earlier.was_deleted:
            stored = parse(earlier.before)
            patch = _as_patch(request, merge_patch(_bare(stored), _bare(wanted)))
            before, answer = await self._tried(api, earlier, patch)
            if before and before is not earlier.before:  # the planned status stems from the older one
                fresh = dict(without(parse(before), [("status",)]))
                earlier = replace(earlier, before=encode(fresh | _status_of(stored)))
        else:
            answer = await self._as_new(api, earlier, _bare(wanted), request)
        after = parse(answer or _made_up(wanted, earlier.key))
        if earlier.after:
            current = parse(earlier.after)
            after["metadata"]["uid"] = current["metadata"]["uid"]
            after["metadata"]["managedFields"] = wanted["metadata"].get("managedFields") or []
            after |= _status_of(current)
        return replace(earlier, after=encode(after), is_judged=answer is not None)

    async def _as_new(self, api: Api, earlier: Planned, manifest: Json, request: Request) -> bytes | None:
        """`None` where the server cannot be asked."""
        key, query = earlier.key, {"fieldManager": api.field_manager}
        path = collection_path(earlier.kind, key.namespace)

        async def create(name: str) -> bytes:
            body = encode(manifest | {"metadata": manifest["metadata"] | {"name": name}})
            whole = replace(request, method="POST", path=path, query=query, body=body, content_type=JSON)
            return await api.transport.send(_dry(whole))

        try:
            return await create(key.name)
        except AlreadyExists:
            if not earlier.was_deleted:
                raise
        except ApiError as error:
            # The old object still holds its ports and addresses.
            if earlier.was_deleted and "already allocated" in str(error):
                return None
            if self._would_have(api, key, error):
                return None
            raise
        # It is valid, as the server looks at the name last. Only under a free name does it tell its defaults.
        free = f"plan-{uuid.uuid4().hex[:12]}"
        with contextlib.suppress(Invalid, Forbidden):
            return (await create(free)).replace(free.encode(), encode(key.name)[1:-1])
        return None

    async def _delete_all(self, api: Api, kind: Kind, request: Request) -> bytes:
        answer, options = await api.transport.send(_dry(replace(request, accept=JSON))), request.body or b"{}"
        for item in () if request.is_dry_run else map(encode, parse(answer).get("items") or ()):
            if not _lingers(item):
                found = Planned(kind, meta_of(item).key, "", item, None, self.writer.name)
                self._keep(api, _deleted(found, parse(options)))
        return answer

    def _would_have(self, api: Api, key: Key, error: ApiError) -> bool:
        """Whether the server only misses something that the plan has made, such as a Namespace."""
        named = [Key(where, name) for name in _NAME.findall(str(error)) for where in ("", key.namespace)]
        return any(
            each.after and not each.before and lacks(error, parse(each.after))
            for (server, kind), of_kind in list(self._planned.items())
            if server == api.transport.config.server and kind.name in PREREQUISITES
            for each in filter(None, (of_kind.get((name, "")) for name in named))
        )


async def _stored(api: Api, planned: Planned) -> bytes | None:
    path = object_path(planned.kind, planned.key, planned.subresource)
    with contextlib.suppress(NotFound):
        return await api.transport.send(Request("GET", path, f"get {planned.name}", api.timeout))
    return None


def _stores_nothing(planned: Planned) -> bool:
    """So the object keeps its resourceVersion, which handlers copy to other places."""
    after = parse(planned.after or b"{}")
    if planned.before:
        return after == parse(planned.before)
    return not planned.subresource and "uid" not in after.get("metadata", {})  # a review


def _lingers(raw: bytes) -> bool:
    """It waits for finalizers alone, so a further delete changes nothing."""
    meta = meta_of(raw)
    return bool(meta.deletion_timestamp and not meta.deletion_grace_period_seconds)


def _deleted(planned: Planned, options: Json) -> Planned:
    keeps_pods = options.get("propagationPolicy") == "Orphan"
    return replace(planned, after=None, was_deleted=True, keeps_pods=keeps_pods)


def _bare(obj: Json) -> Json:
    return dict(without(obj, [*_SERVERS_OWN, ("status",)]))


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
        "name": key.name or manifest["metadata"].get("generateName", "") + uuid.uuid4().hex[:5],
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
