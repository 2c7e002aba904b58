"""Where objects live on the API server."""

import re
from typing import NamedTuple
from urllib.parse import quote

from standfast.client.selectors import EVERYTHING, Selector
from standfast.kinds.base.kind import Kind
from standfast.support.errors import UsageError

_PLAIN = re.compile(r"[a-z0-9][-a-z0-9.]*")


class Key(NamedTuple):
    """Names an object within its kind. The namespace is empty for a cluster-scoped kind."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Collection(NamedTuple):
    """Objects that can be listed and watched together. An empty namespace means all of them."""

    kind: Kind
    namespace: str = ""
    labels: Selector = EVERYTHING
    fields: str = ""

    def __str__(self) -> str:
        where = f" in namespace {self.namespace}" if self.namespace else ""
        which = f" with {self.labels}" if self.labels else ""
        return f"{self.kind.resource}{where}{which}"

    @property
    def query(self) -> dict[str, str]:
        selectors = {"labelSelector": str(self.labels), "fieldSelector": self.fields}
        return {name: value for name, value in selectors.items() if value}


def key_for(kind: Kind, namespace: str, name: str) -> Key:
    return Key(namespace if kind.namespaced else "", name)


def collection_path(kind: Kind, namespace: str) -> str:
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.version}"
    if namespace and kind.namespaced:
        return f"{root}/namespaces/{_segment('namespace', namespace)}/{kind.plural}"
    return f"{root}/{kind.plural}"


def object_path(kind: Kind, key: Key, subresource: str = "") -> str:
    if kind.namespaced and not key.namespace:
        raise UsageError(f"{kind.name} {key.name!r} needs a namespace.")
    path = f"{collection_path(kind, key.namespace)}/{_segment('name', key.name)}"
    return f"{path}/{_segment('subresource', subresource)}" if subresource else path


def _segment(role: str, text: str) -> str:
    """An empty or dotted name would address something else, such as the whole collection."""
    if isinstance(text, str) and _PLAIN.fullmatch(text):
        return text
    if not isinstance(text, str) or text in ("", ".", "..") or "/" in text or "%" in text:
        raise UsageError(f"{text!r} is not a valid {role}: it must not be empty, dots, or hold '/' or '%'.")
    return quote(text, safe=":")
