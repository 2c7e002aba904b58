"""All that was declared on one operator, and the checks that catch a wrong declaration where it is made."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

import msgspec

from standfast.kinds.base.derived import whole_class
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of, part_type
from standfast.kinds.groups import BUILT_IN_GROUPS
from standfast.operator.webhooks.admission import Hook
from standfast.operator.webhooks.conversion import Step
from standfast.reconcile.declaration import Declaration, Job
from standfast.support.errors import UsageError, describe
from standfast.support.signatures import signature_of

Permissions = Mapping[Any, Iterable[str]]
"""Verbs, by a kind's class or by a name such as `deployments.apps/scale`."""

VERBS = (
    *("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"),
    *("approve", "attest", "bind", "escalate", "impersonate", "sign", "use"),
)


class Permission(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    is_namespaced: bool | None  # unknown for a name


def understand_permissions(given: Permissions | None) -> list[Permission]:
    if not isinstance(given, Mapping | None):
        raise UsageError(
            'permissions= takes a dict, as in permissions={Secret: ["get"], "pods/log": ["get"]}.'
        )
    return [_understand(what, verbs) for what, verbs in (given or {}).items()]


def _understand(what: object, given: Iterable[str]) -> Permission:
    verbs = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if unknown := [verb for verb in verbs if verb not in VERBS]:
        raise UsageError(f"permissions= has the verb {unknown[0]!r}. Choose from: {', '.join(VERBS)}.")
    if not isinstance(what, str):
        kind = kind_of(what)
        return Permission(kind.group, kind.plural, verbs, None if kind.is_guess else kind.namespaced)
    if not (found := re.fullmatch(r"([a-z0-9-]+)(?:\.([a-z0-9.-]+))?(/[a-z0-9-]+)?", what)):
        raise UsageError(
            f"permissions= cannot use {what!r}. Write it as in pods/log or deployments.apps/scale."
        )
    return Permission(found[2] or "", found[1] + (found[3] or ""), verbs, None)


def check_function(
    function: Callable[..., object],
    role: str,
    parameters: Sequence[str],
    *,
    or_none: bool = False,
    or_plain: bool = True,
) -> None:
    name = getattr(function, "__name__", "handler")
    wanted = f"`async def {name}({', '.join(parameters)})`"
    inner = inspect.unwrap(function) if callable(function) else None
    is_odd = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction
    is_plain = inner and not any(test(inner) for test in is_odd)
    if not (inspect.iscoroutinefunction(function) or (is_plain and or_plain)):
        raise UsageError(
            f"The {role} handler {name!r} is not a plain async function. Write {wanted}"
            f"{', or the same without `async` to have it run in a thread' if or_plain else ''}."
        )
    signature = signature_of(function)
    try:
        if signature.parameters or not or_none:
            signature.bind(*parameters)
    except TypeError:
        raise UsageError(f"The {role} handler {name!r} has the wrong parameters. Write {wanted}.") from None


def check_class(cls: type[Resource], role: str) -> None:
    if inspect.isfunction(cls):
        raise UsageError(f"@operator.{role} needs the kind, as in @operator.{role}(Widget).")
    check_readable(cls)
    if kind_of(cls).is_guess or kind_of(cls).caching != "whole":
        raise UsageError(f"@operator.{role} needs a class with the fields of {cls.__name__}. Declare one.")
    status = part_type(cls, "status")
    if isinstance(status, type) and issubclass(status, msgspec.Struct):
        for field in msgspec.structs.fields(status):
            if field.required:
                raise UsageError(
                    f"{status.__name__}.{field.name} needs a default, because a new object has no status yet."
                )


def check_versions(source: type[Resource], target: type[Resource]) -> None:
    for cls in (source, target):
        check_class(cls, "convert")
    old, new = kind_of(source), kind_of(target)
    if (old.resource, old.name, old.scope) != (
        new.resource,
        new.name,
        new.scope,
    ) or old.version == new.version:
        raise UsageError(
            f"{source.__name__} and {target.__name__} are not two versions of one kind. Give both the same "
            f'group and kind="{new.name}", and each its own version.'
        )


def check_migration(cls: type[Resource]) -> None:
    if kind_of(cls).is_external or kind_of(cls).group in BUILT_IN_GROUPS:
        raise UsageError(f"migrate=True is for a kind whose CRD is yours, and {cls.__name__} has none.")


def paths_in(drops: Iterable[str]) -> tuple[str, ...]:
    listed = list(drops) if isinstance(drops, Iterable) and not isinstance(drops, str) else [None]
    if not all(isinstance(path, str) and path.strip(".") for path in listed):
        raise UsageError('drops= takes a list of paths in wire names, as in drops=["spec.oldName"].')
    return tuple(str(path).removeprefix(".") for path in listed)


def check_readable(cls: type[Resource]) -> None:
    kind_of(cls)
    try:
        msgspec.json.Decoder(cls)
    except (NameError, TypeError) as error:
        raise UsageError(
            f"{cls.__name__} has a field that cannot be read from JSON. {describe(error)}"
        ) from None


def finalizers_in(names: Iterable[str]) -> frozenset[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [None]
    if not all(isinstance(name, str) and re.fullmatch(r"([a-z0-9.-]+/)?[\w.-]+", name) for name in listed):
        raise UsageError('inherits= takes a list of finalizers, as in inherits=["example.com/clean-up"].')
    if kubernetes := {"orphan", "foregroundDeletion"}.intersection(listed):
        raise UsageError(f"inherits= cannot take {kubernetes.pop()}, which is the garbage collector's.")
    return frozenset(map(str, listed))


def kinds_in(option: str, classes: Iterable[type[Resource]]) -> tuple[type[Resource], ...]:
    if isinstance(classes, type | str) or not isinstance(classes, Iterable):
        raise UsageError(f"{option}= takes a list of classes, as in {option}=[ConfigMap].")
    listed = list(classes)
    for cls in listed:
        check_readable(cls)
    return tuple(dict.fromkeys(listed))


@dataclasses.dataclass
class Declarations:
    name: str
    kinds: dict[Kind, Declaration] = dataclasses.field(default_factory=dict)
    is_plannable: bool = False
    inherits: frozenset[str] = frozenset()
    ready_checks: list[Callable[..., object]] = dataclasses.field(default_factory=list)
    jobs: list[Job] = dataclasses.field(default_factory=list)
    lifespan: Callable[[], AbstractAsyncContextManager[object]] | None = None
    permissions: list[Permission] = dataclasses.field(default_factory=list)
    hooks: list[Hook] = dataclasses.field(default_factory=list)
    converters: dict[Step, Callable[[Any], Any]] = dataclasses.field(default_factory=dict)
    drops: dict[Step, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    migrated: list[Kind] = dataclasses.field(default_factory=list)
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
