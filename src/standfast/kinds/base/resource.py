"""Whole Kubernetes objects, and the parts that all of them share."""

import functools
import typing
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import field

from standfast.kinds.base.kind import Kind, Scope, plural_of
from standfast.kinds.base.model import Model, ModelMeta, declared_fields
from standfast.support.errors import UsageError


class OwnerReference(Model):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool | None = None
    block_owner_deletion: bool | None = None


class ObjectMeta(Model, omit_defaults=True):
    """Kubernetes does not tell an empty name or label set from an absent one, so neither is `None`."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: list[OwnerReference] = field(default_factory=list)
    finalizers: list[str] = field(default_factory=list)


class Condition(Model, omit_defaults=True):
    type: str
    # Only CRDs are held to these values: the server stores any text in a Service's conditions.
    status: Annotated[str, msgspec.Meta(extra_json_schema={"enum": ["True", "False", "Unknown"]})]
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int | None = None


class Status(Model, omit_defaults=True):
    """A status whose `observedGeneration` and `Ready` condition the runtime keeps."""

    observed_generation: int | None = None
    conditions: list[Condition] = field(default_factory=list)


class StepRecord(Model, omit_defaults=True):
    """The latest run of a step."""

    key: str = ""
    state: str = ""
    attempts: int = 0
    since: datetime | None = None
    result: str = ""


class TimerRecord(Model, omit_defaults=True):
    """The latest run of a timer that succeeded."""

    last_run: datetime | None = None


class Progress(Status, omit_defaults=True):
    """A status in which the runtime also stores steps and timers. Handlers only read those."""

    steps: dict[str, StepRecord] = field(default_factory=dict)
    timers: dict[str, TimerRecord] = field(default_factory=dict)


class EmptyPart(functools.partial[Any]):
    """The default factory of a `spec` or `status` that was declared without one."""


class ResourceMeta(ModelMeta):
    def __new__(
        cls,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        *,
        group: str | None = None,
        version: str | None = None,
        kind: str | None = None,
        plural: str | None = None,
        short_names: Iterable[str] = (),
        scope: Scope = "Namespaced",
        columns: Mapping[str, str] | None = None,
        scale: bool | tuple[str, ...] = False,
        external: bool = False,
        **options: Any,
    ) -> "ResourceMeta":
        if (group is None) != (version is None):
            raise UsageError(f'{name} needs both: class {name}(Resource, group="example.com", version="v1").')
        if group is not None and version is not None:
            kind = kind or name
            shorts = (short_names,) if isinstance(short_names, str) else tuple(short_names)
            if not isinstance(columns, Mapping | None):
                raise UsageError(f'{name}: columns= takes a dict, as in columns={{"Size": ".spec.size"}}.')
            shown = tuple((columns or {}).items())
            namespace["__kind__"] = Kind(
                group, version, kind, plural or plural_of(kind), scope, shorts, shown, scale, external
            )
            namespace["__kind__"].check()

        def empty(part: str) -> Any:
            return _empty_part(made, part)

        for part in ("spec", "status"):
            if part in declared_fields(namespace) and part not in namespace:
                namespace[part] = field(default_factory=EmptyPart(empty, part))
        made = typing.cast(ResourceMeta, super().__new__(cls, name, bases, namespace, **options))
        return made


class Resource(Model, metaclass=ResourceMeta):
    """A whole object of one kind.

        class Widget(Resource, group="example.com", version="v1"):
            spec: WidgetSpec
            status: WidgetStatus

    The class also takes `kind=`, `plural=`, `short_names=`, `scope="Cluster"`, `columns=`, `scale=`
    and `external=`. Where an object has no `spec` or `status`, it gets an empty one.
    """

    metadata: ObjectMeta = field(default_factory=ObjectMeta)


def kind_of(cls: object) -> Kind:
    """A class's `group`, `version`, `api_version`, `name`, `plural` and `namespaced`."""
    kind = getattr(cls, "__kind__", None)
    if not isinstance(cls, type) or not isinstance(kind, Kind):
        raise UsageError(
            f"{getattr(cls, '__name__', type(cls).__name__ + ' object')} is not a kind. Give a class such as "
            'standfast.kinds.core_v1.ConfigMap, or declare one: class Widget(Resource, group="example.com", '
            'version="v1").'
        )
    return kind


@functools.cache
def part_type(cls: type, part: str) -> Any:
    """The type of `spec` or `status` without its `| None`, or `None` where the class has no such field."""
    hint = typing.get_type_hints(cls).get(part)
    choices = typing.get_args(hint)
    if len(choices) == 2 and type(None) in choices:
        return next(choice for choice in choices if choice is not type(None))
    return hint


def _empty_part(cls: type, part: str) -> Any:
    try:
        return msgspec.convert({}, part_type(cls, part))
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"{error} - at `$.{part}`") from None
