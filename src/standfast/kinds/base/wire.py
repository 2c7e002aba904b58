"""Between typed objects and the JSON that the API server speaks."""

import base64
import binascii
import functools
from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from standfast.kinds.base.odd_times import with_nearest_times
from standfast.kinds.base.readable import why_unreadable
from standfast.kinds.base.resource import Resource, kind_of
from standfast.support.clock import format_micro_time
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import note_secret

Json = dict[str, Any]
R = TypeVar("R", bound=Resource)

_MICRO_TIMES: dict[tuple[str, str], list[tuple[str | None, str]]] = {
    ("coordination.k8s.io/v1", "Lease"): [("spec", "acquireTime"), ("spec", "renewTime")],
    ("events.k8s.io/v1", "Event"): [(None, "eventTime"), ("series", "lastObservedTime")],
    ("v1", "Event"): [(None, "eventTime"), ("series", "lastObservedTime")],
}


class InvalidObject(StandfastError):
    """A stored object does not fit the class that it was read as, or is nested too deeply to be read."""


class _Name(msgspec.Struct):
    namespace: str = ""
    name: str = ""


class _Named(msgspec.Struct):
    metadata: _Name = msgspec.field(default_factory=_Name)


def decode(cls: type[R], raw: bytes) -> R:
    if why_unreadable(raw := bytes(raw)) and (why := why_unreadable(_without_managed_fields(raw))):
        raise InvalidObject(f"{_name_in(cls, raw)} {why}. Edit or delete it with kubectl.")
    try:
        decoded: R = _decoder(cls).decode(raw)
    except msgspec.ValidationError:
        try:
            mended = with_nearest_times(parse(raw), _shape(cls))
            decoded = _decoder(cls).decode(msgspec.json.encode(mended))
        except msgspec.ValidationError as error:
            raise InvalidObject(f"{_name_in(cls, raw)} does not fit its class: {error}") from None
    return decoded


def _name_in(cls: type[Resource], raw: bytes) -> str:
    return display_name(kind_of(cls).name, msgspec.structs.asdict(_decoder(_Named).decode(raw).metadata))


def _without_managed_fields(raw: bytes) -> bytes:
    """No class holds them, and they nest deeper than the fields that they name."""
    manifest = parse(raw)
    manifest.get("metadata", {}).pop("managedFields", None)
    return msgspec.json.encode(manifest)


@functools.cache
def _shape(cls: type) -> msgspec.inspect.Type:
    return msgspec.inspect.type_info(cls)


@functools.cache
def _decoder(cls: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(cls)


def parse(raw: bytes) -> Json:
    parsed: Json = msgspec.json.decode(raw)
    return parsed


def plain(value: object) -> Any:
    """A copy made of JSON's own types. Models may stand anywhere inside `value`."""
    return msgspec.json.decode(msgspec.json.encode(value))


def to_manifest(obj: Resource | Mapping[str, Any]) -> Json:
    """A typed object or a dict as a manifest of its own, with `apiVersion`, `kind` and `metadata`."""
    manifest: Json
    if isinstance(obj, Resource):
        kind = kind_of(type(obj))
        manifest = {"apiVersion": kind.api_version, "kind": kind.name, **plain(obj)}
    elif isinstance(obj, Mapping):
        manifest = plain(dict(obj))
        for key in ("apiVersion", "kind"):
            if not isinstance(manifest.get(key), str) or not manifest[key]:
                raise UsageError(f"The object has no {key!r}. A dict needs both 'apiVersion' and 'kind'.")
        manifest["metadata"] = manifest.get("metadata") or {}
    else:
        raise UsageError(f"Expected a Resource or a dict, not {type(obj).__name__}.")

    identity = (manifest["apiVersion"], manifest["kind"])
    if identity == ("v1", "Secret"):
        _fold_string_data(manifest)
    for parent, key in _MICRO_TIMES.get(identity, ()):
        holder = (manifest.get(parent) or {}) if parent else manifest
        if holder.get(key):
            holder[key] = format_micro_time(datetime.fromisoformat(holder[key]))
    return manifest


def _fold_string_data(secret: Json) -> None:
    """The server keeps no record of `stringData`, so it could be neither compared nor removed later."""
    for key, text in (secret.pop("stringData", None) or {}).items():
        if not isinstance(text, str):
            raise UsageError(f"stringData[{key!r}] of a Secret must be a str, not {type(text).__name__}.")
        secret["data"] = {**(secret.get("data") or {}), key: base64.b64encode(text.encode()).decode()}
    for key, encoded in (secret.get("data") or {}).items():
        try:
            note_secret(base64.b64decode(encoded.replace("\n", ""), validate=True))
        except (binascii.Error, ValueError, AttributeError):
            raise UsageError(
                f"data[{key!r}] of a Secret must be bytes or base64. Plain text goes in stringData."
            ) from None


def display_name(kind_name: str, metadata: Mapping[str, Any]) -> str:
    """As in `ConfigMap default/web`."""
    namespace, name = metadata.get("namespace"), metadata.get("name") or metadata.get("generateName", "")
    return f"{kind_name} {namespace}/{name}" if namespace else f"{kind_name} {name}"
