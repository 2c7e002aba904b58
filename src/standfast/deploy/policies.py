"""An operator's admission policies: the fence around its writes, and the guard of its CRDs."""

import json
from collections.abc import Sequence
from typing import Any

from standfast.client.address import Key
from standfast.client.errors import FENCE_MESSAGE
from standfast.deploy.late import text
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json

_API_VERSION = "admissionregistration.k8s.io/v1"
_USER = "request.userInfo.username"
_POD_NAME = "request.userInfo.?extra[?'authentication.kubernetes.io/pod-name']"
_MARK = ".installed.standfast.dev/here"
# The ready-made controllers' CRDs are kept for good: not every installation that uses them has left a mark.
READY_MADE = "standfast.dev"
# Or these tools would try to delete such a CRD, be refused, and never finish.
KEEP = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def fence_for(
    lease: Key, account: Key, exempt: Sequence[tuple[Kind, str]] = (), *, also_renamed: bool = False
) -> list[Json]:
    """Has the API server take writes from the leader alone. `exempt` are objects that standbys write too."""
    name = text(lease.name, ".", lease.namespace, ".fence.standfast.dev")
    left_out = [
        _rule(["coordination.k8s.io"], ["leases"]),
        _rule(["", "events.k8s.io"], ["events"]),
        *(_rule([kind.group], [kind.plural]) | {"resourceNames": [each]} for kind, each in exempt),
    ]
    is_operator = text(f"{_USER} == 'system:serviceaccount:", account.namespace, ":", account.name, "'")
    if also_renamed:
        is_operator = text(is_operator, " || ", *_is_renamed(account, lease))
    holder = "params.?spec.?holderIdentity.orValue('')"
    policy = {
        # `Fail` would refuse every user's writes whenever the policy cannot be set up. The rule cannot err.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        "matchConstraints": {"resourceRules": [_rule(["*"], ["*/*"])], "excludeResourceRules": left_out},
        "matchConditions": [{"name": "the-operator", "expression": is_operator}],
        "validations": [
            {
                "expression": f"{_POD_NAME}.orValue([]).exists(pod, {holder}.startsWith(pod + '_'))",
                "message": FENCE_MESSAGE,
            }
        ],
    }
    # With `Deny` and `Fail`, a missing Lease would block every user, whatever matchConditions says.
    reference = {"name": lease.name, "namespace": lease.namespace, "parameterNotFoundAction": "Allow"}
    return _bound(name, policy, paramRef=reference)


def _is_renamed(account: Key, lease: Key) -> list[str]:
    """kustomize cannot put a prefix into CEL. But the account still may update this Lease, and no other."""

    def may_update(name: str) -> list[str]:
        leases = "authorizer.group('coordination.k8s.io').resource('leases').namespace('"
        return [leases, lease.namespace, "').name('", name, "').check('update').allowed()"]

    return [
        *(f"{_USER}.startsWith('system:serviceaccount:", account.namespace, ":')"),
        *(f" && {_USER}.split(':')[3].contains('", account.name, "')"),
        *(" && ", *may_update(lease.name), " && !", *may_update("another.fence.standfast.dev")),
    ]


def last_fence(operator: str) -> list[Json]:
    """One that matches nobody. Once no binding takes a Lease, the API server's copy of Leases goes stale."""
    return fence_for(Key("kube-system", f"keep.{operator}"), Key("kube-system", "nobody"))


def _bound(name: str, policy: Json, **more: Json) -> list[Json]:
    binding = {"policyName": name, **more, "validationActions": ["Deny"]}
    return [
        {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in (
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        )
    ]


def _rule(groups: list[str], resources: list[str]) -> Json:
    operations = ["CREATE", "UPDATE", "DELETE"]
    return {"apiGroups": groups, "apiVersions": ["*"], "operations": operations, "resources": resources}


def marks_of(crd: Json, installation: Key) -> Json:
    """Applying another installation's copy either adds its own mark or replaces this one."""
    return dict(KEEP) if crd["spec"]["group"] == READY_MADE else {_mark(installation): "true"}


def guard_for(crds: Sequence[Json], installation: Key) -> list[Json]:
    """Keeps one installation's removal from deleting a CRD that others use.

    It must come after the CRDs, as `kubectl delete -f` goes through a file in order.
    """
    if not crds:
        return []
    name = text(installation.name, ".", installation.namespace, ".crds.standfast.dev")
    rule = _rule(["apiextensions.k8s.io"], ["customresourcedefinitions"]) | {"operations": ["DELETE"]}
    # Not by `resourceNames`, as a request to delete a whole collection has no name.
    is_ours = f"oldObject.metadata.name in {json.dumps([crd['metadata']['name'] for crd in crds])}"
    marks = f"oldObject.metadata.?annotations.orValue({{}}).filter(key, key.endsWith('{_MARK}'))"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "its-crds", "expression": is_ours}],
        "validations": [
            {
                "expression": text(f"{marks} == ['", _mark(installation), "']"),
                "reason": "Forbidden",
                "message": "This CRD is kept, as other operators may use it, and deleting it deletes all "
                "their objects and children. That is as it should be when you uninstall one operator. "
                "To delete the CRD too, first uninstall every operator that uses it.",
            }
        ],
    }
    return _bound(name, policy)


def _mark(installation: Key) -> Any:
    return text(installation.name, ".", installation.namespace, _MARK)
