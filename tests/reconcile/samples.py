"""Children as operators really write them."""

import copy

from standfast import Resource

RBAC = "rbac.authorization.k8s.io"
LABELS = {"app": "web", "tier": "front"}


class Gadget(Resource, group="test.standfast.dev", version="v1"):
    spec: dict


def _object(**properties):
    return {"type": "object", "properties": properties}


_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
_PORT = _object(name=_TEXT, port=_NUMBER, open=_FLAG) | {"required": ["name"]}
_GADGET_SPEC = _object(
    size=_NUMBER,
    mode=_TEXT | {"default": "fast"},
    on=_FLAG,
    metadata=_TEXTS,
    limits=_TEXTS,
    selector=_TEXTS | {"x-kubernetes-map-type": "atomic"},
    steps={"type": "array", "items": _PORT},
    tags={"type": "array", "items": _TEXT, "x-kubernetes-list-type": "set"},
    ports={"type": "array", "items": _PORT, "x-kubernetes-list-type": "map"}
    | {"x-kubernetes-list-map-keys": ["name"]},
    free={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
)
GADGET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "gadgets.test.standfast.dev"},
    "spec": {
        "group": "test.standfast.dev",
        "scope": "Namespaced",
        "names": {"kind": "Gadget", "plural": "gadgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _object(spec=_GADGET_SPEC)},
            }
        ],
    },
}

_POD = {
    "automountServiceAccountToken": False,
    "hostNetwork": False,
    "terminationGracePeriodSeconds": 0,
    "nodeSelector": {"disk": "ssd", "zone": "a"},
    "securityContext": {},
    "imagePullSecrets": [],
    "tolerations": [{"key": "spot", "operator": "Exists", "value": ""}, {"key": "gpu", "value": "yes"}],
    "containers": [
        {
            "name": "web",
            "image": "web:1",
            "command": ["serve", "--quiet"],
            "args": [],
            "env": [
                {"name": "A", "value": "1"},
                {"name": "EMPTY", "value": ""},
                {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
                {"name": "CPUS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
                {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k", "optional": False}}},
            ],
            "envFrom": [{"configMapRef": {"name": "settings"}}],
            "ports": [{"containerPort": 80}, {"containerPort": 53, "protocol": "UDP", "name": "dns"}],
            "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}, "limits": {"cpu": 1}},
            "readinessProbe": {"httpGet": {"port": 80}, "initialDelaySeconds": 0},
            "securityContext": {"runAsUser": 0, "privileged": False},
            "volumeMounts": [{"name": "scratch", "mountPath": "/scratch", "readOnly": False}],
        },
        {"name": "side", "image": "side:1", "resources": {}},
    ],
    "volumes": [
        {"name": "scratch", "emptyDir": {}},
        {"name": "files", "configMap": {"name": "files", "items": [{"key": "a", "path": "a"}]}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ],
}


def _manifest(api_version, kind, **fields):
    metadata = {"name": kind.lower(), "labels": LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def workload(pod, kind="Deployment", **spec):
    template = {"metadata": {"labels": LABELS, "creationTimestamp": None}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": LABELS}, "template": template, **spec}
    return _manifest("apps/v1", kind, spec=spec)


def children():
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1.5Gi"}}}
    job = {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a:1"}]}}}
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    manifests = [
        workload(_POD, paused=False),
        workload(
            {"containers": [{"name": "db", "image": "db:1"}]},
            "StatefulSet",
            serviceName="db",
            volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
        ),
        _manifest("batch/v1", "CronJob", spec={"schedule": "0 0 * * *", "jobTemplate": {"spec": job}}),
        _manifest(
            "v1",
            "Service",
            spec={
                "selector": LABELS,
                "ports": [{"name": "web", "port": 80}, {"name": "tls", "port": 443, "targetPort": "tls"}],
            },
        ),
        _manifest("v1", "ConfigMap", data={"a": "1", "empty": "", "text": "é\u2028\n"}, immutable=False),
        _manifest(
            "v1", "Secret", stringData={"password": "sample-password", "empty": ""}, data={"a": "YQ=="}
        ),
        _manifest("v1", "ServiceAccount", automountServiceAccountToken=False),
        _manifest(
            f"{RBAC}/v1",
            "Role",
            rules=[{"apiGroups": [""], "resources": ["pods", "secrets"], "verbs": ["get", "list"]}],
        ),
        _manifest(
            f"{RBAC}/v1",
            "RoleBinding",
            roleRef={"kind": "Role", "name": "role"},
            subjects=[
                {"kind": "ServiceAccount", "name": "web", "namespace": "web", "apiGroup": ""},
                {"kind": "User", "name": "ada"},
            ],
        ),
        _manifest(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            spec={"podSelector": {}, "ingress": [{"ports": [{"port": 80}], "from": [{"podSelector": {}}]}]},
        ),
        _manifest(
            "networking.k8s.io/v1",
            "Ingress",
            spec={"rules": [{"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}]},
        ),
        _manifest(
            "test.standfast.dev/v1",
            "Gadget",
            spec={
                "size": 0,
                "on": False,
                "metadata": {},
                "limits": {"cpu": "0.5"},
                "selector": LABELS,
                "steps": [{"name": "a", "port": 0}, {"name": "b", "open": False}],
                "tags": ["x", "y"],
                "ports": [{"name": "a", "port": 1}, {"name": "b", "open": False}],
                "free": {"deep": {"list": [1, {"a": True}], "none": []}, "ratio": 0.5},
            },
        ),
    ]
    return {each["kind"]: copy.deepcopy(each) for each in manifests}
