"""What a server's OpenAPI says about how the parts of an object merge. No I/O."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import field


class _Served(msgspec.Struct, gc=False):
    group: str
    version: str
    kind: str


class _Node(msgspec.Struct, rename="camel"):
    ref: str = field(default="", name="$ref")
    all_of: tuple["_Node", ...] = ()
    properties: dict[str, "_Node"] | None = None
    additional_properties: "_Node | bool" = False
    items: "_Node | None" = None
    default: Any = None
    list_type: str = field(default="", name="x-kubernetes-list-type")
    list_keys: tuple[str, ...] = field(default=(), name="x-kubernetes-list-map-keys")
    map_type: str = field(default="", name="x-kubernetes-map-type")
    keeps_unknown: bool = field(default=False, name="x-kubernetes-preserve-unknown-fields")
    served_as: tuple[_Served, ...] = field(default=(), name="x-kubernetes-group-version-kind")


class _Components(msgspec.Struct):
    schemas: dict[str, _Node]


class _Document(msgspec.Struct):
    components: _Components


class Schema:
    """Of one place in an object."""

    def __init__(self, node: _Node, named: Mapping[str, _Node]) -> None:
        ref = node.ref or (node.all_of[0].ref if node.all_of else "")
        self._node = named.get(ref.rpartition("/")[2], node)
        self._named = named
        self.default = node.default
        self.is_atomic_map = (node.map_type or self._node.map_type) == "atomic"

    @property
    def is_struct(self) -> bool:
        """One thing with fixed fields, such as a probe, rather than a map in which anyone may put keys."""
        return self._node.properties is not None and not self._node.keeps_unknown

    @property
    def has_own_items(self) -> bool:
        """Whether this is a list whose items are owned one by one."""
        return self._node.list_type in ("map", "set")

    def at(self, step: str | int) -> "Schema":
        node = self._node
        inner = node.items if isinstance(step, int) else (node.properties or {}).get(step)
        found = inner or node.additional_properties
        return Schema(found, self._named) if isinstance(found, _Node) else UNKNOWN

    def key_of(self, item: Any) -> bytes:
        """What tells an item of this list from the others."""
        if self._node.list_keys and isinstance(item, dict):
            item = [item.get(name, self.at(0).at(name).default) for name in self._node.list_keys]
        return msgspec.json.encode(item, order="sorted")

    def defaulted(self, value: Any, *, is_whole: bool = False) -> Any:
        """`value` with the defaults that the server fills in where something is owned as a whole."""
        if isinstance(value, list):
            return [self.at(0).defaulted(item, is_whole=is_whole or not self.has_own_items) for item in value]
        if not isinstance(value, dict) or self is UNKNOWN:
            return value
        if is_whole := is_whole or self.is_atomic_map:
            fields = (self._node.properties or {}).items()
            value = {name: each.default for name, each in fields if each.default is not None} | value
        return {name: self.at(name).defaulted(each, is_whole=is_whole) for name, each in value.items()}

    def pruned(self, value: Any) -> Any:
        """`value` less the fields that the server would drop."""
        if isinstance(value, list):
            return [self.at(0).pruned(item) for item in value]
        if not isinstance(value, dict) or self is UNKNOWN:
            return value
        node = self._node
        known = value if node.keeps_unknown or node.additional_properties else node.properties or ()
        return {name: self.at(name).pruned(each) for name, each in value.items() if name in known}


UNKNOWN = Schema(_Node(), {})


def schemas_in(document: bytes) -> dict[tuple[str, str, str], Schema]:
    """By group, version and kind."""
    named = msgspec.json.decode(document, type=_Document).components.schemas
    return {
        (served.group, served.version, served.kind): Schema(node, named)
        for node in named.values()
        for served in node.served_as
    }
