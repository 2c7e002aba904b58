"""The files of a Helm chart."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from standfast.deploy.late import Late, both, call, either, items_of, merged, named, negated, same, when
from standfast.deploy.manifests import manifests_for, placement_for
from standfast.deploy.packages.go_templates import template_of
from standfast.deploy.policies import KEEP, READY_MADE, last_fence
from standfast.deploy.values import Setting, unknown
from standfast.deploy.workload import Workload
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import ElectionKind
from standfast.operator.declarations import Declarations
from standfast.support.yaml_output import dump_documents

_NAME, _NAMESPACE = Late("$.Release.Name"), Late("$.Release.Namespace")
_FINDS_OPENSHIFT = call("$.Capabilities.APIVersions.Has", "security.openshift.io/v1")
_NUMBER = "(?:0|[1-9][0-9]*)"
_VERSION = re.compile(rf"v?({_NUMBER})(\.{_NUMBER})?(\.{_NUMBER})?(-[A-Za-z][0-9A-Za-z-]*(?:\.{_NUMBER})?)?")
_FOR_A_PARENT = {
    "global": {"type": "object"},
    "enabled": {"type": "boolean", "description": "for the `condition` of a parent chart"},
}
_NOTES = """\
Uninstalling this release keeps its CRDs, and all their objects.
To remove those too, delete the objects first, while the operator runs. Then uninstall, and then delete:
"""


def chart_for(
    declared: Declarations, election: ElectionKind, workload: Workload, settings: Setting, values: Json
) -> dict[str, str]:
    def value(path: str) -> Any:
        late = unknown(settings)(path)
        return either(late, _FINDS_OPENSHIFT) if path == "openshift" else late

    topics = manifests_for(declared, placement_for(_NAMESPACE, election, workload, value), workload, value)
    crds = list(items_of(topics["crds"]))
    topics["crds"] = when(value("crds.enabled"), [part for crd in crds for part in _kept(crd)])
    topics["last-fence"] = when(value("fence.enabled"), _last_fence(declared.name))
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", **settings.schema}
    schema["properties"] = schema["properties"] | _FOR_A_PARENT
    files = {
        "Chart.yaml": dump_documents([_about(declared.name, values["image"]["tag"])]),
        "values.yaml": "".join(_commented(settings, values)).removesuffix("\n"),
        "values.schema.json": json.dumps(schema, indent=2) + "\n",
        **{f"templates/{topic}.yaml": template_of(parts) for topic, parts in topics.items() if parts},
    }
    if crds:
        files["templates/NOTES.txt"] = _NOTES + "".join(f"  crd/{crd['metadata']['name']}\n" for crd in crds)
    return files


def _about(name: str, tag: str) -> Json:
    found = _VERSION.fullmatch(tag)
    return {
        "apiVersion": "v2",
        "name": name,
        "description": f"The {name} operator.",
        "type": "application",
        "version": f"{found[1]}{found[2] or '.0'}{found[3] or '.0'}{found[4] or ''}" if found else "0.0.0",
        **({"appVersion": tag} if tag else {}),
    }


def _kept(crd: Json) -> list[Any]:
    """It is a template, since Helm never upgrades what is in crds/."""
    crd["metadata"]["annotations"] = merged(crd["metadata"]["annotations"], KEEP)
    if crd["spec"]["group"] != READY_MADE:
        return [crd]
    # Different operators share it, and Helm would refuse all releases but the first.
    stored = named(f"stored{crd['spec']['names']['kind']}", _stored(crd))
    name, namespace = (
        call("dig", "metadata", "annotations", f"meta.helm.sh/release-{part}", "", stored)
        for part in ("name", "namespace")
    )
    return when(either(negated(stored), both(same(name, _NAME), same(namespace, _NAMESPACE))), [crd])


def _last_fence(operator: str) -> list[Any]:
    """A hook belongs to no release, so no uninstall, upgrade or rollback removes it or trips over it.

    It is left out once it exists, as Helm deletes a hook's object before it makes it.
    """
    policy, binding = last_fence(operator)
    for weight, each in enumerate((policy, binding)):
        hook = {"helm.sh/hook": "pre-install,pre-upgrade", "helm.sh/hook-weight": str(weight)}
        each["metadata"]["annotations"] = KEEP | hook
    return [*when(negated(_stored(policy)), [policy]), *when(negated(_stored(binding)), [binding])]


def _stored(manifest: Json) -> Late:
    return call("lookup", manifest["apiVersion"], manifest["kind"], "", manifest["metadata"]["name"])


def _commented(group: Setting, values: Json, indent: str = "") -> Iterator[str]:
    for key, setting in (group.parts or {}).items():
        yield from (f"{indent}# {line}\n" for line in textwrap.wrap(setting.comment, 100))
        if setting.parts:
            yield from (f"{indent}{key}:\n", *_commented(setting, values[key], f"{indent}  "))
        else:
            yield textwrap.indent(dump_documents([{key: values.get(key, type(setting.default)())}]), indent)
        yield "" if indent else "\n"
