"""What an operator has declared for one kind."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from standfast.client.selectors import EVERYTHING, Selector
from standfast.kinds._kind import Kind
from standfast.kinds._resource import Resource, Status, kind_of, part_type
from standfast.reconcile.watches import Mapper, Ref

Handler = Callable[[Any, Any], Awaitable[object]]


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
