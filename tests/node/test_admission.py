import msgspec
import pytest

from standfast.kinds.core_v1 import Pod
from standfast.node.pods.admission import NO_GROUP, Identity, refusals, run_as, unenforced, wants_token

ROOT = Identity(0, 0, (0, 6))
USER = Identity(1000, 1000, (27,))
TOKEN = {"name": "kube-api-access-x7k2p", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}


def pod(container=(), **spec):
    containers = [{"name": "app", "command": ["app"], **dict(container)}]
    return msgspec.convert({"metadata": {"name": "web"}, "spec": {"containers": containers, **spec}}, Pod)


def secured(**context):
    return pod({"securityContext": context})


def taking(**source):
    return pod({"env": [{"name": "A", "valueFrom": source}]})


@pytest.mark.parametrize(
    ("given", "field"),
    [
        (pod({"command": None, "args": ["x"]}), "no command"),
        (pod({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}), "volumeMounts ('data')"),
        (pod({"volumeMounts": [TOKEN]}, volumes=[{"name": TOKEN["name"], "emptyDir": {}}]), "volumeMounts"),
        (pod({"volumeDevices": [{"name": "disk"}]}), "volumeDevices"),
        (pod({"resources": {"limits": {"example.com/gpu": 1}}}), "example.com/gpu"),
        (pod({"ports": [{"containerPort": 80, "hostPort": 81}]}), "hostPort 81"),
        (pod({"ports": [{"containerPort": 80, "hostIP": "127.0.0.1"}]}), "hostIP"),
        (pod({"restartPolicy": "Always"}), "restartPolicy"),
        (pod({"restartPolicyRules": [{"action": "Restart"}]}), "restartPolicyRules"),
        (pod({"lifecycle": {"preStop": {"tcpSocket": {"port": 1}}}}), "preStop.tcpSocket"),
        (pod({"tty": True}), "tty"),
        (secured(runAsUser=0), "runAsUser"),
        (secured(runAsGroup=0), "runAsGroup"),
        (pod(securityContext={"fsGroup": 5}), "fsGroup"),
        (pod(securityContext={"supplementalGroupsPolicy": "Strict"}), "supplementalGroupsPolicy"),
        (secured(privileged=True), "privileged"),
        (secured(capabilities={"add": ["NET_ADMIN"]}), "capabilities.add"),
        (taking(fileKeyRef={}), "fileKeyRef"),
        (taking(fieldRef={"fieldPath": "status.phase"}), "status.phase"),
        (taking(resourceFieldRef={"resource": "limits.ephemeral-storage"}), "no such limit"),
        (taking(resourceFieldRef={"resource": "limits.cpu", "containerName": "other"}), "'other'"),
    ],
)
def test_a_refusal_names_the_container_and_the_field(given, field):
    (reason,) = refusals(given, USER)
    assert reason.startswith("Container 'app' ") and field in reason


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("securityContext", {"sysctls": [{"name": "a", "value": "1"}]}),
        ("hostAliases", [{"ip": "127.0.0.1"}]),
        ("dnsConfig", {"searches": ["a"]}),
        ("runtimeClassName", "gvisor"),
        ("resourceClaims", [{"name": "gpu"}]),
        ("os", {"name": "windows"}),
        ("hostUsers", False),
        ("hostname", "other"),
    ],
)
def test_what_the_whole_pod_needs_is_refused_once(field, value):
    (reason,) = refusals(pod(**{field: value}), ROOT)
    assert reason.startswith(f"The Pod sets {field}")


def test_sidecars_tokens_and_a_stateful_sets_hostname_are_accepted():
    given = pod(
        {"volumeMounts": [TOKEN], "ports": [{"containerPort": 80, "hostPort": 80}]},
        volumes=[{"name": TOKEN["name"], "projected": {}}],
        initContainers=[{"name": "side", "command": ["side"], "restartPolicy": "Always"}],
        hostname="web",
    )
    assert refusals(given, USER) == unenforced(given) == []
    assert wants_token(given.spec.containers[0]) and not wants_token(given.spec.init_containers[0])


def test_a_restricted_pod_runs_unless_it_would_be_root():
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    shared = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    given = pod({"securityContext": context}, securityContext=shared)
    assert refusals(given, USER) == []
    assert unenforced(given) == ["seccompProfile", "capabilities.drop", "allowPrivilegeEscalation"]
    assert "runAsNonRoot" in refusals(given, ROOT)[0]


@pytest.mark.parametrize(
    ("given", "agent", "expected"),
    [
        (pod(), ROOT, None),
        (pod(securityContext={"runAsUser": 1000, "fsGroup": 1000, "supplementalGroups": [27]}), USER, None),
        (secured(runAsUser=6), ROOT, (6, NO_GROUP, ())),
        (pod(securityContext={"runAsUser": 7, "runAsGroup": 8, "fsGroup": 9}), ROOT, (7, 8, (9,))),
        (pod({"securityContext": {"runAsUser": 0}}, securityContext={"runAsUser": 7}), ROOT, None),
        (pod(securityContext={"fsGroup": 9}), ROOT, (0, 0, (0, 6, 9))),
    ],
)
def test_another_user_never_keeps_roots_groups(given, agent, expected):
    assert run_as(given, given.spec.containers[0], agent) == expected
    assert refusals(given, agent) == []
