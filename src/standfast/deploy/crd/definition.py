"""The CustomResourceDefinition of a user's kind."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence

from standfast.deploy.crd.schemas import schema_of
from standfast.kinds.base.resource import Resource, Status, kind_of, part_type
from standfast.kinds.base.wire import Json
from standfast.kinds.groups import BUILT_IN_GROUPS
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.conversion import CONVERT_PATH, versions_of
from standfast.support.errors import UsageError

_READY = '.status.conditions[?(@.type=="Ready")]'


def is_built_in(cls: type[Resource]) -> bool:
    """Whether the kind belongs to one of Kubernetes' own API groups, and so has no CRD."""
    return kind_of(cls).group in BUILT_IN_GROUPS


def crd_for(cls: type[Resource]) -> Json:
    """The manifest that makes a cluster serve `cls`, and refuse objects that do not fit it.

    Raises `UsageError`, naming the field, for a type that a CRD cannot express.
    """
    kind = kind_of(cls)
    if is_built_in(cls):
        raise UsageError(
            f"{kind.name} is in Kubernetes' own API group {kind.group!r}, so it can have no CRD. A kind of "
            'your own needs a group of your own, such as "example.com".'
        )
    if "." not in kind.group:
        raise UsageError(f'{kind.name}: the group of a CRD needs a dot, as in "{kind.group}.example.com".')

    names: Json = {
        "kind": kind.name,
        "listKind": f"{kind.name}List",
        "plural": kind.plural,
        "singular": kind.name.lower(),
    }
    if kind.short_names:
        names["shortNames"] = list(kind.short_names)
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {"group": kind.group, "names": names, "scope": kind.scope, "versions": [_version(cls)]},
    }


def crds_for(classes: Iterable[type[Resource]]) -> list[Json]:
    """One CRD for each kind that is not built in.

    Of several classes for one kind, the first is stored. Other versions with its schema are served too.
    """
    crds: dict[str, Json] = {}
    for cls in classes:
        kind = kind_of(cls)
        if is_built_in(cls) or kind.is_guess:
            continue
        if kind.resource not in crds:
            crds[kind.resource] = crd_for(cls)
        elif not _serves(crds[kind.resource], cls):
            versions = crds[kind.resource]["spec"]["versions"]
            with contextlib.suppress(UsageError):  # no CRD can express it, so it has another schema
                if _fields((version := _version(cls))["schema"]) == _fields(versions[0]["schema"]):
                    versions.append(version | {"storage": False})
    return list(crds.values())


def left_out(crds: Sequence[Json], classes: Iterable[type[Resource]]) -> list[str]:
    """A warning for each class whose version its CRD does not serve."""
    return [
        f"The CRD {crd['metadata']['name']} does not serve {kind_of(cls).version}, as nothing converts "
        f"{cls.__name__}. Add an @operator.convert for each direction between it and a served version."
        for cls in classes
        for crd in crds
        if crd["metadata"]["name"] == kind_of(cls).resource and not _serves(crd, cls)
    ]


def _serves(crd: Json, cls: type[Resource]) -> bool:
    return any(each["name"] == kind_of(cls).version for each in crd["spec"]["versions"])


def _fields(schema: object) -> object:
    """Without the docstrings. A field that is called `description` holds a schema, and so stays."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: sorted(value) if key == "required" and isinstance(value, list) else _fields(value)
        for key, value in schema.items()
        if key != "description" or isinstance(value, dict)
    }


def own_classes(declared: Declarations) -> list[type[Resource]]:
    """Those whose CRD is this operator's to install. A kind that it only uses counts if of its own group."""
    groups = {kind_of(cls).group for cls in declared.served_classes if not kind_of(cls).is_external}
    return [cls for cls in declared.classes if kind_of(cls).group in groups and not kind_of(cls).is_external]


def crds_of(
    declared: Declarations, classes: Sequence[type[Resource]], reach: Callable[[str], Json]
) -> list[Json]:
    """With every version that the operator converts. `reach` gives the `clientConfig` for a path."""
    crds, converted = crds_for(classes), versions_of(declared.converters)
    for crd in crds:
        spec = crd["spec"]
        if crd["metadata"]["name"] in converted:  # the webhook is then asked about every version
            del spec["versions"][1:]
        for cls in converted.get(crd["metadata"]["name"], ()):
            if kind_of(cls).version != spec["versions"][0]["name"]:
                spec["versions"].append(_version(cls) | {"storage": False})
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": reach(CONVERT_PATH)}
            spec["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return crds


def _version(cls: type[Resource]) -> Json:
    schema = schema_of(cls)
    # The server has its own schema for an object's metadata, and refuses another.
    schema["properties"]["metadata"] = {"type": "object"}
    version: Json = {
        "name": kind_of(cls).version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
    }
    status = part_type(cls, "status")
    if status is not None:
        version["subresources"] = {"status": {}}
    if kind_of(cls).scale:
        version.setdefault("subresources", {})["scale"] = _scale(cls, schema)
    columns = [_column(cls, schema, heading, path) for heading, path in kind_of(cls).columns]
    if isinstance(status, type) and issubclass(status, Status):
        # The runtime must be able to report on an object before any handler has filled in the rest.
        schema["properties"]["status"].pop("required", None)
        columns += [
            {"name": "Ready", "type": "string", "jsonPath": f"{_READY}.status"},
            {"name": "Reason", "type": "string", "jsonPath": f"{_READY}.reason"},
        ]
    if columns:
        age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
        version["additionalPrinterColumns"] = [*columns, age]
    return version


def _scale(cls: type[Resource], schema: Json) -> Json:
    paths = kind_of(cls).scale
    if paths is True:
        has_selector = "selector" in schema["properties"].get("status", {}).get("properties", {})
        paths = (".spec.replicas", ".status.replicas", *([".status.selector"] if has_selector else []))
    if not isinstance(paths, tuple) or len(paths) not in (2, 3):
        raise UsageError(
            f'{cls.__name__}: scale= takes True, or paths such as (".spec.size", ".status.size").'
        )
    for path, wanted in zip(paths, ("integer", "integer", "string"), strict=False):
        if _field_at(cls, schema, path, "scale=").get("type") != wanted:
            raise UsageError(f"{cls.__name__}: scale= needs {path} to be of type {wanted}.")
    return dict(zip(("specReplicasPath", "statusReplicasPath", "labelSelectorPath"), paths, strict=False))


def _column(cls: type[Resource], schema: Json, heading: str, path: str) -> Json:
    field = _field_at(cls, schema, path, f"the column {heading!r}")
    shown_as = field["type"] if field.get("type") in ("integer", "number", "boolean") else "string"
    return {
        "name": heading,
        "type": "date" if field.get("format") == "date-time" else shown_as,
        "jsonPath": path,
    }


def _field_at(cls: type[Resource], schema: Json, path: str, user: str) -> Json:
    """The server would take a wrong path for an empty field, and say nothing."""
    names = re.sub(r"\[[^]]*\]", ".[]", str(path)).split(".")
    if names[0] or len(names) < 2:
        raise UsageError(f'{cls.__name__}: {user} needs a path such as ".spec.size".')
    for name in names[1:]:
        if "properties" in schema and name not in schema["properties"]:
            raise UsageError(
                f"{cls.__name__}: {user} uses {path}, but there is no field {name!r}. "
                f"Use one of these wire names: {', '.join(schema['properties'])}."
            )
        inner = schema.get("items") or schema.get("additionalProperties") or {}
        schema = schema.get("properties", {}).get(name, inner)
    return schema
