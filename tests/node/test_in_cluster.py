"""The agent as a Node of a real control plane."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import time

import pytest

from standfast import Client
from standfast.kinds.base.wire import plain
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap, Node, Pod
from standfast.testing.replica import eventually
from tests.harness.proxy import forever
from tests.node.pods import condition, end_of, gone, is_ready, pod, service


@pytest.fixture
def start(fleet, namespace):
    def start(kubeconfig=None, more=()):
        flags = ["--name", namespace, "--state", fleet.folder / "state", "--no-logind", *more]
        return fleet.spawn("agent", ["node", *flags], kubeconfig=kubeconfig)

    return start


@pytest.fixture
def bind(client, fleet, namespace):
    async def bind(name, container=None, **spec):
        await client.create(pod(container or service(fleet.folder, name), nodeName=namespace, **spec))

    return bind


async def until(client, name, holds):
    async def look():
        status = plain((await client.get(Pod, name)).status)
        return holds(status) and status

    return await eventually(look, f"the status of {name}")


async def test_pods_are_run_reported_refused_and_deleted(start, bind, client, fleet, namespace, proxy):
    async def note_when_not_ready(request, forward):
        is_that_write = request.path.endswith("/web/status") and b"is stopping" in await request.read()
        if is_that_write and not stored_at:
            sent.append(json.loads(await request.read())["status"])
            await asyncio.sleep(0.3)  # a slow server
        response = await forward()
        stored_at.extend([time.monotonic()] * is_that_write)
        return response

    async def is_deleted():
        return not await client.list(Pod, fields="metadata.name=web")

    stored_at, sent, proxy.on_request = [], [], note_when_not_ready
    await bind("web", readinessGates=[{"conditionType": "example.com/open"}])
    await bind("image-only", {"name": "image-only", "image": "nginx"})
    await start(proxy.kubeconfig).becomes_ready()
    node = await client.get(Node, namespace)
    assert is_ready(plain(node.status))
    assert "standfast.dev/host-processes" in [taint.key for taint in node.spec.taints]
    assert (
        "command"
        in (await until(client, "image-only", lambda status: status.get("reason") == "Unsupported"))[
            "message"
        ]
    )
    assert (await client.get(Lease, namespace, namespace="kube-node-lease")).spec.holder_identity == namespace

    await until(client, "web", lambda status: condition(status).get("reason") == "ReadinessGatesNotReady")
    gate = {"status": {"conditions": [{"type": "example.com/open", "status": "True"}]}}
    await client.patch(Pod, "web", gate, subresource="status", strategic=True)
    await until(client, "web", is_ready)
    await fleet.notes("web", "started")
    await client.delete(Pod, "web")
    await eventually(is_deleted, "the Pod to go")
    assert stored_at[0] < fleet.journal("web", "SIGTERM")[0]["at"]
    assert (is_ready(sent[0]), sent[0]["containerStatuses"][0]["ready"]) == (False, False)
    assert fleet.journal("web", "drained")


async def test_a_deadline_that_is_set_or_lowered_later_ends_a_running_pod(start, bind, client):
    await bind("set")
    await bind("lowered", activeDeadlineSeconds=3600)
    start()
    for name in ("set", "lowered"):
        await until(client, name, is_ready)
        await client.patch(Pod, name, {"spec": {"activeDeadlineSeconds": 1}})
        ended = await until(client, name, lambda status: status["phase"] == "Failed")
        assert ended["reason"] == "DeadlineExceeded"


async def test_pods_that_a_finalizer_holds_reach_a_last_phase(start, client, fleet, namespace):
    """A Job may wait for that before it lets go of a deleted Pod."""
    for container in (service(fleet.folder, "web"), {"name": "refused", "image": "nginx"}):
        held = pod(container, nodeName=namespace)
        held["metadata"]["finalizers"] = ["example.com/hold"]
        await client.create(held)
    agent = start()
    refused = await until(client, "refused", lambda status: status.get("reason") == "Unsupported")
    assert refused["containerStatuses"][0]["state"]["waiting"]["reason"] == "Unsupported"  # kubectl shows it
    await client.delete(Pod, "refused")
    await until(client, "refused", lambda status: status["phase"] == "Failed")

    await fleet.notes("web", "started")
    await until(client, "web", is_ready)
    agent.kill()
    await client.delete(Pod, "web")
    agent = start()
    assert not is_ready(await until(client, "web", lambda status: status["phase"] == "Failed"))
    assert len(fleet.journal("web", "started")) == 1

    async def knows(*names):
        return [
            each["metadata"]["name"] for each in json.loads((await agent.fetch("/pods"))[1])["items"]
        ] == [*names]

    async def has_let_go():
        return (await client.get(Pod, "web")).metadata.deletion_grace_period_seconds == 0

    await eventually(has_let_go, "the agent's deletion")
    assert await knows("web")  # forgotten any sooner, a late event could start it anew
    for name in ("web", "refused"):
        await client.patch(Pod, name, {"metadata": {"finalizers": None}})
    await eventually(knows, "the agent to forget")


async def test_a_restarted_agent_carries_on_and_its_shutdown_is_reported(
    start, bind, client, fleet, namespace
):
    await bind("web")
    await bind("once", restartPolicy="Never")
    agent = start()
    for name in ("web", "once"):
        await fleet.notes(name, "started")
        await until(client, name, is_ready)
    agent.kill()
    agent = start(more=["--node-ip", "127.0.0.2"])  # the server refuses a status with both addresses
    once = await until(client, "once", lambda status: status["phase"] == "Failed")
    await until(client, "web", lambda status: status["containerStatuses"][0]["restartCount"] == 1)
    await fleet.notes("web", "started", count=2)
    assert (end_of(once)["reason"], len(fleet.journal("once", "started"))) == ("ContainerStatusUnknown", 1)
    assert (once["podIPs"], once["hostIPs"]) == ([{"ip": "127.0.0.2"}],) * 2

    (fleet.folder / "web.drains").touch()
    agent.send_signal(signal.SIGTERM)
    await fleet.notes("web", "SIGTERM")
    await bind("late")
    assert (await until(client, "late", lambda status: status["phase"] == "Failed"))[
        "reason"
    ] == "NodeShutdown"
    (fleet.folder / "web.drains").unlink()
    assert await agent.ends() == 0
    web = plain((await client.get(Pod, "web")).status)
    assert (web["phase"], web["reason"], condition(web, "DisruptionTarget")["status"]) == (
        "Failed",
        "Terminated",
        "True",
    )
    assert condition(plain((await client.get(Node, namespace)).status))["message"] == "node is shutting down"


async def test_a_silent_server_does_not_hold_up_the_shutdown(start, bind, client, fleet, proxy):
    await bind("web", terminationGracePeriodSeconds=600)
    agent = start(proxy.kubeconfig)
    started = await fleet.notes("web", "started")
    await until(client, "web", is_ready)
    proxy.on_request = lambda *_: forever()
    agent.send_signal(signal.SIGTERM)
    await gone(started["pid"])
    assert await agent.ends() == 0
    # Had it waited for any request to time out, that would be the first complaint.
    assert [line["message"] for line in agent.logged("Retrying")] == [
        "The API server is slow to answer. Retrying."
    ]


async def test_a_node_of_someone_elses_is_left_alone(start, bind, client, fleet, namespace):
    await client.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}})
    await bind("web")
    agent = start()
    assert await agent.ends() == 2
    assert ("is not a standfast node" in agent.output, fleet.journal()) == (True, [])


OPERATOR = """
import os
from standfast import Operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap

operator = Operator("rolling")

@operator.task
async def sign(ctx):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    user = (await ctx.client.create(review))["status"]["userInfo"]
    pod = user["extra"]["authentication.kubernetes.io/pod-name"][0]
    await ctx.client.apply(ConfigMap(metadata=ObjectMeta(name="leader"), data={"pod": pod}))
"""


async def test_an_operator_rolls_and_releases_its_lease_when_the_cluster_node_shuts_down(
    fleet, plane, tmp_path
):
    (tmp_path / "rolling.py").write_text(OPERATOR)
    container = {
        "name": "operator",
        "image": "none",
        "command": [sys.executable, "-m", "standfast", "run", str(tmp_path / "rolling.py")],
        "env": [{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8080}, "periodSeconds": 1},
    }
    labels = {"app": "rolling"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    cluster = fleet.spawn("cluster", ["cluster", "--node"])
    await eventually(lambda: "The control plane is up" in cluster.output, "the cluster", 90)
    kubeconfig = cluster.output.splitlines()[0]

    async def kubectl(command):
        words = [
            plane.binary("kubectl"),
            "--kubeconfig",
            kubeconfig,
            "--cache-dir",
            tmp_path,
            *command.split(),
        ]
        await asyncio.to_thread(subprocess.run, words, check=True, timeout=90)

    async def leader(other_than=()):
        async def look():
            signed = await client.list(ConfigMap, fields="metadata.name=leader")
            return signed and signed[0].data["pod"] not in other_than and signed[0].data["pod"]

        return await eventually(look, "a leader")

    async with Client(kubeconfig) as client:
        await kubectl(
            "create rolebinding operator --clusterrole=cluster-admin --serviceaccount=default:default"
        )
        await client.create(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "rolling"}, "spec": spec}
        )
        await kubectl("rollout status deployment/rolling")
        old = {each.metadata.name for each in await client.list(Pod)}
        assert await leader() in old
        await kubectl("rollout restart deployment/rolling")
        await kubectl("rollout status deployment/rolling")
        await leader(other_than=old)

        async with contextlib.aclosing(client.watch(Lease)) as changes, asyncio.timeout(30):
            assert (await anext(changes)).object.spec.holder_identity
            cluster.send_signal(signal.SIGTERM)
            async for change in changes:
                if not change.object.spec.holder_identity:
                    break
    assert await cluster.ends() == 0
