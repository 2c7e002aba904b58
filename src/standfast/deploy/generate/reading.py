"""Finds CRDs in a file or on a cluster, and picks a version of each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import field

from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.config.loading import ClusterConfig
from standfast.client.errors import NotFound
from standfast.client.http.transport import Transport
from standfast.kinds.base.kind import Kind, Scope, is_dns_label
from standfast.support.errors import UsageError
from standfast.support.yaml_files import Document, read_documents

_CRD = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", "Cluster")


class Schema(msgspec.Struct, rename="camel"):
    type: Literal["", "array", "boolean", "integer", "number", "object", "string"] = ""
    description: str = ""
    properties: "dict[str, Schema]" = {}
    required: list[str] = []
    items: "Schema | None" = None
    additional_properties: "Schema | bool" = False
    enum: list[Any] = []
    default: Any = None
    nullable: bool = False
    keeps_unknown: bool = field(default=False, name="x-kubernetes-preserve-unknown-fields")
    is_int_or_string: bool = field(default=False, name="x-kubernetes-int-or-string")
    is_embedded: bool = field(default=False, name="x-kubernetes-embedded-resource")
    # These shape only the built-in kinds.
    format: Any = None
    ref: Any = field(default=None, name="$ref")
    all_of: Any = None


class _Validation(msgspec.Struct):
    root: Schema = field(name="openAPIV3Schema")


class _Version(msgspec.Struct):
    name: str
    served: bool = True
    storage: bool = False
    schema: _Validation | None = None


class _Names(msgspec.Struct, rename="camel"):
    kind: str
    plural: str
    short_names: tuple[str, ...] = ()


class _Spec(msgspec.Struct, rename="camel"):
    group: str
    names: _Names
    scope: Scope
    versions: list[_Version]
    preserve_unknown_fields: bool = False


class _Crd(msgspec.Struct):
    spec: _Spec


class _Head(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    items: Any = None


@dataclass(frozen=True)
class Definition:
    """One version of a CRD."""

    kind: Kind
    schema: Schema


def from_file(path: Path, version: str | None) -> list[Definition]:
    """Other objects are passed over, so that a project's whole install file will do."""
    found: dict[str, Definition] = {}
    for document in read_documents(path):
        for part in _crds_in(document):
            spec = part.convert(_Crd).spec
            try:
                definition = _choose(spec, version)
                if found.setdefault(definition.kind.resource, definition) != definition:
                    raise UsageError(f"{definition.kind.resource} is defined twice. Remove one of the two.")
            except UsageError as error:
                raise UsageError(f"{path}, line {part.line}: {error}") from None
    if not found:
        raise UsageError(f"{path} holds no {_CRD.name}. Give the kind's CRD, not one of its objects.")
    return [found[name] for name in sorted(found)]


async def from_cluster(config: ClusterConfig, name: str, version: str | None) -> Definition:
    api = Api.over(Transport(config), timeout=15.0)
    try:
        raw = await api.get(_CRD, Key("", name))
    except NotFound:
        raise UsageError(
            f"{name} is neither a file nor a CRD on the cluster. `kubectl get crds` lists their names."
        ) from None
    finally:
        await api.transport.close()
    try:
        return _choose(msgspec.json.decode(raw, type=_Crd).spec, version)
    except msgspec.ValidationError as error:
        raise UsageError(f"The schema of {name} is not structural: {error}. Update the CRD.") from None


def _crds_in(document: Document, implied_kind: str = "") -> Iterator[Document]:
    head = document.convert(_Head)
    kind = head.kind.strip() or implied_kind
    if kind in ("List", f"{_CRD.name}List") and isinstance(head.items, list):
        for index in range(len(head.items)):
            yield from _crds_in(document.at(f".items[{index}]"), kind.removesuffix("List"))
    elif kind == _CRD.name:
        if head.api_version.endswith("/v1beta1"):
            raise UsageError(
                f"{document.source}, line {document.line}: this is a v1beta1 CRD, which Kubernetes dropped "
                f"in 1.22. Get the {_CRD.api_version} one from its project, or name the CRD on a cluster."
            )
        yield document


def _choose(spec: _Spec, wanted: str | None) -> Definition:
    names = spec.names
    if not re.match("[A-Za-z]", names.kind) or not is_dns_label(names.kind.lower()):
        raise UsageError(f"the kind {names.kind!r} must be a letter, followed by letters, digits and '-'.")
    served = [each for each in spec.versions if each.served]
    chosen = next((each for each in served if (each.name == wanted if wanted else each.storage)), None)
    if chosen is None:
        lacking = f"version {wanted!r}" if wanted else "storage version"
        choices = ", ".join(repr(each.name) for each in served)
        fix = f"Choose with --version: {choices}" if served else "Set `served: true` on one"
        raise UsageError(f"{names.kind} serves no {lacking}. {fix}.")
    if not spec.group:
        raise UsageError(f"{names.kind} has no group. Set spec.group.")
    kind = Kind(spec.group, chosen.name, names.kind, names.plural, spec.scope, names.short_names)
    kind.check()
    if spec.preserve_unknown_fields:  # from the days of v1beta1: any part may hold more than its schema says
        return Definition(kind, Schema(type="object", keeps_unknown=True))
    if chosen.schema is None:
        raise UsageError(f"{names.kind} {chosen.name} has no schema. Add schema.openAPIV3Schema to it.")
    root = chosen.schema.root
    if root.type != "object" and not root.keeps_unknown:
        raise UsageError(f"the schema of {names.kind} {chosen.name} must have `type: object`.")
    return Definition(kind, root)
