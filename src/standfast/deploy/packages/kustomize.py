"""The files of a kustomize base, which tell kustomize of the references that it does not know."""

from collections.abc import Sequence

from standfast.deploy.workload import CONFIGURATION_ANNOTATION
from standfast.kinds.base.wire import Json
from standfast.operator.webhooks.certificates import CONFIGURATIONS
from standfast.support.yaml_output import dump_documents

_TO_SERVICE = {
    "CustomResourceDefinition": "spec/conversion/webhook/clientConfig/service/name",
    "Deployment": "spec/template/spec/containers/env/value",
}
_TO_CONFIGURATION = {
    "ClusterRole": "rules/resourceNames",
    "Deployment": "spec/template/metadata/annotations/" + CONFIGURATION_ANNOTATION.replace("/", "\\/"),
    "ValidatingAdmissionPolicy": "spec/matchConstraints/excludeResourceRules/resourceNames",
}
_TO_POLICY = {"ValidatingAdmissionPolicyBinding": "spec/policyName"}


def base_for(manifests: Sequence[Json]) -> dict[str, str]:
    targets = {
        "Service": _TO_SERVICE,
        **{kind.name: _TO_CONFIGURATION for kind in CONFIGURATIONS.values()},
        "ValidatingAdmissionPolicy": _TO_POLICY,
    }
    references = [
        {"kind": target, "fieldSpecs": [{"kind": kind, "path": path} for kind, path in fields.items()]}
        for target, fields in targets.items()
    ]
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["manifests.yaml"],
        "configurations": ["references.yaml"],
    }
    return {
        "kustomization.yaml": dump_documents([kustomization]),
        "manifests.yaml": dump_documents(manifests),
        "references.yaml": dump_documents([{"nameReference": references}]),
    }
