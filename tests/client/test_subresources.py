"""`scale`, `evict`, `delete_all` and `subresource=`, on a real server."""

import dataclasses

import pytest

from standfast import Client, Model, Resource, StandfastError, Status
from standfast.client import (
    Conflict,
    EvictionBlocked,
    Forbidden,
    Invalid,
    KindNotServed,
    NotFound,
    Unavailable,
)
from standfast.client.http.request import ambient_gate
from standfast.client.typed import BorrowedClient
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.authentication_v1 import TokenRequest
from standfast.kinds.core_v1 import ConfigMap, Namespace, Pod
from standfast.kinds.policy_v1 import Eviction, PodDisruptionBudget
from standfast.leadership.fence import Fence, LeadershipLost
from standfast.operator.declarations import understand_permissions
from standfast.support.redaction import redact
from tests.client.tools import config_map, hang_up_after, impersonating, names, new_group, script
from tests.harness.proxy import refusal

LABELS = {"app": "db"}
SPEC = {"containers": [{"name": "main", "image": "none"}]}


def manifest(api_version, kind, name, **rest):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": LABELS}, **rest}


async def deployment(client):
    spec = {"selector": {"matchLabels": LABELS}, "template": {"metadata": {"labels": LABELS}, "spec": SPEC}}
    await client.create(manifest("apps/v1", "Deployment", "web", spec=spec))
    return await client.get(Deployment, "web")


async def running_pod(client, name="db-0"):
    await client.apply(manifest("v1", "ServiceAccount", "default"))
    await client.create(manifest("v1", "Pod", name, spec=SPEC))
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return await client.patch(Pod, name, {"status": status}, subresource="status")


async def budget(client, name="db", allowed=0):
    spec = {"minAvailable": 1, "selector": {"matchLabels": LABELS}}
    await client.apply(manifest("policy/v1", "PodDisruptionBudget", name, spec=spec))
    status = {
        "observedGeneration": 1,
        "disruptionsAllowed": allowed,
        "currentHealthy": 1,
        "desiredHealthy": 1,
    }
    await client.patch(PodDisruptionBudget, name, {"status": status}, subresource="status")


async def test_scale_sets_replicas_and_spares_a_successor(client):
    web = await deployment(client)
    await client.scale(Deployment, "web", 3)
    await client.scale(web, replicas=9, dry_run=True)
    assert (await client.get(Deployment, "web", subresource="scale"))["spec"] == {"replicas": 3}
    await client.scale(web, replicas=0)
    assert (await client.get(Deployment, "web", subresource="status")).spec.replicas == 0
    await client.scale(web, replicas=1)
    assert (await client.get(Deployment, "web")).spec.replicas == 1

    await client.delete(web)
    with pytest.raises(NotFound):
        await client.scale(web, replicas=2)
    await deployment(client)
    with pytest.raises(Conflict):
        await client.scale(web, replicas=2)


async def test_scale_works_for_a_custom_kind(client):
    class HerdSpec(Model):
        replicas: int = 1

    class HerdStatus(Status):
        replicas: int = 0

    class Herd(Resource, group=new_group(), version="v1", scale=True):
        spec: HerdSpec
        status: HerdStatus

    await install_crds(client, crds_for([Herd]))
    herd = await client.create(Herd(metadata=ObjectMeta(name="one"), spec=HerdSpec()))
    await client.scale(herd, replicas=4)
    assert (await client.get(Herd, "one")).spec.replicas == 4
    herd.metadata.uid = "of-a-predecessor"
    with pytest.raises(Conflict):
        await client.scale(herd, replicas=5)


async def test_scale_explains_a_wrong_call(client):
    await client.create(config_map())
    with pytest.raises(KindNotServed, match="ConfigMap has no scale subresource"):
        await client.scale(ConfigMap, "one", 1)
    for wrong in (None, -1, "2", True):
        with pytest.raises(StandfastError, match="replicas= as a whole number"):
            await client.scale(Deployment, "web", wrong)


async def test_evict_deletes_only_the_pod_that_was_given(client):
    old = await running_pod(client)
    assert await client.evict(old, dry_run=True)
    assert await client.evict("db-0", grace_period=0)
    assert not await client.evict(old)
    await running_pod(client)
    with pytest.raises(Conflict):
        await client.evict(old)
    assert names(await client.list(Pod)) == ["db-0"]
    with pytest.raises(StandfastError, match="Give a Pod or its name, not ConfigMap"):
        await client.evict(config_map("db-0"))


async def test_a_budget_is_not_retried_but_overload_is(client, proxy, proxied):
    pod = await running_pod(client)
    await budget(client)
    with pytest.raises(EvictionBlocked, match="The disruption budget db needs 1 healthy") as caught:
        await proxied.evict(pod)
    assert (caught.value.status, len(proxy.requests)) == (429, 1)
    assert not isinstance(caught.value, Unavailable)

    await budget(client, allowed=1)
    script(proxy, refusal(429))
    assert await proxied.evict(pod)
    assert len(proxy.requests) == 3


async def test_two_budgets_are_no_outage(client):
    pod = await running_pod(client)
    await budget(client)
    await budget(client, "other")
    with pytest.raises(Invalid, match="only one matches"):
        await client.evict(pod)


async def test_delete_all_takes_what_matches(client):
    for name, labels in [("a", LABELS), ("b", LABELS), ("c", {}), ("d", {})]:
        await client.create(config_map(name, labels))
    assert await client.delete_all(ConfigMap, everything=True, dry_run=True) == 4
    assert await client.delete_all(ConfigMap, labels=LABELS) == 2
    assert await client.delete_all(ConfigMap, labels=LABELS) == 0
    assert await client.delete_all(ConfigMap, fields="metadata.name=c") == 1
    assert names(await client.list(ConfigMap)) == ["d"]
    assert await client.delete_all(ConfigMap, everything=True) == 1


async def test_delete_all_refuses_a_forgotten_selector(client):
    await client.create(config_map())
    blank_fields = ({"fields": each} for each in (",", "=", "==", "!=", "=,="))
    for empty in ({}, {"labels": {}}, {"labels": " "}, {"labels": {"matchLabels": {}}}, *blank_fields):
        with pytest.raises(StandfastError, match="everything=True if you mean that"):
            await client.delete_all(ConfigMap, **empty)
    with pytest.raises(StandfastError, match="namespace= is empty"):
        await client.delete_all(ConfigMap, namespace="", everything=True)
    with pytest.raises(StandfastError, match="has no namespaces"):
        await client.delete_all(Namespace, namespace="shop", labels="never=set")
    assert names(await client.list(ConfigMap)) == ["one"]


async def test_delete_all_and_evict_are_never_sent_twice(proxy, proxied):
    for write in (proxied.delete_all(ConfigMap, labels=LABELS), proxied.evict("db-0")):
        script(proxy, hang_up_after)
        with pytest.raises(Unavailable):
            await write
    assert len(proxy.requests) == 2


async def test_create_sends_to_a_subresource(client):
    await running_pod(client)
    request = await client.create(TokenRequest(metadata=ObjectMeta(name="default")), subresource="token")
    assert request.status.token.count(".") == 2
    assert redact(request.status.token) == "[redacted]"

    binding = manifest("v1", "Binding", "db-0", target={"name": "somewhere"})
    assert await client.create(binding, subresource="binding", of=Pod) == binding
    assert (await client.get(Pod, "db-0")).spec.node_name == "somewhere"

    for call, said in [
        (client.create(binding, subresource="other"), "Give its class as of="),
        (client.create(binding, of=Pod), "Give subresource= too"),
        (client.create(Eviction(), subresource="eviction"), "the name of its Pod"),
        (client.create(binding, subresource="other", of=Pod), "Pod has no other subresource"),
        (client.get(Pod, "db-0", subresource="proxy"), "Use client.port_forward"),
        (client.get(Pod, "db-0", subresource="log"), "Use client.logs"),
    ]:
        with pytest.raises(StandfastError, match=said):
            await call


def writes_through(client):
    return [
        client.scale(Deployment, "web", 2),
        client.create(TokenRequest(metadata=ObjectMeta(name="default")), subresource="token"),
        client.evict("db-0"),
        client.delete_all(Deployment, labels=LABELS),
    ]


async def test_no_odd_answer_reaches_the_cache(client, namespace):
    await deployment(client)
    await running_pod(client)
    recorded = []
    borrowed = BorrowedClient(dataclasses.replace(client._api, after_write=recorded.append), namespace)
    for write in writes_through(borrowed):
        await write
    assert recorded == await client.list(Deployment) == await client.list(Pod) == []


async def test_all_pass_the_fence(proxy, proxied):
    token = ambient_gate.set(Fence(deadline=0))
    for write in writes_through(proxied):
        with pytest.raises(LeadershipLost):
            await write
    ambient_gate.reset(token)
    assert not proxy.requests


async def test_a_missing_right_is_named_as_permissions(plane, client, namespace, tmp_path):
    rights = [
        ("deployments.apps/scale", "patch"),
        ("serviceaccounts/token", "create"),
        ("pods/eviction", "create"),
        ("deployments.apps", "deletecollection"),
    ]
    async with Client(impersonating(plane, tmp_path, "nobody"), namespace=namespace) as nobody:
        for write, (resource, verb) in zip(writes_through(nobody), rights, strict=True):
            with pytest.raises(Forbidden) as caught:
                await write
            assert f'permissions={{"{resource}": ["{verb}"]}}' in str(caught.value)
            assert understand_permissions({resource: [verb]})
