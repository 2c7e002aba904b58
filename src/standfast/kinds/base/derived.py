"""Classes that are made on request: for a kind given as text, or one that is not cached whole."""

import dataclasses
import importlib
import importlib.util
import re
import types

from standfast.kinds.base.kind import Caching
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.groups import BUILT_IN_GROUPS
from standfast.support.errors import UsageError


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


def kind_named(name: str) -> type[Resource]:
    """The class for `v1/ConfigMap` or `example.com/v1/Widget`, for `owns`, `watches` and `reads`.

    A kind that is not built in gets a class with `metadata` alone. The server is asked for its plural and
    scope when the operator starts.
    """
    found = re.fullmatch(r"(?:([^/]+)/)?(v[0-9][a-z0-9]*)/([A-Z][A-Za-z0-9]*)", str(name))
    if not found:
        raise UsageError(
            f"{name!r} names no kind. Write apiVersion/Kind, as in v1/ConfigMap or apps/v1/Deployment."
        )
    group, version, kind = found[1] or "", found[2], found[3]
    module = f"standfast.kinds.{group.partition('.')[0] or 'core'}_{version}"
    if group in BUILT_IN_GROUPS and importlib.util.find_spec(module):
        # Each module also holds the base class, which it imports.
        cls = None if kind == "Resource" else getattr(importlib.import_module(module), kind, None)
        if isinstance(cls, type) and issubclass(cls, Resource) and kind_of(cls).group == group:
            return cls
        if not group:
            raise UsageError(f"v1 has no kind {kind}. Add its API group, as in apps/v1/Deployment.")
    made: type[Resource] = types.new_class(kind, (Resource,), {"group": group, "version": version})
    setattr(made, "__kind__", dataclasses.replace(kind_of(made), is_guess=True))  # noqa: B010
    return made
