"""One request through a proxy, in Kubernetes' terms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from standfast.kinds._wire import Json

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)(?P<watch>/watch)?"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?=/(?!status$|finalize$)))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/(?P<subresource>.+))?"
)
_WRITES = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(eq=False)
class Exchange:
    at: float
    verb: str
    """get, list, watch, create, update, patch or delete."""
    path: str
    group: str = ""
    version: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    is_write: bool = False
    """Not so for a dry run or a review, which store nothing."""
    forwarded_at: float | None = None
    status: int = 0
    """The API server's own, or 0 if it gave none."""
    fault: str = ""
    body: bytes = field(default=b"", repr=False)
    answer: Json | None = field(default=None, repr=False)
    """For a write that was stored."""

    @classmethod
    def of(cls, method: str, path: str, query: Mapping[str, str], body: bytes, now: float) -> "Exchange":
        found = _PATH.fullmatch(path.rstrip("/"))
        if found is None:
            return cls(now, "get", path)
        parts = found.groupdict("")
        is_watch = parts.pop("watch") or query.get("watch", "").lower() in ("true", "1")
        verb = _WRITES.get(method) or ("watch" if is_watch else "get" if parts["name"] else "list")
        stores_nothing = (
            "dryRun" in query or parts["resource"].endswith("reviews") or parts["subresource"] == "token"
        )
        is_write = method in _WRITES and not stores_nothing
        group, version, namespace, resource, name, subresource = parts.values()
        return cls(
            now, verb, path, group, version, resource, namespace, name, subresource, is_write, body=body
        )

    def __str__(self) -> str:
        what = "/".join(filter(None, (self.resource, self.subresource))) or self.path
        where = "/".join(filter(None, (self.namespace, self.name)))
        return " ".join(filter(None, (self.verb, what, where)))
