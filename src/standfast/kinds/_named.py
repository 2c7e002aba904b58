"""Classes for kinds that are given as text."""

import dataclasses
import importlib
import importlib.util
import re
import types

from standfast.kinds._groups import BUILT_IN_GROUPS
from standfast.kinds._resource import Resource, kind_of
from standfast.support.errors import UsageError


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
