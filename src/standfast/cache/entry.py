"""A cached object: its JSON, compressed in a large collection, and the little that is decoded up front."""

from typing import Any

import msgspec

from standfast.cache.packing import Packer
from standfast.client.address import Key
from standfast.kinds.base.readable import readable, skimmed

_MANAGED_FIELDS = b'"managedFields":'
_NO_LABELS = b"{}"
_STUB = b'{"metadata":{}}'


class Owner(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Meta(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] | None = None
    annotations: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    finalizers: tuple[str, ...] | None = None
    owner_references: tuple[Owner, ...] | None = None
    managed_fields: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    version: int = msgspec.field(default=0, name="/")  # worked out once, and never read from the JSON

    def __post_init__(self) -> None:
        self.version = version_number(self.resource_version)

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references or ():
            if owner.controller:
                return owner
        return None


class Entry(msgspec.Struct, gc=False):
    kept: bytes
    uid: str
    version: int
    controller: Owner | None = None
    encoded_labels: bytes = _NO_LABELS  # apart, so that selecting need not unpack every object
    packer: Packer | None = None
    all_managers: bytes | msgspec.Raw = b""  # only while listeners hear of a watch event

    @property
    def labels(self) -> dict[str, str]:
        return _decode_labels(self.encoded_labels)

    @property
    def is_stub(self) -> bool:
        """Of another replica's object, we know only that it is there, and its version and labels."""
        return self.kept is _STUB

    def as_stub(self) -> "Entry":
        return Entry(_STUB, self.uid, self.version, None, self.encoded_labels)

    @property
    def raw(self) -> bytes:
        return self.packer.unpack(self.kept) if self.packer else self.kept


class Envelope(msgspec.Struct, gc=False):
    metadata: Meta


class _Bare(msgspec.Struct, gc=False):
    metadata: dict[str, Any]


_decode_bare = msgspec.json.Decoder(_Bare).decode
_decode_envelope = msgspec.json.Decoder(Envelope).decode
_decode_parts = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_labels = msgspec.json.Decoder(dict[str, str]).decode
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def meta_of(raw: bytes) -> Meta:
    return skimmed(_decode_envelope, raw).metadata


def version_number(resource_version: str) -> int:
    """kube-apiserver's versions are etcd revisions. Those of other servers may have no order: they give 0."""
    return int(resource_version) if resource_version.isdecimal() else 0


def entry_for(raw: bytes, meta: Meta, field_manager: str) -> Entry:
    compact = _without_other_managers(bytes(raw), bytes(meta.managed_fields), field_manager)
    labels = msgspec.json.encode(meta.labels) if meta.labels else _NO_LABELS
    return Entry(readable(compact), meta.uid, meta.version, meta.controller, labels)


def stub_for(meta: Meta) -> Entry:
    labels = msgspec.json.encode(meta.labels) if meta.labels else _NO_LABELS
    return Entry(_STUB, meta.uid, meta.version, None, labels)


def is_same_content(one: bytes, other: bytes) -> bool:
    """A list leaves out the `apiVersion` and `kind` of built-in objects, and a watch does not."""
    untyped = dict.fromkeys(("apiVersion", "kind"))
    return one == other or _decode_parts(one) | untyped == _decode_parts(other) | untyped


def only_metadata(raw: bytes) -> bytes:
    """Less kubectl's annotation, which repeats the whole object."""
    metadata = skimmed(_decode_bare, raw).metadata
    (metadata.get("annotations") or {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return msgspec.json.encode({"metadata": metadata})


def _without_other_managers(raw: bytes, managers: bytes, field_manager: str) -> bytes:
    """managedFields is often half of an object, and only our own part of it is ever looked at."""
    # A search for the whole text would spend more on preparing than on searching.
    start = raw.find(_MANAGED_FIELDS) if managers else -1
    while start >= 0 and not raw.startswith(managers, start + len(_MANAGED_FIELDS)):
        start = raw.find(_MANAGED_FIELDS, start + 1)
    if start < 0:
        return raw
    head, tail = raw[:start], raw[start + len(_MANAGED_FIELDS) + len(managers) :]
    mark = b'"%s' % field_manager.encode()  # a repair's manager begins with the same name
    ours = (
        [each for each in map(bytes, skimmed(_decode_list, managers)) if mark in each]
        if mark in managers
        else ()
    )
    return b"".join((head, _MANAGED_FIELDS, b"[", b",".join(ours), b"]", tail))
