"""Merge patches, and server-side apply for one manager of a ConfigMap. No object is changed in place."""

from typing import Any

from standfast.kinds.base.wire import Json


class NotModelled(Exception):
    """The model does not know what the real server does here. Teach it, and add a contract test."""


def merged(obj: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(obj) if isinstance(obj, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def with_metadata(obj: Json, **fields: object) -> Json:
    return obj | {"metadata": merged(obj["metadata"], fields)}


def applied(live: Json | None, given: Json, manager: str) -> Json:
    """With force. Only an applier's entry of `managedFields` is kept, since standfast reads no other."""
    metadata, data = given["metadata"], given.get("data")
    unknown = given.keys() - {"apiVersion", "kind", "metadata", "data"}
    unknown |= metadata.keys() - {"name", "namespace", "uid", "resourceVersion", "ownerReferences"}
    if unknown or not data:
        raise NotModelled(f"an apply with {sorted(unknown) or 'no data'}")
    fields: Json = {"f:data": {f"f:{key}": {} for key in sorted(data)}}
    if owners := metadata.get("ownerReferences"):
        fields["f:metadata"] = {"f:ownerReferences": {f'k:{{"uid":"{each["uid"]}"}}': {} for each in owners}}
    entry = {"manager": manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields}
    if live is None:
        return with_metadata(given, managedFields=[entry], resourceVersion=None)
    [earlier] = live["metadata"].get("managedFields") or [entry | {"fieldsV1": {}}]
    if earlier["manager"] != manager or live["metadata"].get("ownerReferences") != owners:
        raise NotModelled("an apply by a second manager, or with other owners")
    dropped = dict.fromkeys(field[2:] for field in earlier["fieldsV1"].get("f:data", ()))
    return with_metadata(merged(live, {"data": dropped | data}), managedFields=[entry])


def taken_over(old: Json, new: Json) -> Json:
    """After a write that is no apply: the applier loses the keys that it has changed."""
    if not (entries := old["metadata"].get("managedFields")):
        return new
    if old["metadata"].get("ownerReferences") != new["metadata"].get("ownerReferences"):
        raise NotModelled("a change to the owners of an object that was applied")
    [entry], data = entries, new.get("data", {})
    kept: Json = {
        field: {}
        for field in entry["fieldsV1"].get("f:data", ())
        if data.get(field[2:]) == old["data"][field[2:]]
    }
    fields = {name: part for name, part in (entry["fieldsV1"] | {"f:data": kept}).items() if part}
    return with_metadata(new, managedFields=[entry | {"fieldsV1": fields}] if fields else None)
