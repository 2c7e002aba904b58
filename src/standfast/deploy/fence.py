"""The admission policy with which the API server takes an operator's writes from its leader alone."""

from collections.abc import Sequence

from standfast.client.address import Key
from standfast.client.errors import FENCE_MESSAGE
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.wire import Json

_API_VERSION = "admissionregistration.k8s.io/v1"
_POD_NAME = "request.userInfo.?extra[?'authentication.kubernetes.io/pod-name']"


def fence_for(lease: Key, account: Key, exempt: Sequence[tuple[Kind, str]] = ()) -> list[Json]:
    """`exempt` are objects that standbys write too."""
    name = f"{lease.name}.{lease.namespace}.fence.standfast.dev"
    left_out = [
        _rule(["coordination.k8s.io"], ["leases"]),
        _rule(["", "events.k8s.io"], ["events"]),
        *(_rule([kind.group], [kind.plural]) | {"resourceNames": [each]} for kind, each in exempt),
    ]
    user = f"system:serviceaccount:{account.namespace}:{account.name}"
    holder = "params.?spec.?holderIdentity.orValue('')"
    policy = {
        # `Fail` would refuse every user's writes whenever the policy cannot be set up. The rule cannot err.
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"},
        "matchConstraints": {"resourceRules": [_rule(["*"], ["*/*"])], "excludeResourceRules": left_out},
        "matchConditions": [{"name": "the-operator", "expression": f"request.userInfo.username == '{user}'"}],
        "validations": [
            {
                "expression": f"{_POD_NAME}.orValue([]).exists(pod, {holder}.startsWith(pod + '_'))",
                "message": FENCE_MESSAGE,
            }
        ],
    }
    binding = {
        "policyName": name,
        # With `Deny` and `Fail`, a missing Lease would block every user, whatever matchConditions says.
        "paramRef": {"name": lease.name, "namespace": lease.namespace, "parameterNotFoundAction": "Allow"},
        "validationActions": ["Deny"],
    }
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
