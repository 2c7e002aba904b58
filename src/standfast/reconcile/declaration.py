"""What an operator has declared for one kind: its handlers, the objects they get, and what it watches."""

import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from standfast.client.address import Key, key_for
from standfast.client.selectors import EVERYTHING, Labels, Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, Status, kind_of, part_type
from standfast.kinds.base.wire import Json
from standfast.reconcile.outcomes import Stalled
from standfast.support.errors import UsageError
from standfast.support.signatures import signature_of
from standfast.support.versions import version_skew

Name = str | tuple[str, str]
Names = str | Iterable[Name | None] | None
"""Each is a name in the same namespace, `"namespace/name"` or `(namespace, name)`."""

NamesOf = Callable[[Any], Names]


@dataclass(frozen=True)
class Ref:
    """The objects of `kind` that a primary refers to: `Ref(Secret, lambda site: [site.spec.tls_secret])`.

    Or those in its namespace that it selects: `Ref(Pod, labels=lambda site: site.spec.pod_labels)`.
    """

    kind: type[Resource]
    names: NamesOf | None = None
    labels: Callable[[Any], Labels | None] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Mapper:
    """From an object of `kind` to the primaries that it affects."""

    kind: type[Resource]
    names: NamesOf


Watch = Ref | NamesOf | tuple[type[Resource], NamesOf]


def understand_watch(watch: Watch) -> Ref | Mapper:
    if isinstance(watch, tuple) and len(watch) == 2:
        understood: Ref | Mapper = Mapper(*watch)
    elif isinstance(watch, Ref):
        understood = watch
    elif callable(watch) and not isinstance(watch, type) and (kind := _annotated_kind(watch)):
        understood = Mapper(kind, watch)
    else:
        raise UsageError(
            f"watches= cannot use {getattr(watch, '__name__', watch)!r}. Give Ref(Kind, primary -> names), "
            "(Kind, object -> primaries' names), or such a function with its parameter annotated as the Kind."
        )
    kind_of(understood.kind)
    functions = [each for each in (understood.names, getattr(understood, "labels", None)) if each is not None]
    if not functions or not all(map(callable, functions)) or any(map(inspect.iscoroutinefunction, functions)):
        raise UsageError(
            f"The watch of {understood.kind.__name__} needs a plain function that returns names or labels."
        )
    return understood


def _annotated_kind(function: NamesOf) -> type[Resource] | None:
    try:
        # The first alone: the others may name what only a type checker imports.
        first = next(iter(signature_of(function).parameters.values()))
        alone = types.SimpleNamespace(__annotations__={"first": first.annotation})
        hint = typing.get_type_hints(alone, getattr(inspect.unwrap(function), "__globals__", {}))["first"]
    except (NameError, StopIteration, TypeError, ValueError):
        return None
    return hint if isinstance(hint, type) and issubclass(hint, Resource) else None


def keys_of(kind: Kind, names: Names, namespace: str) -> list[Key]:
    keys = []
    for name in [names] if isinstance(names, str) else names or ():
        if not name:
            continue  # an optional reference that is not set
        parts = name.rpartition("/")[::2] if isinstance(name, str) else name
        if not isinstance(parts, tuple) or len(parts) != 2:
            raise UsageError(f"A watch must return names, not {type(name).__name__} objects.")
        key = key_for(kind, parts[0] or namespace, parts[1])
        if kind.namespaced and not key.namespace:
            raise UsageError(
                f'A watch names {kind.name} {key.name!r} with no namespace. Use "namespace/name".'
            )
        keys.append(key)
    return keys


Handler = Callable[[Any, Any], Awaitable[object]]
Job = Callable[..., Awaitable[object]]


@dataclass(frozen=True)
class Declaration:
    cls: type[Resource]
    reconcile: Handler | None = None
    finalize: Handler | None = None
    owns: tuple[type[Resource], ...] = ()
    watches: tuple[Ref | Mapper, ...] = ()
    reads: tuple[type[Resource], ...] = ()
    labels: Selector = EVERYTHING
    resync: float = 60.0
    timeout: float = 300.0
    workers: int = 16
    prune: bool = False
    fields: Mapping[str, object] | None = None
    version: str | None = None

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.cls)

    @property
    def related(self) -> tuple[type[Resource], ...]:
        return (*self.owns, *(watch.kind for watch in self.watches), *self.reads)

    @cached_property
    def has_conditions(self) -> bool:
        return "conditions" in getattr(part_type(self.cls, "status"), "__struct_encode_fields__", ())

    @cached_property
    def keeps_ready(self) -> bool:
        """Whether `Ready` is ours to set. A Pod's, say, belongs to the kubelet."""
        status = part_type(self.cls, "status")
        return isinstance(status, type) and issubclass(status, Status)


def cached_kinds(declarations: Iterable[Declaration]) -> list[Kind]:
    """Other than as primaries. Where declarations differ, the one that caches most counts."""
    kinds = [kind_of(cls) for each in declarations for cls in each.related]
    kinds.sort(key=lambda kind: (kind.caching != "whole", kind.is_guess))
    return list(dict.fromkeys(kind for kind in kinds if kind.caching != "none"))


def has_fields(obj: Json, fields: Mapping[str, object]) -> bool:
    return all(_at(obj, path) == value for path, value in fields.items())


def check_version(obj: Json, version: str) -> None:
    if skew := version_skew(_at(obj, "spec.version"), version):
        raise Stalled("VersionSkew", skew)


def _at(obj: Any, path: str) -> Any:
    for name in path.split("."):
        obj = obj.get(name) if isinstance(obj, dict) else None
    return obj
