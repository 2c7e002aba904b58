"""The TemplateConfig kind, and its cluster-scoped twin."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from standfast import Model, Resource, Status
from standfast.kinds import immutable

_COLUMNS = {"Operator": ".spec.operator", "Version": ".spec.version", "Applied": ".status.appliedVersion"}
Name = Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


class ValuesSource(Model):
    kind: Literal["Secret", "ConfigMap"]
    name: Name
    namespace: Name | None = None
    """For a ClusterTemplateConfig. A TemplateConfig reads only from its own."""
    key: str | None = None
    """With path, its text is one value. Alone, it holds YAML. With no key, each key is a value."""
    path: Annotated[str, Meta(pattern=r"^[^.]+(\.[^.]+)*$", max_length=253)] | None = None
    """Where among the values it goes, as in database.password."""
    optional: bool | None = None
    """Whether the object or the key may be absent."""


class TemplateConfigSpec(Model):
    operator: Annotated[Name, immutable()]
    """The name in the operator.yaml of the folder that renders this."""
    version: Annotated[str, Meta(min_length=1)]
    """The version of the folder that these values were written for."""
    platform: str | None = None
    """Chooses platforms/<name> in the folder, if it has one."""
    values: dict[str, Any] | None = None
    values_from: Annotated[list[ValuesSource], Meta(max_length=32)] | None = None
    """Later sources win, and values wins over all."""


class TemplateConfigStatus(Status):
    applied_version: str | None = None
    """The version that last applied every output."""
    outputs: int | None = None


class TemplateConfig(Resource, group="standfast.dev", version="v1alpha1", columns=_COLUMNS):
    """Values for a folder of templates, whose outputs stay in this namespace."""

    spec: TemplateConfigSpec
    status: TemplateConfigStatus


class ClusterTemplateConfig(
    Resource, group="standfast.dev", version="v1alpha1", scope="Cluster", columns=_COLUMNS
):
    """Values for a folder of templates, whose outputs may go anywhere in the cluster."""

    spec: TemplateConfigSpec
    status: TemplateConfigStatus


Config = TemplateConfig | ClusterTemplateConfig
