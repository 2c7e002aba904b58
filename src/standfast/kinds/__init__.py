"""Typed Kubernetes objects. Each built-in API group is a module, such as `standfast.kinds.core_v1`."""

from standfast.kinds.base.derived import kind_named
from standfast.kinds.base.markers import immutable, keyed_by, rule
from standfast.kinds.base.model import Model
from standfast.kinds.base.resource import (
    Condition,
    ObjectMeta,
    OwnerReference,
    Progress,
    Resource,
    Status,
    kind_of,
)
from standfast.kinds.base.wire import InvalidObject

__all__ = [
    "Condition",
    "InvalidObject",
    "Model",
    "ObjectMeta",
    "OwnerReference",
    "Progress",
    "Resource",
    "Status",
    "immutable",
    "keyed_by",
    "kind_named",
    "kind_of",
    "rule",
]
