"""All that was declared on one operator."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from standfast.kinds._caching import whole_class
from standfast.kinds._kind import Kind
from standfast.kinds._resource import Resource, kind_of
from standfast.operator.permissions import Permission
from standfast.operator.webhooks.admission import Hook
from standfast.operator.webhooks.conversion import Step
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.tasks import Job


@dataclasses.dataclass
class Declarations:
    name: str
    kinds: dict[Kind, Declaration] = dataclasses.field(default_factory=dict)
    jobs: list[Job] = dataclasses.field(default_factory=list)
    lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None
    permissions: list[Permission] = dataclasses.field(default_factory=list)
    hooks: list[Hook] = dataclasses.field(default_factory=list)
    converters: dict[Step, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    defined: list[type[Resource]] = dataclasses.field(
        default_factory=list
    )  # beside the operator, in its file

    @property
    def finalizer(self) -> str:
        """Stored on users' objects, so it can never change."""
        return f"standfast.dev/{self.name}"

    @property
    def has_webhooks(self) -> bool:
        return bool(self.hooks or self.converters)

    @property
    def served_classes(self) -> list[type[Resource]]:
        """Those that have a handler, with the primaries first."""
        primaries = [each.cls for each in self.kinds.values()]
        converted = [cls for source, target in self.converters for cls in (target, source)]
        return list(dict.fromkeys([*primaries, *converted, *(hook.cls for hook in self.hooks)]))

    @property
    def classes(self) -> list[type[Resource]]:
        """Every class that was named, once, and the other versions of its kind that are defined."""
        related = [whole_class(cls) for each in self.kinds.values() for cls in each.related]
        named = [*self.served_classes, *related]
        resources = {kind.resource for kind in map(kind_of, named) if not (kind.is_external or kind.is_guess)}
        return list(
            dict.fromkeys([*named, *(cls for cls in self.defined if kind_of(cls).resource in resources)])
        )

    @property
    def cached_kinds(self) -> list[Kind]:
        """Other than as primaries. Where declarations differ, the one that caches most counts."""
        kinds = [kind_of(cls) for each in self.kinds.values() for cls in each.related]
        kinds.sort(key=lambda kind: (kind.caching != "whole", kind.is_guess))
        return list(dict.fromkeys(kind for kind in kinds if kind.caching != "none"))

    @property
    def only_owned_kinds(self) -> set[Kind]:
        """Those of which nothing but children was asked for."""
        declarations = self.kinds.values()
        others = [
            cls for each in declarations for cls in (*each.reads, *(watch.kind for watch in each.watches))
        ]
        return {kind_of(cls) for each in declarations for cls in each.owns} - set(map(kind_of, others))
