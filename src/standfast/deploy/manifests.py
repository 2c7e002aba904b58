"""Everything that a cluster needs to run an operator, in the order in which to apply it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from standfast.client.address import Key
from standfast.deploy.crd.definition import crds_of, own_classes
from standfast.deploy.policies import fence_for, guard_for, marked
from standfast.deploy.rbac import Placement, rbac_for
from standfast.deploy.webhooks import webhook_configurations
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS, CRD, NAME_LABEL, SECRET, secret_name
from standfast.operator.webhooks.conversion import CONVERT_PATH, versions_of

_TIME_TO_RELEASE = 5
_TIME_TO_LEAVE_SERVICE = 5  # until no API server sends a stopping Pod new webhook requests
_CERTIFICATES = "/var/run/standfast/webhook"
_NOBODY = 65532


@dataclass(frozen=True)
class Workload:
    target: str
    image: str
    replicas: int = 2
    grace: float = 25.0
    webhook_secret: str = ""
    more_flags: Sequence[str] = ()


def service_name(operator: str, purpose: str) -> str:
    """A Service's name must start with a letter, and fit in 63 characters."""
    stem = operator if operator[0].isalpha() else f"op-{operator}"
    return f"{stem[: 62 - len(purpose)]}-{purpose}"


def workload_for(declared: Declarations, placement: Placement, workload: Workload) -> list[Json]:
    name, labels = declared.name, {NAME_LABEL: declared.name}

    def manifest(api_version: str, kind: str, name: str, spec: Json) -> Json:
        metadata = {"name": name, "namespace": placement.namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}

    def service(purpose: str, port: int, target: str, **more: object) -> Json:
        spec = {"selector": labels, "ports": [{"name": target, "port": port, "targetPort": target}], **more}
        return manifest("v1", "Service", service_name(name, purpose), spec)

    deployment = {
        "replicas": workload.replicas,
        "selector": {"matchLabels": labels},
        # With no election, two Pods would be two leaders.
        "strategy": {"type": "Recreate"}
        if placement.election == "none"
        else {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": labels}, "spec": _pod(declared, placement, workload)},
    }
    budget = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": labels},
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    objects = [service("metrics", 8080, "metrics")]
    if declared.hooks:
        objects.append(service("webhook", 443, "webhook"))
    if declared.converters:  # a replica may need a conversion in order to become ready
        objects.append(service("convert", 443, "webhook", publishNotReadyAddresses=True))
    return [
        *objects,
        manifest("apps/v1", "Deployment", name, deployment),
        manifest("policy/v1", "PodDisruptionBudget", name, budget),
    ]


def _pod(declared: Declarations, placement: Placement, workload: Workload) -> Json:
    lingers = _TIME_TO_LEAVE_SERVICE if declared.has_webhooks else 0
    container = _container(declared, placement, workload)
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {NAME_LABEL: declared.name}},
    }
    pod: Json = {
        "serviceAccountName": declared.name,
        "terminationGracePeriodSeconds": math.ceil(workload.grace) + _TIME_TO_RELEASE + lingers,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "topologySpreadConstraints": [apart],
        "containers": [container],
    }
    if declared.has_webhooks:
        container["ports"].append({"name": "webhook", "containerPort": 9443})
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": lingers}}}
        container["args"] += [
            "--webhook-listen=:9443",
            f"--webhook-name={placement.cluster_name(declared.name)}",
        ]
    if workload.webhook_secret:
        container["args"].append(f"--webhook-certs={_CERTIFICATES}")
        container["volumeMounts"] = [{"name": "webhook", "mountPath": _CERTIFICATES, "readOnly": True}]
        pod["volumes"] = [{"name": "webhook", "secret": {"secretName": workload.webhook_secret}}]
    return pod


def _container(declared: Declarations, placement: Placement, workload: Workload) -> Json:
    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": "metrics"}, "timeoutSeconds": 5, **timing}

    arguments = [
        workload.target.replace("$", "$$"),
        "--listen=:8080",
        f"--election={placement.election}",
        f"--grace={workload.grace:g}s",
        *(["--namespace=$(POD_NAMESPACE)"] if placement.is_namespaced else []),
        *workload.more_flags,
    ]
    return {
        "name": "operator",
        "image": workload.image,
        "command": ["standfast", "run"],
        "args": arguments,
        "env": [
            {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}
            for variable, path in (("POD_NAME", "metadata.name"), ("POD_NAMESPACE", "metadata.namespace"))
        ]
        + [{"name": "STANDFAST_CONTAINER", "value": "operator"}],
        "ports": [{"name": "metrics", "containerPort": 8080}],
        "startupProbe": probe("/livez", periodSeconds=1, failureThreshold=120),
        "livenessProbe": probe("/livez", failureThreshold=6),
        "readinessProbe": probe("/readyz", periodSeconds=5),
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }


def crd_manifests(declared: Declarations, placement: Placement) -> list[Json]:
    return crds_of(declared, own_classes(declared), lambda path: _reach(declared, placement, path))


def manifests_for(
    declared: Declarations, placement: Placement, workload: Workload, *, fence: bool
) -> list[Json]:
    name, home = placement.cluster_name(declared.name), placement.namespace
    served = [home] if placement.is_namespaced else []
    objects = [
        *rbac_for(declared, placement),
        *workload_for(declared, placement, workload),
        *webhook_configurations(declared, name, lambda path: _reach(declared, placement, path), served, home),
    ]
    if fence:
        exempt = []
        if declared.has_webhooks and placement.has_own_certificate:
            exempt = [(SECRET, secret_name(name)), *((kind, name) for kind in CONFIGURATIONS.values())]
            exempt += [(CRD, crd) for crd in versions_of(declared.converters)]
        objects += fence_for(Key(home, declared.name), Key(home, declared.name), exempt)
    crds, installation = crd_manifests(declared, placement), Key(home, declared.name)
    objects += guard_for(crds, installation)
    for each in objects:  # not the CRDs, which several operators may share
        each["metadata"]["labels"] = {NAME_LABEL: declared.name}
    return [*(marked(crd, installation) for crd in crds), *objects]


def _reach(declared: Declarations, placement: Placement, path: str) -> Json:
    name = service_name(declared.name, "convert" if path == CONVERT_PATH else "webhook")
    return {"service": {"name": name, "namespace": placement.namespace, "path": path}}
