"""Kinds of which an operator keeps less than everything."""

import dataclasses
import types

from standfast.kinds._kind import Caching
from standfast.kinds._resource import Resource, kind_of


def metadata_only(kind: type[Resource]) -> type[Resource]:
    """For `owns`, `watches` and `reads`: changes are still seen, but only `metadata` is cached."""
    return _bare(kind, "metadata")


def uncached(kind: type[Resource]) -> type[Resource]:
    """For `owns`: neither cached nor watched, so it needs no right to list. Drift waits for the next pass."""
    return _bare(kind, "none")


def _bare(cls: type[Resource], caching: Caching) -> type[Resource]:
    kind = dataclasses.replace(kind_of(cls), caching=caching)
    body = {"__kind__": kind, "__whole__": whole_class(cls)}
    return types.new_class(cls.__name__, (Resource,), exec_body=lambda namespace: namespace.update(body))


def whole_class(cls: type[Resource]) -> type[Resource]:
    return getattr(cls, "__whole__", cls)
