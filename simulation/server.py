"""A model of the API server, with just what the workload needs. tests/simulation holds it to the real one."""

import itertools
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec

from standfast.client.events import EVENT
from standfast.client.http.request import APPLY_PATCH, MERGE_PATCH
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease.record import LEASE
from standfast.support.clock import format_time

from .calls import Answer, Call
from .patches import NotModelled, applied, merged, taken_over, with_metadata

CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps")

_KEPT_CHANGES = 200
_READ_OPTIONS = {
    "limit",
    "fieldSelector",
    "labelSelector",
    "watch",
    "resourceVersion",
    "allowWatchBookmarks",
    "timeoutSeconds",
}
_WRITE_OPTIONS = {"fieldManager", "timeout", "force", "dryRun"}
_SERVERS_OWN = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")

encode = msgspec.json.Encoder().encode


class Address(NamedTuple):
    plural: str
    namespace: str
    name: str


class Change(NamedTuple):
    revision: int
    address: Address
    old: Json | None
    new: Json | None


class Backup(NamedTuple):
    revision: int
    objects: dict[Address, Json]


class Refused(Exception):
    def __init__(self, code: int, reason: str, name: str = "", message: str = "") -> None:
        status = {"kind": "Status", "code": code, "reason": reason, "message": message or reason}
        self.answer = Answer(code, encode(status | {"details": {"name": name}}))


@dataclass(eq=False)
class Watch:
    call: Call
    position: int
    tell: Callable[[str, bytes], None]  # the type of an event, and its object


class ApiServer:
    def __init__(self, custom: Kind, wall_time: Callable[[], datetime]) -> None:
        self.objects: dict[Address, Json] = {}
        self.revision = self._compacted = 100
        self.watches: list[Watch] = []
        self.listeners: list[Callable[[Change], None]] = []
        self._kinds = {kind.plural: kind for kind in (CONFIG_MAP, EVENT, LEASE, custom)}
        self._custom = custom.plural
        self._wall_time = wall_time
        self._history: deque[Change] = deque()
        self._uids = itertools.count(1)

    # What clients ask

    def answer(self, call: Call) -> Answer:
        if call.path == "/livez":
            return Answer(200, b"ok")
        try:
            if call.version and not call.plural and not call.is_write:
                return Answer(200, encode({"resources": list(self._resources(call.version))}))
            self._check_modelled(call)
            if call.is_write:
                return Answer(201 if call.method == "POST" else 200, encode(self._write(call)))
            address = Address(call.plural, call.namespace, call.name)
            return Answer(200, encode(self._get(address) if call.name else self._list(call)))
        except Refused as refusal:
            return refusal.answer

    def watch(self, call: Call, tell: Callable[[str, bytes], None]) -> Watch:
        """A version that lies ahead is waited for. After an ERROR the watch has ended."""
        self._check_modelled(call)
        if not (position := int(call.query["resourceVersion"] or 0)) or "as=" in call.headers["Accept"]:
            raise NotModelled(f"{call} from no version, or of metadata")
        self.watches.append(watch := Watch(call, position, tell))
        if position < self._compacted:
            self.expire(watch)
        else:
            for change in self._history:
                _show(change, [watch])
        return watch

    def end(self, watch: Watch) -> None:
        if watch in self.watches:
            self.watches.remove(watch)

    # What happens to it

    def expire(self, watch: Watch) -> None:
        self.end(watch)
        watch.tell("ERROR", Refused(410, "Expired", message="too old resource version").answer.body)

    def send_bookmarks(self) -> None:
        for watch in self.watches:
            if watch.position < self.revision:
                watch.position = self.revision
                watch.tell("BOOKMARK", encode({"metadata": {"resourceVersion": str(self.revision)}}))

    def compact(self) -> None:
        self._compacted = self.revision
        self._history.clear()

    def back_up(self) -> Backup:
        return Backup(self.revision, dict(self.objects))

    def restore(self, backup: Backup, bump: int = 0) -> None:
        self.objects, self.revision = dict(backup.objects), backup.revision + bump
        self.compact()

    # Writes, which the simulated people also make directly

    def create(self, address: Address, obj: Json) -> Json:
        if obj["metadata"].get("resourceVersion") or "status" in obj:
            raise NotModelled("a create with a version or a status")
        if address in self.objects:
            raise Refused(409, "AlreadyExists", address.name)
        obj = with_metadata(
            obj,
            namespace=address.namespace,
            uid=f"uid-{next(self._uids)}",
            creationTimestamp=format_time(self._wall_time()),
            generation=1 if address.plural == self._custom else None,
        )
        return self._store(address, None, obj)

    def patch(self, address: Address, patch: Json, subresource: str = "", *, dry_run: bool = False) -> Json:
        if patch.get("metadata", {}).keys() - {"resourceVersion", "finalizers"}:
            raise NotModelled(f"a patch of {patch['metadata']}")
        old = self._get(address)
        return self._update(address, old, taken_over(old, merged(old, patch)), subresource, dry_run)

    def delete(self, address: Address, preconditions: Json | None = None) -> Json:
        old = self._get(address)
        metadata = old["metadata"]
        if any(metadata[field] != value for field, value in (preconditions or {}).items()):
            raise Refused(409, "Conflict", address.name)
        if not metadata.get("finalizers"):
            self._store(address, old, None)
            return {
                "kind": "Status",
                "metadata": {},
                "details": {"name": address.name, "uid": metadata["uid"]},
            }
        if "deletionTimestamp" in metadata:
            return old
        marked = with_metadata(
            old,
            deletionTimestamp=format_time(self._wall_time()),
            deletionGracePeriodSeconds=0,
            generation=metadata["generation"] + 1 if "generation" in metadata else None,
        )
        return self._store(address, old, marked)

    def _write(self, call: Call) -> Json:
        body, address = parse(call.body), Address(call.plural, call.namespace, call.name)
        form = call.headers["Content-Type"] if call.method == "PATCH" else call.method
        dry_run = "dryRun" in call.query
        if form == MERGE_PATCH:
            return self.patch(address, body, call.subresource, dry_run=dry_run)
        if not (dry_run or call.subresource):
            if form == "POST" and not call.name:
                return self.create(address._replace(name=body["metadata"]["name"]), body)
            if form == "PUT" and call.plural == LEASE.plural:
                return self._replace(address, body)
            if form == APPLY_PATCH and call.plural == CONFIG_MAP.plural and call.query["force"] == "true":
                return self._apply(address, body, call.query["fieldManager"])
            if form == APPLY_PATCH and call.plural == LEASE.plural and call.query["force"] == "true":
                return self._apply_whole(address, body)
            if form == "DELETE" and call.name:
                preconditions = body.pop("preconditions", None)
                if body == {"propagationPolicy": "Background"}:
                    return self.delete(address, preconditions)
        raise NotModelled(f"{call} ({form}) with {call.query} and {body}")

    def _replace(self, address: Address, obj: Json) -> Json:
        if not {"uid", "resourceVersion"} <= obj["metadata"].keys():
            raise NotModelled("an update without a UID and a version")
        old = self.objects.get(address)
        if old is None or old["metadata"]["uid"] != obj["metadata"]["uid"]:
            raise Refused(409, "Conflict", address.name)
        annotations = obj["metadata"].get("annotations") or None
        new = with_metadata(obj, namespace=address.namespace, annotations=annotations)
        return self._update(address, old, new)

    def _apply_whole(self, address: Address, given: Json) -> Json:
        """For an object that has no other writer."""
        if old := self.objects.get(address):
            return self._update(address, old, with_metadata(given, namespace=address.namespace))
        return self.create(address, given)

    def _apply(self, address: Address, given: Json, manager: str) -> Json:
        old, uid = self.objects.get(address), given["metadata"].get("uid")
        if old is None:
            if uid:
                raise Refused(409, "Conflict", address.name)
            return self.create(address, applied(None, given, manager))
        _check_version(old, given)
        if uid and uid != old["metadata"]["uid"]:
            cause = {"reason": "FieldValueInvalid", "field": "metadata.uid", "message": "field is immutable"}
            refusal = Refused(422, "Invalid")
            refusal.answer = Answer(
                422, encode(merged(parse(refusal.answer.body), {"details": {"causes": [cause]}}))
            )
            raise refusal
        return self._update(address, old, applied(old, given, manager))

    def _update(
        self, address: Address, old: Json, new: Json, subresource: str = "", dry_run: bool = False
    ) -> Json:
        _check_version(old, new)
        was = old["metadata"]
        if address.plural == self._custom:
            rest, status = (old, new.get("status")) if subresource else (new, old.get("status"))
            new = merged(rest, {"status": None}) | ({} if status is None else {"status": status})
        finalizers = new["metadata"].get("finalizers")
        new = with_metadata(
            new, finalizers=finalizers or None, **{each: was.get(each) for each in _SERVERS_OWN}
        )
        if "generation" in was and new.get("spec") != old.get("spec"):
            new = with_metadata(new, generation=was["generation"] + 1)
        if "deletionTimestamp" in was and not set(finalizers or ()) <= set(was["finalizers"]):
            raise Refused(422, "Invalid", address.name, "no new finalizers can be added")
        if dry_run or new == old:
            return new
        if "deletionTimestamp" in was and not finalizers:
            self._store(address, old, None)
            return new
        return self._store(address, old, new)

    def _store(self, address: Address, old: Json | None, new: Json | None) -> Json:
        self.revision += 1
        if new is None:
            del self.objects[address]
        else:
            new = self.objects[address] = with_metadata(new, resourceVersion=str(self.revision))
        self._history.append(change := Change(self.revision, address, old, new))
        if len(self._history) > _KEPT_CHANGES:
            self._compacted = self._history.popleft().revision
        _show(change, self.watches)
        for listener in self.listeners:
            listener(change)
        return new or {}

    # Reads

    def _get(self, address: Address) -> Json:
        if address not in self.objects:
            raise Refused(404, "NotFound", address.name)
        return self.objects[address]

    def _list(self, call: Call) -> Json:
        items = [obj for address, obj in sorted(self.objects.items()) if _selects(call, address, obj)]
        if len(items) > int(call.query.get("limit", len(items))) or "resourceVersion" in call.query:
            raise NotModelled(f"{call} in pages, or at a version")
        if "as=PartialObjectMetadataList" in call.headers["Accept"]:
            items = [{"metadata": each["metadata"]} for each in items]
        elif call.plural != self._custom:
            items = [merged(each, {"apiVersion": None, "kind": None}) for each in items]
        return {"metadata": {"resourceVersion": str(self.revision)}, "items": items}

    def _resources(self, version: str) -> Iterable[Json]:
        for plural, kind in self._kinds.items():
            if kind.api_version == version:
                for name in [plural, f"{plural}/status"] if plural == self._custom else [plural]:
                    yield {"name": name, "kind": kind.name, "namespaced": True}

    def _check_modelled(self, call: Call) -> None:
        kind = self._kinds.get(call.plural)
        if (
            not (kind and kind.api_version == call.version)
            or call.query.keys() - (_WRITE_OPTIONS if call.is_write else _READ_OPTIONS)
            or (call.subresource and (call.plural, call.subresource) != (self._custom, "status"))
            or not call.query.get("fieldSelector", "metadata.name=").startswith("metadata.name=")
            or not re.fullmatch(r"[\w./-]+=[\w.-]+", call.query.get("labelSelector", "a=b"))
        ):
            raise NotModelled(f"{call.method} {call.path} with {call.query}")


def _check_version(old: Json, given: Json) -> None:
    if given["metadata"].get("resourceVersion") not in (None, old["metadata"]["resourceVersion"]):
        raise Refused(409, "Conflict", old["metadata"]["name"], "the object has been modified")


def _selects(call: Call, address: Address, obj: Json) -> bool:
    """Labels never change here."""
    return (
        call.plural == address.plural
        and call.namespace in ("", address.namespace)
        and call.query.get("fieldSelector") in (None, f"metadata.name={address.name}")
        and call.query.get("labelSelector")
        in (None, *map("=".join, obj["metadata"].get("labels", {}).items()))
    )


def _show(change: Change, watches: list[Watch]) -> None:
    raw = b""
    for watch in watches:
        if change.revision > watch.position and _selects(
            watch.call, change.address, change.new or change.old or {}
        ):
            raw = raw or encode(
                change.new or with_metadata(change.old or {}, resourceVersion=str(change.revision))
            )
            watch.position = change.revision
            watch.tell("DELETED" if not change.new else "MODIFIED" if change.old else "ADDED", raw)
