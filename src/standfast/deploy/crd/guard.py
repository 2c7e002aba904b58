"""The admission policy that keeps one installation's removal from deleting a CRD that others use."""

import json
from collections.abc import Sequence

from standfast.client.address import Key
from standfast.kinds.base.wire import Json

_API_VERSION = "admissionregistration.k8s.io/v1"
_MARK = ".installed.standfast.dev/here"
# The ready-made controllers' CRDs are kept for good: not every installation that uses them has left a mark.
_READY_MADE = "standfast.dev"
# Or these tools would try to delete such a CRD, be refused, and never finish.
_KEEP = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def marked(crd: Json, installation: Key) -> Json:
    """Applying another installation's copy either adds its own mark or replaces this one."""
    annotations = _KEEP if crd["spec"]["group"] == _READY_MADE else {_mark(installation): "true"}
    return crd | {"metadata": crd["metadata"] | {"annotations": dict(annotations)}}


def guard_for(crds: Sequence[Json], installation: Key) -> list[Json]:
    """It must come after the CRDs, as `kubectl delete -f` goes through a file in order."""
    if not crds:
        return []
    name = f"{installation.name}.{installation.namespace}.crds.standfast.dev"
    rule = {
        "apiGroups": ["apiextensions.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["DELETE"],
        "resources": ["customresourcedefinitions"],
    }
    # Not by `resourceNames`, as a request to delete a whole collection has no name.
    is_ours = f"oldObject.metadata.name in {json.dumps([crd['metadata']['name'] for crd in crds])}"
    marks = f"oldObject.metadata.?annotations.orValue({{}}).filter(key, key.endsWith('{_MARK}'))"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "its-crds", "expression": is_ours}],
        "validations": [
            {
                "expression": f"{marks} == ['{_mark(installation)}']",
                "reason": "Forbidden",
                "message": "This CRD is kept, as other operators may use it, and deleting it deletes all "
                "their objects and children. That is as it should be when you uninstall one operator. "
                "To delete the CRD too, first uninstall every operator that uses it.",
            }
        ],
    }
    return [
        {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in (
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", {"policyName": name, "validationActions": ["Deny"]}),
        )
    ]


def _mark(installation: Key) -> str:
    return f"{installation.name}.{installation.namespace}{_MARK}"
