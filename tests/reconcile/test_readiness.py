"""What `require_ready` makes of a status."""

import pytest

from standfast import Stalled, StandfastError, Waiting, metadata_only
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Namespace, Secret
from standfast.reconcile.readiness import require_ready
from tests.harness.widgets import widget

GROUPS = dict.fromkeys(["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"], "apps/v1") | {
    "Job": "batch/v1",
    "PodDisruptionBudget": "policy/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Thing": "example.com/v1",
}


def obj(kind, spec=None, *conditions, **status):
    """Each condition is its type, its status and perhaps its reason."""
    listed = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    return {
        "apiVersion": GROUPS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": "one", "namespace": "shop", "generation": 2},
        "spec": spec or {},
        "status": {"observedGeneration": 2, "conditions": listed} | status,
    }


TWO = {"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2}
DONE = ("Available True", "Progressing True NewReplicaSetAvailable")
LATE = "Progressing False ProgressDeadlineExceeded"
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
CRASHING = [{"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]
BALANCER = {"type": "LoadBalancer", "clusterIP": "10.0.0.1"}


def deployment(*conditions, spec=(), **status):
    return obj(
        "Deployment",
        {"replicas": 2, "progressDeadlineSeconds": 600, **dict(spec)},
        *conditions,
        **TWO | status,
    )


def stateful_set(spec=(), **status):
    current = TWO | {"currentReplicas": 2, "currentRevision": "a", "updateRevision": "a"}
    return obj("StatefulSet", {"replicas": 2, **dict(spec)}, **current | status)


def partition(at):
    return {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": at}}}


def daemon_set(spec=None, **status):
    counts = (
        "desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberAvailable numberReady"
    )
    return obj("DaemonSet", spec, **dict.fromkeys(counts.split(), 2) | status)


@pytest.mark.parametrize(
    "ready",
    [
        deployment(*DONE),
        deployment("Available True", spec={"progressDeadlineSeconds": 2**31 - 1}),
        obj("Deployment", {"replicas": 0}, *DONE),
        obj("ReplicaSet", {"replicas": 2}, fullyLabeledReplicas=2, **TWO),
        stateful_set(),
        stateful_set(ON_DELETE, updatedReplicas=0, updateRevision="b"),
        stateful_set(partition(1), updatedReplicas=1, updateRevision="b"),
        stateful_set(partition(5), updatedReplicas=0, updateRevision="b"),
        daemon_set(),
        obj("DaemonSet", desiredNumberScheduled=0),
        obj("Job", {}, "Suspended False", "Complete True"),
        obj("Pod", {}, "Ready True", phase="Running"),
        obj("Pod", {}, "Ready False", phase="Succeeded"),
        obj("PersistentVolumeClaim", phase="Bound"),
        obj("Service"),
        obj("Service", BALANCER, loadBalancer={"ingress": [{"hostname": "a"}]}),
        obj("CustomResourceDefinition", {}, "NamesAccepted True", "Established True"),
        obj("PodDisruptionBudget"),
        obj("Thing", {}, "Ready True", "Stalled False", observedGeneration="2"),
        obj("Thing") | {"status": None},
        obj("Thing") | {"status": "fine", "spec": [1]},
        obj("Thing", conditions={"Ready": False}),
        obj("Thing", conditions=["Ready", {"type": []}]),
        obj("Job") | {"apiVersion": "example.com/v1"},
        ConfigMap(),
        Namespace(),
        metadata_only(Secret)(),
    ],
)
def test_ready(ready):
    assert require_ready(ready) is None


@pytest.mark.parametrize(
    ("waited_for", "cause"),
    [
        (deployment(*DONE, observedGeneration=1), "not seen"),
        (deployment(LATE, observedGeneration=1), "not seen"),
        (deployment(*DONE, updatedReplicas=1), "1 of 2 Pods are up to date"),
        (deployment(*DONE, replicas=3), "still has 3 Pods"),
        (deployment(*DONE, availableReplicas=1), "1 of 2 Pods are available"),
        (deployment(*DONE, "ReplicaFailure True FailedCreate", replicas=0), "FailedCreate"),
        (deployment("Available True", "Progressing True ReplicaSetUpdated"), "not ended"),
        (deployment(DONE[1]), "not available"),
        (
            deployment("Available True", "Progressing Unknown DeploymentPaused", spec={"paused": True}),
            "paused",
        ),
        (obj("ReplicaSet", {"replicas": 2}, fullyLabeledReplicas=2, availableReplicas=1), "1 of 2"),
        (obj("StatefulSet", {"replicas": 0}) | {"status": {"replicas": 0}}, "not seen"),
        (stateful_set(readyReplicas=1), "1 of 2 Pods are ready"),
        (stateful_set(replicas=3), "still has 3"),
        (stateful_set(updateRevision="b", updatedReplicas=0), "0 of 2 Pods are up to date"),
        (stateful_set(updateRevision="b"), "not ended"),
        (stateful_set(partition(1), updatedReplicas=0), "0 of 1 Pods are up to date"),
        (stateful_set(ON_DELETE, readyReplicas=0), "0 of 2 Pods are ready"),
        (obj("DaemonSet") | {"status": {"desiredNumberScheduled": 0}}, "not seen"),
        (daemon_set(numberAvailable=1), "1 of 2 Pods are available"),
        (daemon_set(ON_DELETE, updatedNumberScheduled=0), "OnDelete"),
        (obj("Job", startTime="2026-01-01T00:00:00Z", active=1), "not complete"),
        (obj("Job", {}, "SuccessCriteriaMet True"), "not complete"),
        (obj("Job", {"suspend": True}, "Suspended True"), "suspended"),
        (obj("Pod", {}, "PodScheduled False Unschedulable", phase="Pending"), "Unschedulable"),
        (obj("Pod", {}, "Ready False ContainersNotReady", phase="Running"), "ContainersNotReady"),
        (obj("PersistentVolumeClaim", phase="Pending"), "WaitForFirstConsumer"),
        (obj("Service", BALANCER), "no address"),
        (obj("CustomResourceDefinition", {}, "Established False Installing"), "not established"),
        (obj("PodDisruptionBudget") | {"status": {}}, "not seen"),
        (obj("Thing", {}, "Ready False NoLogin"), "NoLogin"),
        (obj("Thing", {}, "Ready Unknown"), "Ready is Unknown"),
        (obj("Thing", {}, "Ready True", "Reconciling True Busy"), "Busy"),
        (obj("Thing", conditions=[{"type": "Ready", "status": "True", "observedGeneration": 1}]), "not seen"),
        (
            obj("Thing", conditions=[{"type": "Stalled", "status": "True", "observedGeneration": 1}]),
            "not seen",
        ),
        (deployment(*DONE) | {"metadata": {"name": "one", "deletionTimestamp": "now"}}, "being deleted"),
        (widget(), "not seen"),
    ],
)
def test_waiting(waited_for, cause):
    with pytest.raises(Waiting, match=f"one is not ready: .*{cause}"):
        require_ready(waited_for)


@pytest.mark.parametrize(
    ("failed", "cause"),
    [
        (deployment(LATE, "ReplicaFailure True FailedCreate"), "ProgressDeadlineExceeded FailedCreate"),
        (obj("Job", {}, "Failed True DeadlineExceeded"), "DeadlineExceeded"),
        (obj("Pod", phase="Failed", reason="Evicted"), "Evicted"),
        (obj("Pod", phase="Running", containerStatuses=CRASHING), "container app keeps crashing"),
        (obj("PersistentVolumeClaim", phase="Lost"), "its volume is lost"),
        (obj("CustomResourceDefinition", {}, "NamesAccepted False KindConflict"), "KindConflict"),
        (obj("Thing", {}, "Reconciling True", "Stalled True BadSpec"), "BadSpec"),
    ],
)
def test_a_failure_is_stalled_and_named_first(failed, cause):
    with pytest.raises(Stalled) as raised:
        require_ready(*[obj("Job")] * 1000, failed)
    first, *others = raised.value.message.splitlines()
    assert first == f"{failed['kind']} shop/one has failed: {cause}."
    assert (len(others), others[-1]) == (5, "And 996 more.")


def test_an_absent_object_is_waited_for():
    with pytest.raises(Waiting, match="does not exist"):
        require_ready(ConfigMap(), None)


@pytest.mark.parametrize(
    ("given", "fix"), [([ConfigMap()], "not list"), (metadata_only(Deployment)(), "whole")]
)
def test_wrong_calls_name_the_fix(given, fix):
    with pytest.raises(StandfastError, match=fix):
        require_ready(given)
