"""Statuses that a Pod can get while its process runs, and locks that go before their holder."""

import json
from datetime import timedelta

import pytest

from standfast.kinds.base.wire import decode, plain
from standfast.kinds.core_v1 import Pod
from standfast.leadership.for_life.rules import State, judge
from standfast.leadership.pods import HolderPod
from standfast.node.pods.container import _carried_over
from standfast.support import clock
from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.harness.proxy import forever
from tests.locks.steps import lock_owner, make_lock, make_pod, set_status, standing

NOW = clock.wall_time()
COLLECTED = [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}]
REJECTED = {"phase": "Failed", "reason": "NodeAffinity", "message": "Pod was rejected: no match"}


def main(**state):
    return [
        {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    ]


def ended(at=NOW, **more):
    return main(terminated={"exitCode": 137, "finishedAt": at and clock.format_time(at), **more})


def failed(containers, **more):
    return {"phase": "Failed", "containerStatuses": containers, **more}


RUNNING = main(running={})


def pod_with(status):
    spec = {"nodeName": "node", "containers": [{"name": "main"}]}
    return {"metadata": {"name": "a", "uid": "u"}, "spec": spec, "status": status}


def verdicts(pod):
    home = HolderPod("a_1", "ns", "a", "u", NOW - timedelta(minutes=1))
    lock = {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "u"}]}}
    return bool(home.proof_of_end(pod, NOW - timedelta(seconds=2))), judge(lock, {"a": pod}).state


STATUSES = {
    "its node is gone": (failed(RUNNING, conditions=COLLECTED), False, State.STALE),
    "gone after an earlier run": (
        failed(ended(NOW - timedelta(hours=1)), conditions=COLLECTED),
        False,
        State.STALE,
    ),
    "gone before any report": (failed([], conditions=COLLECTED), False, State.STALE),
    "its node is out of service": (failed(RUNNING), False, State.DOUBTFUL),
    "rejected by a new kubelet": (REJECTED, False, State.DOUBTFUL),
    "evicted, and still stopping": (failed(RUNNING, reason="Evicted"), False, State.DOUBTFUL),
    "lost by the kubelet": (failed(ended(None, reason="ContainerStatusUnknown")), False, State.DOUBTFUL),
    "lost, with a time": (failed(ended(reason="ContainerStatusUnknown")), False, State.DOUBTFUL),
    "lost by containerd": ({"containerStatuses": ended(reason="Unknown")}, False, State.HELD),
    "an end in the year 9999": ({"containerStatuses": ended(NOW.replace(9999, 1, 1))}, False, State.HELD),
    "an end in the year 0": (
        {"containerStatuses": main(terminated={"finishedAt": "0000-01-01T00:00:00Z"})},
        False,
        State.HELD,
    ),
    "evicted": (failed(ended(reason="Error"), reason="Evicted"), True, State.STALE),
}


@pytest.mark.parametrize("case", STATUSES)
def test_only_an_end_that_the_kubelet_saw_is_proof(case):
    status, *expected = STATUSES[case]
    assert [*verdicts(pod_with(status))] == expected


def test_what_a_restarted_node_agent_reports_is_proof():
    pod = decode(Pod, json.dumps(pod_with({"containerStatuses": main(running={"startedAt": None})})).encode())
    status = plain(_carried_over(pod, pod.spec.containers[0]))
    assert verdicts(pod_with(failed([status]))) == (True, State.STALE)


@pytest.mark.parametrize("collects", [False])
async def test_a_lease_is_waited_out_when_the_collector_fails_its_holders_pod(fleet, client, proxy):
    for name in "ab":
        await make_pod(client, name, node="lost")
    a = fleet.start("a", env={"POD_NAME": "a"}, timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await a.logs("Leading")
    b = fleet.start("b", env={"POD_NAME": "b"}, timing=SHORT_TIMING)
    await b.logs("Standing by")
    proxy.on_request = lambda request, forward: forever()
    await set_status(client, "a", **failed(RUNNING, conditions=COLLECTED))
    await b.logs("Leading")
    assert not b.logged("Taking the Lease")
    assert a.logged("Lost the lock")


@pytest.fixture
def stand(plane, namespace, monkeypatch):
    return lambda **timing: standing(
        "me", monkeypatch, namespace=namespace, kubeconfig=plane.kubeconfig, **timing
    )


@pytest.mark.parametrize("collects", [False])
async def test_a_lock_for_life_is_recovered_at_once_from_a_pod_of_a_lost_node(stand, client):
    await make_lock(client, await make_pod(client, "old", node="lost"))
    await set_status(client, "old", **failed(RUNNING, conditions=COLLECTED))
    async with stand() as me:
        await me.leads()


@pytest.mark.parametrize("collects", [False])
async def test_a_rejected_pod_has_stopped_before_its_successor_for_life_leads(stand, client, fleet, proxy):
    await make_pod(client, "old", node="restarted")
    old = fleet.start(
        "old",
        "--election=for-life",
        env={"POD_NAME": "old"},
        timing=SHORT_TIMING,
        kubeconfig=proxy.kubeconfig,
    )
    await old.logs("Leading")
    proxy.cut_off()
    await set_status(client, "old", **REJECTED)
    async with stand(lease_duration=4, renew_deadline=3, retry_period=1) as me:
        await me.leads()
        assert old.logged("Lost the lock")


@pytest.mark.parametrize("collects", [True])
async def test_a_foreground_deletion_passes_the_lock_on_only_at_the_pods_end(
    stand, client, namespace, caplog
):
    caplog.set_level("INFO", "standfast")
    await client.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})
    await make_lock(client, await make_pod(client, "old", node=namespace))
    async with stand() as me:
        await eventually(lambda: "the Pod old, is alive" in caplog.text)
        await client.delete(Pod, "old", grace_period=300, propagation="Foreground")
        await eventually(lambda: me.term or "waiting for the Pod old to stop" in caplog.text)
        assert (me.term, await lock_owner(client)) == (None, "me")
        await set_status(client, "old", **failed(ended()))
        await me.leads()
    await client.delete({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})
