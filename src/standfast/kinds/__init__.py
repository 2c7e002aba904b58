"""Typed Kubernetes objects. Each built-in API group is a module, such as `standfast.kinds.core_v1`."""

from standfast.kinds._markers import immutable, keyed_by, rule
from standfast.kinds._model import Model
from standfast.kinds._named import kind_named
from standfast.kinds._resource import Condition, ObjectMeta, OwnerReference, Resource, Status, kind_of
from standfast.kinds._wire import InvalidObject

__all__ = [
    "Condition",
    "InvalidObject",
    "Model",
    "ObjectMeta",
    "OwnerReference",
    "Resource",
    "Status",
    "immutable",
    "keyed_by",
    "kind_named",
    "kind_of",
    "rule",
]
