"""`apply(recreate=True)` replaces a child only when that is safe."""

import json

import pytest
from aiohttp import web

from standfast import Operator
from standfast.kinds.apps_v1 import StatefulSet
from standfast.kinds.base.derived import kind_named
from standfast.kinds.batch_v1 import Job
from standfast.kinds.core_v1 import PersistentVolumeClaim, Pod, Secret
from standfast.kinds.events_v1 import Event
from standfast.testing.fixture.cluster import open_cluster
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.rights import Account
from tests.harness.widgets import GROUP, ClusterWidget, Widget, ready_of, widget
from tests.reconcile.steps import Gate, edit, find, gone, once, reference_to
from tests.reconcile.workloads import claim, job, manifest, workload

RBAC = "rbac.authorization.k8s.io"


def switch(operator, before, after, owner=Widget, **options):
    """Gives `after` once the Widget has a text. Returns the child's class."""
    kind = kind_named(f"{before['apiVersion']}/{before['kind']}")

    @operator.reconcile(owner, owns=[kind])
    async def handle(obj, ctx):
        await ctx.apply(after if obj.spec.text else before, recreate=True, **options)

    return kind


async def uid_of(client, kind, name="one"):
    return (await client.get(kind, name)).metadata.uid


def binding(kind, role):
    return manifest(f"{RBAC}/v1", kind, roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role})


def service(**spec):
    return manifest("v1", "Service", spec={"ports": [{"port": 80}], **spec})


def balancer(name):
    ports = {"ports": [{"port": 80, "nodePort": 30017}], "healthCheckNodePort": 30018}
    return service(type="LoadBalancer", externalTrafficPolicy="Local", loadBalancerClass=name, **ports)


def stateful_set(service_name="a", selector=None, labels=None, **spec):
    return workload("StatefulSet", selector, labels, serviceName=service_name, **spec)


CHANGES = {
    "Job": job,
    "Deployment": lambda text: workload("Deployment", {"app": text}),
    "DaemonSet": lambda text: workload("DaemonSet", {"app": text}),
    "ConfigMap": lambda text: manifest("v1", "ConfigMap", immutable=True, data={"text": text}),
    "Secret": lambda text: manifest("v1", "Secret", type=text),
    "headless Service": lambda text: service(clusterIP="None" if text == "b" else ""),
    "Service with its node ports": balancer,
    "RoleBinding": lambda text: binding("RoleBinding", text),
    "ClusterRoleBinding": lambda text: binding("ClusterRoleBinding", text),
    "StorageClass": lambda text: manifest("storage.k8s.io/v1", "StorageClass", provisioner=text),
    "PriorityClass": lambda text: manifest("scheduling.k8s.io/v1", "PriorityClass", value=ord(text)),
    "RuntimeClass": lambda text: manifest("node.k8s.io/v1", "RuntimeClass", handler=text),
    "IngressClass": lambda text: manifest(
        "networking.k8s.io/v1", "IngressClass", spec={"controller": f"a.io/{text}"}
    ),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_each_listed_kind_is_made_again_once(client, run, operator, namespace, change):
    metadata = {"metadata": {"name": namespace, "namespace": namespace}}
    kind = switch(operator, *(CHANGES[change](text) | metadata for text in "ab"), owner=ClusterWidget)
    await client.create(
        manifest(f"{GROUP}/v1", "ClusterWidget", namespace)
        | {"metadata": {"name": namespace, "labels": {"test": namespace}}}
    )
    uids = []
    try:
        async with run(operator, selector=f"test={namespace}"):
            for text in ("", "b", "still b"):
                await client.patch(ClusterWidget, namespace, {"spec": {"text": text}})
                await settled(client, namespace, kind=ClusterWidget)
                uids.append(await uid_of(client, kind, namespace))
    finally:
        await client.delete(ClusterWidget, namespace)
        await client.delete(kind, namespace)
    assert uids[0] != uids[1] == uids[2]


@pytest.mark.parametrize(
    ("before", "after", "options", "words"),
    [
        (claim(), claim("ReadWriteMany"), {}, "data may be lost"),
        (job("a"), job("b", parallelism=-1), {}, "would refuse the new one.*parallelism"),
        (job("a"), job("b"), {"owned": False}, "owned=False"),
        (stateful_set(), stateful_set(selector={"app": "b"}), {}, "does not match its Pods"),
        (stateful_set(replicas=3), stateful_set("b"), {}, "3 replicas"),
    ],
)
async def test_a_refusal_leaves_the_child_alone(client, run, operator, before, after, options, words):
    kind = switch(operator, before, after, **options)
    await client.create(widget())
    async with run(operator):
        await settled(client)
        child = await client.get(kind, "one")
        message = ready_of(await edit(client, reason="Immutable", text="b")).message
    assert all(each in message for each in words.split(".*"))
    assert await client.get(kind, "one") == child


@pytest.mark.parametrize("writer", ["someone else", "create_once"])
async def test_a_secret_is_not_deleted_with_data_that_no_apply_gave(client, run, operator, writer):
    @operator.reconcile(Widget, owns=[Secret])
    async def handle(obj, ctx):
        if writer == "create_once":
            await ctx.create_once(Secret(type="a", string_data={"password": "generated"}))
        data = {"new" if obj.spec.text else "old": "given"}
        await ctx.apply(Secret(type=obj.spec.text or "a", string_data=data), recreate=True)

    await client.create(widget())
    async with run(operator):
        await settled(client)
        child = await client.patch(Secret, "one", {"stringData": {"password": "generated"}})
        assert (
            "would be lost: password." in ready_of(await edit(client, reason="Immutable", text="b")).message
        )
        assert await client.get(Secret, "one") == child
        await client.patch(Secret, "one", {"data": {"password": None}})
        await settled(client)
    assert (await client.get(Secret, "one")).data == {"new": b"given"}


@pytest.mark.parametrize("event", ["the owner changes", "the child is given away", "an outage"])
async def test_nothing_is_deleted_on_old_knowledge(client, run, operator, proxy, event):
    switch(operator, job("a"), job("b"))
    gate = Gate()

    async def on_request(request, forward):
        is_meant = request.method == ("POST" if event == "the owner changes" else "DELETE")
        if is_meant and "/jobs" in request.path and not gate.reached.is_set():
            await gate.wait()
            if event == "an outage":
                return refusal(503)
        return await forward()

    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        uid, proxy.on_request = await uid_of(client, Job), on_request
        await client.patch(Widget, "one", {"spec": {"text": "b"}})
        await gate.reached.wait()
        if is_given_away := event == "the child is given away":
            other = reference_to(await client.get(Widget, "one"))
            other.name = other.uid = "other"
            await client.patch(Job, "one", {"metadata": {"ownerReferences": [other]}})
        else:
            await client.patch(Widget, "one", {"spec": {"text": ""}})
        gate.open.set()
        await settled(client, reason="NotOwned" if is_given_away else "Reconciled")
    assert await uid_of(client, Job) == uid


async def test_a_stop_between_the_delete_and_the_create_loses_nothing(client, run, operator, proxy):
    switch(operator, job("a"), job("b"))
    deleted = []

    async def nothing_after_the_delete(request, forward):
        if deleted and request.method != "GET":
            return refusal(403)
        deleted.extend([True] * (request.method == "DELETE"))
        return await forward()

    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        proxy.on_request = nothing_after_the_delete
        await client.patch(Widget, "one", {"spec": {"text": "b"}})
        await gone(client, Job)
    assert not await find(client, Job)
    async with run(operator):
        await settled(client)
    assert (await client.get(Job, "one")).spec.template.spec.containers[0].image == "b"


@pytest.mark.parametrize(
    ("before", "after", "finalizer"),
    [(job("a"), job("b"), "example.com/hold"), (stateful_set(), stateful_set("b"), "orphan")],
)
async def test_a_child_that_lingers_is_waited_for(client, run, operator, writes, before, after, finalizer):
    kind = switch(operator, before, after)
    await client.create(widget())
    async with run(operator):
        await settled(client)
        uid = await uid_of(client, kind)
        if kind is Job:
            await client.patch(kind, "one", {"metadata": {"finalizers": [finalizer]}})
        assert finalizer in ready_of(await edit(client, reason="Recreating", text="b")).message
    async with run(operator):
        await edit(client, reason="Recreating", text="still b")
        await client.patch(kind, "one", {"metadata": {"finalizers": None}})
        await settled(client)
    assert await uid_of(client, kind) != uid
    assert sum(each.startswith("delete") for each in await writes.take()) == 1
    assert [each.type for each in await client.list(Event, fields="reason=Recreating")] == ["Normal"]


async def test_a_value_that_admission_rewrites_causes_no_loop(client, run, operator, proxy):
    async def mirror(request, forward):
        """As a webhook does that acts on creation alone."""
        if request.method == "PATCH" and "/jobs/" in request.path:
            body = json.loads(await request.read())
            if body["metadata"].get("resourceVersion") == "1":
                created = await client.create(
                    job("mirror/a") | {"metadata": body["metadata"] | {"resourceVersion": ""}}
                )
                return web.json_response(created)
        return await forward()

    switch(operator, job("a"), job("a"))
    proxy.on_request = mirror
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        uid = (await once(client, Job, "one", bool)).metadata.uid
        await client.patch(Job, "one", {"metadata": {"annotations": {"changed": "yes"}}})
        assert "webhook" in ready_of(await settled(client, reason="Immutable")).message
    assert await uid_of(client, Job) == uid


async def test_missing_rights_are_named(plane, client, run, operator, namespace, tmp_path):
    both = {"app": "a", "tier": "db"}
    switch(operator, stateful_set(selector={"app": "a"}, labels=both), stateful_set(selector=both))
    account = await Account.create(plane, client, namespace, tmp_path)
    await account.grant(GROUP, ["*"], ["*"])
    await account.grant("apps", ["statefulsets"], ["get", "list", "watch", "create", "patch"])

    async def fails_for(text, words):
        assert words in ready_of(await edit(client, reason="Error", text=text)).message

    await client.create(widget())
    async with run(operator, account.kubeconfig):
        await settled(client)
        await fails_for("b", 'cannot delete resource "statefulsets"')
        rolling = {"status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 0}}
        owner = await client.patch(StatefulSet, "one", rolling, subresource="status")
        await fails_for("c", 'cannot list resource "pods"')

        pod = manifest("v1", "Pod", spec=stateful_set()["spec"]["template"]["spec"])
        pod["metadata"] |= {"labels": {"app": "a"}, "ownerReferences": [reference_to(owner)]}
        await client.create(pod)
        await account.grant("", ["pods"], ["list"])
        assert "does not match its Pods" in ready_of(await settled(client, reason="Immutable")).message


async def test_a_stateful_set_keeps_its_pods_and_claims(managed_plane, tmp_path):
    both, operator = {"app": "a", "tier": "db"}, Operator("widgets")
    volumes = {
        "volumeClaimTemplates": [claim(name="data")],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    switch(operator, *(stateful_set(selector=each, labels=both, **volumes) for each in ({"app": "a"}, both)))
    async with open_cluster(managed_plane, tmp_path) as cluster, cluster.run(operator) as running:
        client = cluster.client

        async def kept():
            found = [*await client.list(Pod), *await client.list(PersistentVolumeClaim)]
            return [(each.metadata.uid, each.metadata.deletion_timestamp) for each in found]

        await client.create(widget())
        old = await cluster.mark_ready(StatefulSet, "one")
        before = await kept()
        await running.settled(await client.patch(Widget, "one", {"spec": {"text": "b"}}), timeout=60)
        new = await cluster.mark_ready(StatefulSet, "one")
        assert new.metadata.uid != old.metadata.uid
        await once(client, Pod, "one-0", lambda pod: pod.metadata.owner_references[0].uid == new.metadata.uid)
        assert (len(before), await kept()) == (2, before)
