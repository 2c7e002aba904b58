"""What those who install an operator may set. To add a value, add it to `settings_for` and use it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import inspect as shapes

from standfast.deploy.late import Late, either
from standfast.kinds import core_v1, networking_v1
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import ElectionKind
from standfast.operator.webhooks.certificates import CONFIGURATION_VARIABLE, SERVICE_VARIABLE
from standfast.support.errors import require_extra
from standfast.support.text_files import fault_at
from standfast.support.yaml_files import Document, read_document, without_none

Value = Callable[[str], Any]
"""Gives the value at a path such as `image.tag`."""

_OWN_VARIABLES = (
    "POD_NAME",
    "POD_NAMESPACE",
    "STANDFAST_CONTAINER",
    SERVICE_VARIABLE,
    CONFIGURATION_VARIABLE,
)

_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
# Helm's toJson leaves these control characters as they are, and YAML refuses or changes them.
_TEXT = {
    "type": "string",
    "pattern": r"^[^\x7f-\x9f]*$",
    "description": "text, in quotes if it looks like a number, and with no control characters",
}
_SWITCH = {"type": "boolean"}
_MAP = {"type": "object", "additionalProperties": _TEXT}
_SCALARS = {shapes.BoolType: "boolean", shapes.IntType: "integer", shapes.FloatType: "number"}


@dataclass(frozen=True)
class Setting:
    comment: str
    default: Any
    schema: Json
    parts: "dict[str, Setting] | None" = None  # of a group


def settings_for(election: ElectionKind) -> Setting:
    def listed(comment: str, cls: type, default: list[Json] | None = None) -> Setting:
        return Setting(comment, default or [], {"type": "array", "items": _schema(shapes.type_info(cls))})

    def shaped(comment: str, cls: type, default: Json) -> Setting:
        return Setting(comment, default, _schema(shapes.type_info(cls)))

    def words(comment: str, pattern: str, meaning: str, default: str = "") -> Setting:
        return Setting(comment, default, _matching(pattern, meaning))

    def switch(comment: str, default: bool = False, limits: Json | None = None) -> Setting:
        return Setting(comment, default, _SWITCH | (limits or {}))

    env = listed("More variables for the operator's container.", core_v1.EnvVar)
    env.schema["items"]["properties"]["name"] = _TEXT | {
        "not": {"enum": list(_OWN_VARIABLES)},
        "description": f"a name other than {', '.join(_OWN_VARIABLES)}",
    }
    alone = {"maximum": 1, "description": "1, as there is no election"} if election == "none" else {}
    no_lease = {"enum": [False], "description": "false, as there is no Lease"} if election != "lease" else {}
    settings = _group(
        "",
        image=_group(
            "",
            repository=words("", "[!-~]*", "an image's name, as in example.com/widgets"),
            tag=words("", "[!-~]*", 'a tag in quotes, as in "1.0"'),
            digest=words("If it is set, the tag has no effect.", "[!-~]*", "a digest, as in sha256:..."),
            pullPolicy=words("", "Always|IfNotPresent|Never|", "Always, IfNotPresent or Never"),
        ),
        imagePullSecrets=listed("As in [{name: registry}].", core_v1.LocalObjectReference),
        replicas=Setting("One leads, and the others stand by.", 2, {"type": "integer", "minimum": 1} | alone),
        share=switch("Every replica serves a part of the objects, and none stands by.", limits=no_lease),
        namespaces=Setting(
            "The namespaces to serve, which must exist. The operator gets rights in those alone.",
            [],
            {"type": "array", "items": _matching(_LABEL, "a namespace's name"), "uniqueItems": True},
        ),
        allNamespaces=switch("If none is listed: true serves all, and false only the operator's own.", True),
        lockName=words(
            "Names the lock and the objects, in place of the operator's name. For a second installation "
            "in one namespace. Do not change it later: the old and the new replicas would both lead.",
            f"({_LABEL})?",
            "up to 63 lower-case letters, digits and '-'",
        ),
        resources=shaped("", core_v1.ResourceRequirements, {"requests": {"cpu": "10m", "memory": "64Mi"}}),
        env=env,
        nodeSelector=Setting("", {}, _MAP),
        tolerations=listed("", core_v1.Toleration),
        affinity=shaped("", core_v1.Affinity, {}),
        priorityClassName=Setting("", "", _TEXT),
        podSecurityContext=shaped(
            "runAsUser and runAsGroup are 65532, except on OpenShift, unless you set them here.",
            core_v1.PodSecurityContext,
            {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        ),
        openshift=switch("Leaves the user to OpenShift. Helm also does that if it finds OpenShift's API."),
        labels=Setting("For all objects and Pods. app.kubernetes.io/name cannot be changed.", {}, _MAP),
        annotations=Setting("For all objects, but not for Pods.", {}, _MAP),
        podLabels=Setting("", {}, _MAP),
        podAnnotations=Setting("", {}, _MAP),
        crds=_group("", enabled=switch("Turn it off if another installation looks after the CRDs.", True)),
        fence=_group(
            "", enabled=switch("Has the API server refuse a former leader's writes.", limits=no_lease)
        ),
        serviceMonitor=_group(
            "Needs the Prometheus operator.",
            enabled=switch(""),
            labels=Setting("Those by which your Prometheus selects it.", {}, _MAP),
            interval=words("Empty for that of your Prometheus.", "([0-9]+(ms|s|m|h))*", "a time, as in 30s"),
        ),
        alerts=_group(
            "A PrometheusRule that fires when objects are not served, or a replica cannot reach the lock.",
            enabled=switch(""),
            labels=Setting("Those by which your Prometheus selects it.", {}, _MAP),
        ),
        networkPolicy=_group(
            "Closes all ports but those for metrics and webhooks.",
            enabled=switch(""),
            metricsFrom=listed("Who may read metrics. Empty for anyone.", networking_v1.NetworkPolicyPeer),
            webhooksFrom=listed(
                "Who may call webhooks. Empty for anyone. It must cover the API servers.",
                networking_v1.NetworkPolicyPeer,
            ),
            egress=listed(
                "What the operator may reach. [{}] is anything. It must cover the API servers.",
                networking_v1.NetworkPolicyEgressRule,
                [{}],
            ),
        ),
    )
    unfenced = {"enum": [False], "description": "false with share, as the fence lets only one replica write"}
    settings.schema["if"] = {"properties": {"share": {"enum": [True]}}}
    settings.schema["then"] = {"properties": {"fence": {"properties": {"enabled": unfenced}}}}
    return settings


def overlaid(values: Json, more: Json) -> Json:
    """As Helm does it: mappings are merged, a null removes a key, and all else is replaced."""
    result = dict(values)
    for key, value in more.items():
        if value is None and key in result:
            del result[key]
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = overlaid(result[key], value)
        else:
            result[key] = value
    return result


def with_files(settings: Setting, values: Json, paths: Sequence[str]) -> Json:
    for path in paths:
        if document := read_document(path):
            if not isinstance(data := document.data(), dict):
                raise fault_at(path, document.line, "this must be a mapping, as in `replicas: 3`")
            _check(settings, values := overlaid(values, data), document)
    return values


def _check(settings: Setting, values: Json, document: Document) -> None:
    require_extra("values", "jsonschema")
    import jsonschema

    for error in jsonschema.Draft7Validator(settings.schema).iter_errors(values):
        steps, schema = list(error.absolute_path), error.schema if isinstance(error.schema, dict) else {}
        if error.validator == "additionalProperties":
            steps.append(next(key for key in error.instance if key not in schema["properties"]))
            cause = f"is not known. Choose from: {', '.join(schema['properties'])}"
        elif error.validator == "required":
            steps.append(next(key for key in schema["required"] if key not in error.instance))
            cause = "cannot be null. Give it a value, or leave it out"
        else:  # not the library's message, which quotes what may be a secret
            cause = f"must be {schema.get('description') or _described(schema)}"
        where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
        raise fault_at(document.source, document.at(where).line, f"{where[1:]} {cause}")


def known(settings: Setting, values: Json) -> Value:
    def value(path: str) -> Any:
        found: Any = values
        for key in path.split("."):
            found = found.get(key, _empty(settings, path))
        return found

    return value


def unknown(settings: Setting) -> Value:
    def value(path: str) -> Any:
        late: Any = Late(f"$.Values.{path}")
        return late if _empty(settings, path) is None else either(late, _empty(settings, path))

    return value


def _empty(settings: Setting, path: str) -> Any:
    """What stands in for a list or a mapping that a null has removed."""
    for key in path.split("."):
        settings = (settings.parts or {})[key]
    return type(settings.default)() if _may_be_null(settings) else None


def _may_be_null(setting: Setting) -> bool:
    return setting.parts is None and isinstance(setting.default, list | dict)


def _group(comment: str, **parts: Setting) -> Setting:
    schema = _closed({key: part.schema for key, part in parts.items()})
    schema["required"] = [key for key, part in parts.items() if not _may_be_null(part)]
    return Setting(comment, {key: part.default for key, part in parts.items()}, schema, parts)


def _closed(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _matching(pattern: str, meaning: str) -> Json:
    # In Python alone, `$` also matches before a last line end.
    return {"type": "string", "pattern": f"^({pattern})$", "not": {"pattern": r"\n"}, "description": meaning}


def _schema(shape: shapes.Type) -> Json:
    """Of a part of a built-in kind."""
    match shape := without_none(shape) or shape:
        case shapes.StructType():
            return _closed({field.encode_name: _schema(field.type) for field in shape.fields})
        case shapes.ListType():
            return {"type": "array", "items": _schema(shape.item_type)}
        case shapes.DictType():
            return {"type": "object", "additionalProperties": _schema(shape.value_type)}
        case shapes.UnionType():
            return {"type": ["string", "number"]}
        case shapes.StrType():
            return _TEXT
    return {"type": _SCALARS[type(shape)]}


def _described(schema: Json) -> str:
    if "minimum" in schema:
        return f"a whole number, {schema['minimum']} or more"
    if schema.get("uniqueItems"):
        return "a list that holds nothing twice"
    names = {
        "object": "a mapping",
        "array": "a list",
        "boolean": "true or false",
        "integer": "a whole number",
    }
    return names.get(str(schema["type"]), "text or a number")
