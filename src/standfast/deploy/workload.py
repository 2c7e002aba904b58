"""An operator's Deployment, and what selects its Pods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from standfast.deploy.late import cut, each, given, joined, matches, merged, named, pick, text, when
from standfast.deploy.rbac import Placement
from standfast.deploy.values import Value
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CONFIGURATION_VARIABLE, NAME_LABEL, SERVICE_VARIABLE

CONFIGURATION_ANNOTATION = "standfast.dev/webhook-configuration"

_TIME_TO_RELEASE = 5
_TIME_TO_LEAVE_SERVICE = 5  # until no API server sends a stopping Pod new webhook requests
_CERTIFICATES = "/var/run/standfast/webhook"
_METRICS, _WEBHOOKS = 8080, 9443
_NOBODY = {"runAsUser": 65532, "runAsGroup": 65532}


@dataclass(frozen=True)
class Workload:
    """What the operator's author decides, as opposed to the values."""

    target: str
    grace: float = 25.0
    webhook_secret: str = ""
    more_flags: Sequence[str] = ()
    may_be_renamed: bool = False  # by kustomize


def service_name(name: str, purpose: str) -> Any:
    """A Service's name must start with a letter, and fit in 63 characters."""
    stem = named("stem", pick(matches("^[a-z]", name), name, text("op-", name)))
    return text(cut(62 - len(purpose), stem), f"-{purpose}")


def manifest(api_version: str, kind: str, name: str, placement: Placement, spec: Json) -> Json:
    metadata = {"name": name, "namespace": placement.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def services_for(declared: Declarations, placement: Placement) -> list[Json]:
    name = placement.name(declared.name)

    def service(purpose: str, port: int, target: str, **more: object) -> Json:
        ports = [{"name": target, "port": port, "targetPort": target}]
        spec = {"selector": {NAME_LABEL: name}, "ports": ports, **more}
        return manifest("v1", "Service", service_name(name, purpose), placement, spec)

    services = [service("metrics", _METRICS, "metrics")]
    if declared.hooks:
        services.append(service("webhook", 443, "webhook"))
    if declared.converters:  # a replica may need a conversion in order to become ready
        services.append(service("convert", 443, "webhook", publishNotReadyAddresses=True))
    return services


def deployment_for(
    declared: Declarations, placement: Placement, workload: Workload, value: Value
) -> list[Json]:
    name = placement.name(declared.name)
    selector, annotations = {"matchLabels": {NAME_LABEL: name}}, value("podAnnotations")
    if _follows_renaming(declared, workload):
        annotations = merged(annotations, {CONFIGURATION_ANNOTATION: placement.cluster_name(declared.name)})
    metadata = {
        "labels": merged(value("labels"), value("podLabels"), {NAME_LABEL: name}),
        **given(annotations=annotations),
    }
    deployment = {
        "replicas": value("replicas"),
        "selector": selector,
        # With no election, two Pods would be two leaders.
        "strategy": {"type": "Recreate"}
        if placement.election == "none"
        else {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": metadata, "spec": _pod(declared, placement, workload, value)},
    }
    budget = {"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return [
        manifest("apps/v1", "Deployment", name, placement, deployment),
        manifest("policy/v1", "PodDisruptionBudget", name, placement, budget),
    ]


def network_policy_for(declared: Declarations, placement: Placement, value: Value) -> Json:
    """No policy keeps a Pod's own node out, so probes need no rule."""

    def opened(port: int, peers: str) -> Json:
        return {"ports": [{"protocol": "TCP", "port": port}], **given(**{"from": value(peers)})}

    name = placement.name(declared.name)
    spec = {
        "podSelector": {"matchLabels": {NAME_LABEL: name}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [
            opened(_METRICS, "networkPolicy.metricsFrom"),
            *when(declared.has_webhooks, [opened(_WEBHOOKS, "networkPolicy.webhooksFrom")]),
        ],
        **given(egress=value("networkPolicy.egress")),
    }
    return manifest("networking.k8s.io/v1", "NetworkPolicy", name, placement, spec)


def _follows_renaming(declared: Declarations, workload: Workload) -> bool:
    return workload.may_be_renamed and bool(declared.hooks) and not workload.webhook_secret


def _pod(declared: Declarations, placement: Placement, workload: Workload, value: Value) -> Json:
    name, lingers = placement.name(declared.name), _TIME_TO_LEAVE_SERVICE if declared.has_webhooks else 0
    container = _container(declared, placement, workload, value)
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {NAME_LABEL: name}},
    }
    # OpenShift refuses a user that it has not assigned. With none, other clusters refuse an image of root's.
    security = merged(pick(value("openshift"), {}, _NOBODY), value("podSecurityContext"))
    as_given = ("imagePullSecrets", "nodeSelector", "tolerations", "affinity", "priorityClassName")
    pod: Json = {
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": math.ceil(workload.grace) + _TIME_TO_RELEASE + lingers,
        **given(securityContext=named("security", security), **{key: value(key) for key in as_given}),
        "topologySpreadConstraints": [apart],
        "containers": [container],
    }
    if declared.has_webhooks:
        container["ports"].append({"name": "webhook", "containerPort": _WEBHOOKS})
        container["lifecycle"] = {"preStop": {"sleep": {"seconds": lingers}}}
        container["args"] += [
            f"--webhook-listen=:{_WEBHOOKS}",
            text("--webhook-name=", placement.cluster_name(declared.name)),
        ]
    if workload.webhook_secret:
        container["args"].append(f"--webhook-certs={_CERTIFICATES}")
        container["volumeMounts"] = [{"name": "webhook", "mountPath": _CERTIFICATES, "readOnly": True}]
        pod["volumes"] = [{"name": "webhook", "secret": {"secretName": workload.webhook_secret}}]
    return pod


def _container(declared: Declarations, placement: Placement, workload: Workload, value: Value) -> Json:
    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": "metrics"}, "timeoutSeconds": 5, **timing}

    served = pick(placement.listed, joined(",", placement.listed), "$(POD_NAMESPACE)")
    arguments = [
        workload.target.replace("$", "$$"),
        f"--listen=:{_METRICS}",
        f"--election={placement.election}",
        f"--grace={workload.grace:g}s",
        *when(placement.is_namespaced, [text("--namespace=", served)]),
        *when(placement.shares, ["--share"]),
        *workload.more_flags,
        *when(placement.lock_name, [text("--lock-name=", placement.lock_name)]),
    ]
    tag, digest = (
        pick(value(path), text(mark, value(path)), "")
        for mark, path in ((":", "image.tag"), ("@", "image.digest"))
    )
    return {
        "name": "operator",
        "image": text(value("image.repository"), named("tag", tag), named("digest", digest)),
        **given(imagePullPolicy=value("image.pullPolicy")),
        "command": ["standfast", "run"],
        "args": arguments,
        "env": [*_variables(declared, placement, workload), *each(value("env"), lambda variable: [variable])],
        "ports": [{"name": "metrics", "containerPort": _METRICS}],
        "startupProbe": probe("/livez", periodSeconds=1, failureThreshold=120),
        "livenessProbe": probe("/livez", failureThreshold=6),
        "readinessProbe": probe("/readyz", periodSeconds=5),
        **given(resources=value("resources")),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }


def _variables(declared: Declarations, placement: Placement, workload: Workload) -> list[Json]:
    def field(variable: str, path: str) -> Json:
        return {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": path}}}

    variables = [
        field("POD_NAME", "metadata.name"),
        field("POD_NAMESPACE", "metadata.namespace"),
        {"name": "STANDFAST_CONTAINER", "value": "operator"},
    ]
    if declared.converters and not workload.webhook_secret:
        variables.append(
            {"name": SERVICE_VARIABLE, "value": service_name(placement.name(declared.name), "convert")}
        )
    # Not as a plain value: kustomize would rename every value that equals the operator's name.
    if _follows_renaming(declared, workload):
        variables.append(field(CONFIGURATION_VARIABLE, f"metadata.annotations['{CONFIGURATION_ANNOTATION}']"))
    return variables
