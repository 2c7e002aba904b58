"""What tells the API server to call an operator's admission webhooks."""

from collections.abc import Callable, Sequence

from standfast.client.address import Key
from standfast.deploy.crd.definition import is_built_in
from standfast.deploy.late import text, when
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.admission import TIMEOUT_SECONDS, Hook
from standfast.operator.webhooks.certificates import CONFIGURATIONS, NAME_LABEL


def webhook_configurations(
    declared: Declarations,
    name: str,
    reach: Callable[[str], Json],
    namespaces: Sequence[str],
    pods: Key | None = None,
) -> list[Json]:
    """`reach` gives the `clientConfig` for a path, and `pods` the namespace and label of the operator's."""
    configurations = []
    for role, kind in CONFIGURATIONS.items():
        hooks = [
            _webhook(
                hook,
                pods.name if pods else declared.name,
                reach,
                namespaces,
                pods.namespace if pods else None,
            )
            for hook in declared.hooks
            if hook.role == role
        ]
        if hooks:
            head = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
            configurations.append(head | {"webhooks": hooks})
    return configurations


def _webhook(
    hook: Hook, operator: str, reach: Callable[[str], Json], namespaces: Sequence[str], home: str | None
) -> Json:
    kind = kind_of(hook.cls)
    rule = {
        "apiGroups": [kind.group],
        "apiVersions": [kind.version],
        "resources": [kind.plural],
        "operations": list(hook.operations),
    }
    webhook: Json = {
        "name": text(f"{kind.version}.{kind.resource}.", operator, ".standfast.dev"),
        "admissionReviewVersions": ["v1"],
        "clientConfig": reach(hook.path),
        "rules": [rule],
        "failurePolicy": "Ignore" if hook.fail_open else "Fail",
        "sideEffects": "None",
        "timeoutSeconds": TIMEOUT_SECONDS,
    }
    spared = _by_namespace("NotIn", ["kube-system", "kube-node-lease"]) if is_built_in(hook.cls) else {}
    webhook |= when(namespaces, _by_namespace("In", namespaces), spared)
    if is_built_in(hook.cls):
        # Or the operator could not start while no replica of it runs.
        labels = "(object == null ? oldObject : object).metadata.?labels"
        is_at_home = (
            [] if home is None else ["has(request.namespace) && request.namespace == '", home, "' && "]
        )
        is_not_ours = text("!(", *is_at_home, f"{labels}[?'{NAME_LABEL}'].orValue('') == '", operator, "')")
        webhook["matchConditions"] = [{"name": "not-the-operator-itself", "expression": is_not_ours}]
    return webhook


def _by_namespace(operator: str, names: Sequence[str]) -> Json:
    requirement = {"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}
    return {"namespaceSelector": {"matchExpressions": [requirement]}}
