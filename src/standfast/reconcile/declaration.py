"""What an operator has declared for one kind: its handlers, the objects they get, and what it watches."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from standfast.client.address import Key, key_for
from standfast.client.selectors import EVERYTHING, Labels, Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Progress, Resource, Status, kind_of, part_type
from standfast.kinds.base.wire import Json, parse
from standfast.reconcile.outcomes import Stalled
from standfast.support.clock import require_seconds
from standfast.support.errors import UsageError
from standfast.support.signatures import annotation_of, signature_of
from standfast.support.versions import version_skew

Name = str | tuple[str, str]
Names = str | Iterable[Name | None] | None
"""Each is a name in the same namespace, `"namespace/name"` or `(namespace, name)`."""

NamesOf = Callable[[Any], Names]
Referrer = TypeVar("Referrer", contravariant=True, default=Any)


@dataclass(frozen=True)
class Ref(Generic[Referrer]):
    """The objects of `kind` that a primary refers to: `Ref(Secret, lambda site: [site.spec.tls_secret])`.

    Or those in its namespace that it selects: `Ref(Pod, labels=lambda site: site.spec.pod_labels)`.
    """

    kind: type[Resource]
    names: Callable[[Referrer], Names] | None = None
    labels: Callable[[Referrer], Labels | None] | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Mapper:
    """From an object of `kind` to the primaries that it affects."""

    kind: type[Resource]
    names: NamesOf


# The second is a kind of NamesOf. It makes mypy settle the primary's class before it reads a Ref's lambda.
Watch = Ref[Referrer] | Callable[[Referrer], Names] | NamesOf | tuple[type[Resource], NamesOf]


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
        hint = annotation_of(function, next(iter(signature_of(function).parameters)))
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
class SideWork:
    """What runs for each object besides its passes."""

    role: ClassVar[str]
    name: str
    function: Handler = field(compare=False)

    @cached_property
    def failing(self) -> str:
        """The type of the condition that shows its failure: `BackUpFailing` for `back_up`."""
        return (
            "".join(word[0].upper() + word[1:] for word in re.findall("[A-Za-z0-9]+", self.name)) + "Failing"
        )


class Daemon(SideWork):
    role = "daemon"


@dataclass(frozen=True)
class Timer(SideWork):
    role = "timer"
    seconds: float | Callable[[Any], float | None] | None
    timeout: float

    def period_of(self, obj: Resource | None) -> float | None:
        """`None` where it is off."""
        seconds = self.seconds(obj) if callable(self.seconds) else self.seconds
        return None if seconds in (None, 0) else require_seconds(f"The period of timer {self.name}", seconds)


@dataclass(frozen=True)
class Declaration:
    cls: type[Resource]
    reconcile: Handler | None = None
    finalize: Handler | None = None
    timers: tuple[Timer, ...] = ()
    daemons: tuple[Daemon, ...] = ()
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

    @cached_property
    def keeps_progress(self) -> bool:
        return self.keeps_ready and issubclass(part_type(self.cls, "status"), Progress)

    def selects(self, raw: bytes, labels: Mapping[str, str] | None) -> bool:
        if self.fields and not has_fields(parse(raw), self.fields):
            return False
        return not self.labels or self.labels.matches(labels or {})

    def fits_version(self, raw: bytes) -> bool:
        return not (self.version and version_skew(_at(parse(raw), "spec.version"), self.version))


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
