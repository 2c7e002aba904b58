"""A real server whose API Priority and Fairness gives the operator one seat, which is never free."""

import asyncio
import contextlib
import ssl

import pytest
from yarl import URL

from standfast import Client, Operator
from standfast.client import follow as watch
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.client.http import stream as heartbeat
from standfast.kinds.core_v1 import ConfigMap
from standfast.kinds.flowcontrol_v1 import FlowSchema
from standfast.leadership.settings import LockSettings
from standfast.operator.operator import declarations_of
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from standfast.testing import ControlPlane
from standfast.testing.fixture.running import becomes_ready
from standfast.testing.replica import eventually
from tests.client.tools import config_map, impersonating

USER = "starved"
FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


def schema(name, level, precedence, verbs, resources):
    rule = {
        "verbs": verbs,
        "apiGroups": ["*"],
        "resources": resources,
        "namespaces": ["*"],
        "clusterScope": True,
    }
    spec = {
        "priorityLevelConfiguration": {"name": level},
        "matchingPrecedence": precedence,
        "rules": [{"subjects": [{"kind": "User", "user": {"name": USER}}], "resourceRules": [rule]}],
    }
    return {"apiVersion": FLOW_CONTROL, "kind": "FlowSchema", "metadata": {"name": name}, "spec": spec}


async def give_one_seat(admin):
    """The lock's own reads and writes go apart, as for Kubernetes' controllers. Its watch does not."""
    queue = {"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 1}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": queue}
    level = {"apiVersion": FLOW_CONTROL, "kind": "PriorityLevelConfiguration", "metadata": {"name": "one"}}
    await admin.create(level | {"spec": {"type": "Limited", "limited": limited}})
    await admin.create(schema("lock", "leader-election", 50, ["get", "create", "update"], ["leases"]))
    await admin.create(schema("rest", "one", 60, ["*"], ["*"]))
    await admin.create(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": USER},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": USER}],
        }
    )

    async def is_in_force():
        status = (await admin.get(FlowSchema, "rest")).status
        return status and status.conditions

    await eventually(is_in_force)


async def take_the_seat(plane):
    """With a write whose body is yet to come."""
    server, tls = URL(plane.server), ssl.create_default_context(cafile=plane.ca_file)
    reader, writer = await asyncio.open_connection(server.host, server.port, ssl=tls)
    head = [
        "POST /api/v1/namespaces/default/configmaps HTTP/1.1",
        f"Host: {server.host}",
        f"Authorization: Bearer {plane.token}",
        f"Impersonate-User: {USER}",
        "Content-Type: application/json",
        "Content-Length: 100",
        "Expect: 100-continue",
    ]
    writer.write("\r\n".join([*head, "\r\n"]).encode())
    if b" 100 " in await reader.readline():  # the server asks for the body once the request has its seat
        return writer
    writer.close()
    return None


@pytest.mark.server
async def test_the_cache_flows_and_the_replica_stays_ready(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_SILENCE", 0.5)
    monkeypatch.setattr(heartbeat, "_PERIOD", 0.2)
    operator = Operator("starved")

    @operator.reconcile(ConfigMap, resync=1)
    async def handle(obj, ctx):
        seen.add(obj.metadata.name)

    seen, problems = set(), []
    few_seats = ["--max-requests-inflight=20", "--max-mutating-requests-inflight=20"]
    async with contextlib.AsyncExitStack() as stack:
        plane = stack.enter_context(ControlPlane(extra_apiserver_flags=few_seats))
        admin = await stack.enter_async_context(Client(plane.kubeconfig))
        await give_one_seat(admin)
        settings = ReplicaSettings(LockSettings("starved"), ["default"], grace=5)
        replica = Replica(
            declarations_of(operator),
            settings,
            Environment(load_config(impersonating(plane, tmp_path, USER))),
        )
        await stack.enter_async_context(replica.running())
        await becomes_ready(replica)
        await admin.create(config_map("before"))
        await eventually(lambda: "before" in seen)
        stack.callback((await eventually(lambda: take_the_seat(plane), "the seat")).close)

        refused = []
        replica.cluster.api.transport.on_refusal = lambda error: refused.append(str(error))
        watches = replica.election._lock._watches
        watches._api.transport.on_refusal = replica.cluster.api.transport.on_refusal

        def watches_were_refused():
            problems.extend(replica.problems())
            return sum("Cannot watch" in each for each in refused) >= 3

        await eventually(watches_were_refused, "flow control to refuse new watches", timeout=50)
        await admin.create(config_map("during"))
        await eventually(lambda: "during" in seen, "a pass", timeout=5)
        assert not problems + replica.problems()
