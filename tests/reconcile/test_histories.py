"""Whatever was done to a child, it ends as the handler gives it, and what others rightly added stays."""

import copy
import uuid

import pytest

from standfast import Operator
from standfast.client import Invalid
from standfast.deploy.install import install_crds
from standfast.kinds.apiextensions_v1 import CustomResourceDefinition
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.widgets import Widget, ready_of, widget
from tests.reconcile.histories import (
    EXEC,
    FROM_FIELD,
    HTTP,
    LABELS,
    TCP,
    Giver,
    child,
    content,
    data,
    port,
    replace,
    service,
    workload,
    write_as,
)
from tests.reconcile.steps import edit, owners_of

APP = "/spec/template/spec/containers/0"
MOUNT = {"name": "data", "mountPath": "/data"}
SIDECAR = {"name": "mesh", "image": "mesh:1"}
EARLIER, HELM = "an earlier operator made", "another applies"


def add(path, value):
    return [{"op": "add", "path": path, "value": value}]


def volume(mounts=(MOUNT,), **source):
    return workload(app={"volumeMounts": list(mounts)}, pod={"volumes": [{"name": "data", **source}]})


def with_containers(manifest, *more):
    manifest = copy.deepcopy(manifest)
    manifest["spec"]["template"]["spec"]["containers"] += more
    return manifest


def policy(**spec):
    return child("NetworkPolicy", spec={"podSelector": {}, **spec})


def env(*items):
    return workload(app={"env": list(items)})


# A dict is given by the handler, a list is a JSON patch by hand, and a pair is another manager's write.
# The last item is the manifest that the child must then be equal to.
HISTORIES = {
    "a port is edited": [service(), replace("/spec/ports/0/port", 81), service()],
    "an unnamed port is edited": [
        service({"port": 80}),
        replace("/spec/ports/0/port", 81),
        service({"port": 80}),
    ],
    "a port is edited beside an added one": [
        service(),
        add("/spec/ports/-", port(9090, "metrics")),
        replace("/spec/ports/0/port", 81),
        service(port(9090, "metrics"), port(80)),
    ],
    "a container's port is edited": [
        (ported := workload(app={"ports": [{"name": "http", "containerPort": 80}]})),
        replace(f"{APP}/ports/0/containerPort", 81),
        ported,
    ],
    "a shared key is dropped": [
        (EARLIER, data(a="1", b="2", c="3")),
        data(a="1", b="2"),
        data(a="1"),
        data(a="1", c="3"),
    ],
    "an applied key is dropped": [(HELM, data(a="1", b="2")), data(a="1", b="2"), data(a="1"), data(a="1")],
    "all our keys are dropped": [(EARLIER, data(a="1", c="3")), data(a="1"), data(), data(c="3")],
    "a key is moved": [data(a="1"), [*replace("/data", {}), *add("/binaryData", {"a": "MQ=="})], data(a="1")],
    "a shared container is dropped": [
        (EARLIER, with_containers(workload(), SIDECAR)),
        with_containers(workload(), SIDECAR),
        *[workload()] * 2,
    ],
    "a shared port changes": [(EARLIER, service()), service(), *[service(port(8080))] * 2],
    "a shared probe is dropped": [
        (EARLIER, probed := workload(app={"livenessProbe": HTTP})),
        probed,
        *[workload()] * 2,
    ],
    "a tuned probe is dropped": [
        probed,
        replace(f"{APP}/livenessProbe/timeoutSeconds", 5),
        *[workload()] * 2,
    ],
    "a probe's handler is swapped": [probed, replace(f"{APP}/livenessProbe", EXEC), probed],
    "a shared probe changes its handler": [(EARLIER, probed), *[workload(app={"livenessProbe": TCP})] * 2],
    "a hook's handler is swapped": [
        (hooked := workload(app={"lifecycle": {"preStop": EXEC}})),
        replace(f"{APP}/lifecycle/preStop", HTTP),
        hooked,
    ],
    "a value is swapped": [
        env({"name": "A", "value": "1"}),
        replace(f"{APP}/env/0", {"name": "A", **FROM_FIELD}),
        env({"name": "A", "value": "1"}),
    ],
    "an empty value is swapped": [
        env({"name": "A", "value": ""}),
        replace(f"{APP}/env/0", {"name": "A", **FROM_FIELD}),
        env({"name": "A", "value": ""}),
    ],
    "an image becomes latest": [workload(), *[workload(app={"image": "app"})] * 2],
    "their pull policy stays": [
        workload(),
        replace(f"{APP}/imagePullPolicy", "Never"),
        replace(f"{APP}/imagePullPolicy", "IfNotPresent"),
        workload(app={"image": "app"}),
        workload(app={"image": "app", "imagePullPolicy": "IfNotPresent"}),
    ],
    "their limit outlasts our request": [
        workload(app={"resources": {"requests": {"cpu": "1"}}}),
        add(f"{APP}/resources/limits", {"memory": "1Gi"}),
        workload(),
        workload(app={"resources": {"limits": {"memory": "1Gi"}}}),
    ],
    "a valueFrom is swapped": [
        env({"name": "A", **FROM_FIELD}),
        replace(f"{APP}/env/0", {"name": "A", "value": "1"}),
        env({"name": "A", **FROM_FIELD}),
    ],
    "our variables are dropped beside theirs": [
        (EARLIER, env({"name": "A", "value": "1"}, {"name": "B", "value": "2"})),
        env({"name": "A", "value": "1"}),
        workload(),
        env({"name": "B", "value": "2"}),
    ],
    "a volume's source is swapped": [
        volume(configMap={"name": "a"}),
        replace("/spec/template/spec/volumes/0", {"name": "data", "emptyDir": {}}),
        volume(configMap={"name": "a"}),
    ],
    "a defaulted source is replaced": [volume(), *[volume(secret={"secretName": "a"})] * 2],
    "a volume that a sidecar mounts is dropped": [
        volume(emptyDir={}),
        add("/spec/template/spec/containers/-", SIDECAR | {"volumeMounts": [MOUNT]}),
        workload(),
        with_containers(workload(), SIDECAR),
    ],
    "a request outgrows their limit": [
        workload(app={"resources": {"requests": {"cpu": "1"}}}),
        add(f"{APP}/resources/limits", {"cpu": "1", "memory": "1Gi"}),
        workload(app={"resources": {"requests": {"cpu": "2"}}}),
        workload(app={"resources": {"requests": {"cpu": "2"}, "limits": {"memory": "1Gi"}}}),
    ],
    "a restart stamp outlasts our annotations": [
        (EARLIER, workload(annotations={"checksum": "1"})),
        workload(annotations={"checksum": "1"}),
        add("/spec/template/metadata/annotations/restartedAt", "now"),
        workload(),
        workload(annotations={"restartedAt": "now"}),
    ],
    "a strategy becomes Recreate": [workload(), *[workload(strategy={"type": "Recreate"})] * 2],
    "a strategy is set to Recreate": [
        (surging := workload(strategy={"rollingUpdate": {"maxSurge": 2}})),
        replace("/spec/strategy", {"type": "Recreate"}),
        surging,
    ],
    **{
        f"a {kind} becomes OnDelete": [
            workload(kind),
            *[workload(kind, updateStrategy={"type": "OnDelete"})] * 2,
        ]
        for kind in ("StatefulSet", "DaemonSet")
    },
    **{
        f"a {kind}'s account is dropped": [
            workload(kind, pod={"serviceAccountName": "a"}),
            *[workload(kind)] * 2,
        ]
        for kind in ("Deployment", "CronJob")
    },
    "a policy gains egress": [policy(), *[policy(egress=[{}])] * 2],
    "a policy loses egress": [policy(egress=[{}]), *[policy()] * 2],
    "a load balancer becomes plain": [
        (EARLIER, balanced := service(type="LoadBalancer", externalTrafficPolicy="Local")),
        balanced,
        *[service()] * 2,
    ],
    "their source ranges outlast the load balancer": [
        service(type="LoadBalancer"),
        add("/spec/loadBalancerSourceRanges", ["192.0.2.0/24"]),
        *[service(type="ClusterIP")] * 2,
    ],
    "a Service becomes a name": [
        (EARLIER, service()),
        *[service(type="ExternalName", externalName="a.test")] * 2,
    ],
    "a budget is swapped": [
        (budget := child("PodDisruptionBudget", spec={"minAvailable": 1})),
        replace("/spec", {"maxUnavailable": 1}),
        budget,
    ],
    "replicas are left alone": [
        workload(replicas=5),
        workload(),
        workload(app={"args": ["a"]}),
        workload(app={"args": ["a"]}, replicas=5),
    ],
    "a suspension ends": [(EARLIER, workload(replicas=0)), workload(replicas=0), *[workload()] * 2],
}


@pytest.mark.parametrize("history", HISTORIES)
async def test_a_child_ends_as_it_is_given(plane, client, namespace, run, writes, history):
    *steps, right = HISTORIES[history]
    giver = Giver(client, namespace, [right["kind"]])
    async with giver.running(run):
        for step in steps:
            match step:
                case dict():
                    await giver.give(step)
                case list():
                    await giver.patch(step)
                case (how, manifest):
                    await write_as(plane, namespace, "earlier", manifest, apply=how == HELM)
    assert content(await giver.live()) == await giver.made_afresh(right)
    await giver.assert_restart_is_silent(run, writes)


async def test_an_autoscaler_takes_the_replicas_without_a_fight(client, namespace, run, writes):
    giver = Giver(client, namespace, ["Deployment"])
    async with giver.running(run):
        await giver.give(workload(replicas=5))
        await writes.take()
        await giver.give(workload())
        await giver.patch({"spec": {"replicas": 7}}, subresource="scale")
        assert not [each for each in await writes.take() if "deployments" in each]
        await giver.give(workload(app={"args": ["a"]}))
    assert (await giver.live())["spec"]["replicas"] == 7


async def test_a_repair_rolls_a_workload_out_once(plane, client, namespace, run):
    giver = Giver(client, namespace, ["Deployment"])
    await write_as(plane, namespace, "earlier", with_containers(workload(), SIDECAR))
    async with giver.running(run):
        await giver.give(with_containers(workload(), SIDECAR))
        await giver.give(workload(app={"image": "app:2"}))
    live = await giver.live()
    assert (live["metadata"]["generation"], len(live["spec"]["template"]["spec"]["containers"])) == (2, 1)


@pytest.mark.parametrize("writes_before_the_crash", [1, 2, 3])
async def test_a_repair_leaves_nothing_of_its_own(
    plane, client, namespace, run, proxy, writes_before_the_crash
):
    async def crash(request, forward):
        if request.method == "PATCH" and "configmaps" in request.path:
            sent.append(request)
            if len(sent) > writes_before_the_crash:
                return refusal(403)
        return await forward()

    giver, sent = Giver(client, namespace, ["ConfigMap"]), []
    await write_as(plane, namespace, "earlier", data(a="1", b="2"))
    async with run(giver.operator, proxy.kubeconfig):
        await giver.give(data(a="1", b="2"))
        proxy.on_request = crash
        await giver.give(
            data(a="1", new="3"), reason="Error" if writes_before_the_crash == 1 else "Reconciled"
        )
    giver.given["one"] = data(a="1")
    async with giver.running(run):
        await giver.pass_over()
    live = await giver.live()
    assert live["data"] == {"a": "1"}
    managers = {(each["manager"], each["operation"]) for each in live["metadata"]["managedFields"]}
    assert managers == {("earlier", "Update"), ("widgets", "Apply")}


async def test_nothing_is_taken_from_others_on_an_unowned_object(plane, client, namespace, run):
    giver = Giver(client, namespace, ["ConfigMap", "Service"], owned=False)
    await write_as(plane, namespace, "earlier", data(a="1", b="2"))
    theirs = await write_as(plane, namespace, "earlier", service(port(81)), "two")
    async with giver.running(run):
        await giver.give(data(a="1", b="2"))
        await giver.give(data(a="1"))
        await giver.give(service(), "two", reason="Error")
    assert (await giver.live())["data"] == {"a": "1", "b": "2"}
    assert await giver.live("two") == theirs


async def test_a_handlers_own_mistake_costs_others_nothing_and_is_looked_into_once(
    client, namespace, run, writes
):
    giver = Giver(client, namespace, ["Service"])
    async with giver.running(run):
        await giver.give(service())
        await giver.patch(add("/spec/ports/-", port(9090, "metrics")))
        before = await giver.live()
        await giver.give(service(port(80, "Not A Name")), reason="Error")
        await writes.take()
        passes = giver.passes
        await eventually(lambda: giver.passes >= passes + 3)
    assert await giver.live() == before
    assert len(await writes.take()) <= giver.passes - passes + 1


async def test_apply_all_repairs_too(client, run):
    operator = Operator("widgets")

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        await ctx.apply_all([workload(strategy={"type": obj.spec.text or None})])

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await edit(client, text="Recreate")


def claim(**spec):
    return child(
        "PersistentVolumeClaim",
        spec={"resources": {"requests": {"storage": "1Gi"}}, "accessModes": ["ReadWriteOnce"], **spec},
    )


def binding(role):
    return child("RoleBinding", roleRef={"kind": "Role", "name": role})


CLAIMS = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim()["spec"]}]}
IMMUTABLE = {
    "spec.selector.matchExpressions": (
        workload(),
        workload(
            selector={"matchLabels": LABELS, "matchExpressions": [{"key": "app", "operator": "Exists"}]}
        ),
    ),
    "spec.serviceName": (
        workload("StatefulSet", serviceName="a", replicas=1, **CLAIMS),
        workload("StatefulSet", serviceName="b", replicas=2, **CLAIMS),
    ),
    "spec.template.spec.containers[0].image": (workload("Job"), workload("Job", app={"image": "app:2"})),
    "data.key": tuple(child("Secret", immutable=True, stringData={"key": uuid.uuid4().hex}) for _ in "ab"),
    "spec.storageClassName": (claim(storageClassName="a"), claim(storageClassName="b")),
    "roleRef.name": (binding("a"), binding("b")),
    "spec.clusterIPs[0]": (service(), service(clusterIP="None")),
}


@pytest.mark.parametrize("field", IMMUTABLE)
async def test_a_change_to_an_immutable_field_stalls_and_names_it(client, namespace, run, field):
    first, then = IMMUTABLE[field]
    giver = Giver(client, namespace, [first["kind"]])
    async with giver.running(run):
        await giver.give(first)
        message = ready_of(await giver.give(then, reason="Immutable")).message
        assert f"{namespace}/one: {field}: field is immutable" in message
        assert len(message) < 250
        if first["kind"] != "PersistentVolumeClaim":  # which waits for a controller
            await client.delete(await giver.live())
            await settled(client)


async def test_a_handler_can_still_catch_an_immutable_change_as_invalid(client, run):
    operator = Operator("widgets")

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        try:
            await ctx.apply(binding(obj.spec.text))
        except Invalid as error:
            obj.status.served_by = f"{error.status} {'immutable' in str(error)}"

    await client.create(widget(text="a"))
    async with run(operator):
        await settled(client)
        assert (await edit(client, text="b")).status.served_by == "422 True"


async def test_a_child_that_was_replaced_by_hand_is_taken_back(client, namespace, run):
    giver = Giver(client, namespace, ["ConfigMap"], adopt=False)
    async with giver.running(run):
        await giver.give(data(a="1"))
        await client.replace(data(a="edited") | {"metadata": {"name": "one"}})
        await giver.catch_up()
        await giver.pass_over()
        taken = await client.get(ConfigMap, "one")
        assert (taken.data, owners_of(taken)) == ({"a": "1"}, ["one"])


def gizmo_crd(group, versions, spec):
    schema = {
        "openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}}
    }
    listed = [{"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in versions]
    names = {"kind": "Gizmo", "plural": "gizmos"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"gizmos.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": listed},
    }


@pytest.fixture
async def gizmo(client, namespace):
    """A custom kind with defaults, in two versions."""
    text, group = {"type": "string"}, f"{namespace}.example"
    part = {"type": "object", "properties": {"name": text, "mode": text | {"default": "fast"}}}
    spec = {
        "text": text,
        "replicas": {"type": "integer"},
        "tls": part,
        "steps": {"type": "array", "items": part},
    }
    spec["labels"] = {"type": "object", "additionalProperties": text}
    await install_crds(client, [gizmo_crd(group, ["v1", "v1beta1"], spec)])

    async def is_published():
        return group in (await client._api.discovery._get("/openapi/v3")).decode()

    await eventually(is_published)
    yield lambda version="v1", **spec: {"apiVersion": f"{group}/{version}", "kind": "Gizmo", "spec": spec}
    await client.delete(CustomResourceDefinition, f"gizmos.{group}")


async def test_a_custom_child_ends_as_it_is_given(plane, client, namespace, run, writes, gizmo):
    giver = Giver(client, namespace, [f"{gizmo()['apiVersion']}/Gizmo"])
    first = {"tls": {"name": "a"}, "replicas": 3, "steps": [{"name": "a", "mode": "slow"}]}
    await write_as(
        plane, namespace, "earlier", gizmo(**first, labels={"ours": "1", "theirs": "2"}), apply=True
    )
    async with giver.running(run):
        await giver.give(gizmo(**first, labels={"ours": "1"}))
    giver.given["one"] = gizmo(steps=[{"name": "a"}])
    async with giver.running(run):
        await giver.pass_over()
    assert (await giver.live())["spec"] == {
        "labels": {"theirs": "2"},
        "steps": [{"name": "a", "mode": "fast"}],
    }
    await giver.assert_restart_is_silent(run, writes)


async def test_a_version_that_a_manager_used_may_be_dropped(plane, client, namespace, run, gizmo):
    await write_as(plane, namespace, "earlier", gizmo("v1beta1", labels={"theirs": "2"}), apply=True)
    group = gizmo()["apiVersion"].partition("/")[0]
    await client.patch(
        CustomResourceDefinition, f"gizmos.{group}", [{"op": "remove", "path": "/spec/versions/1"}]
    )

    async def is_refused():
        try:
            await client.apply(gizmo(text="a") | {"metadata": {"name": "one"}}, dry_run=True)
        except Exception as error:
            return "invalid group/version" in str(error)

    await eventually(is_refused)
    giver = Giver(client, namespace)
    async with giver.running(run):
        await giver.give(gizmo(text="a"))
    live = await giver.live()
    assert live["spec"] == {"labels": {"theirs": "2"}, "text": "a"}
    assert {each["manager"] for each in live["metadata"]["managedFields"]} == {"earlier", "widgets"}


SELECTOR = {"matchLabels": {}, "matchExpressions": [{"key": "app", "operator": "Exists", "values": []}]}
ZERO_PROBE = {"httpGet": {"port": 80, "path": "", "scheme": ""}, "periodSeconds": 0, "timeoutSeconds": 0}
BACKEND = {"service": {"name": "web", "port": {"name": "", "number": 80}}}
REWRITTEN = [
    volume(emptyDir={"sizeLimit": "1024Mi", "medium": ""}),
    service(
        {"port": 80, "nodePort": 0, "targetPort": 0, "protocol": ""},
        clusterIP="",
        type="NodePort",
        sessionAffinity="",
    ),
    workload(
        app={"imagePullPolicy": "", "terminationMessagePath": "", "livenessProbe": ZERO_PROBE},
        selector=SELECTOR,
    ),
    workload(pod={"dnsPolicy": "", "serviceAccountName": "", "schedulerName": ""}, strategy={"type": ""}),
    workload(
        app={"envFrom": [{"prefix": "", "secretRef": {"name": "a"}}]},
        pod={"tolerations": [{"key": "", "operator": "Exists"}]},
    ),
    env({"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1024Ki"}}}),
    workload(
        "StatefulSet",
        podManagementPolicy="",
        volumeClaimTemplates=[{"metadata": {"name": "a", "labels": {}}, "spec": claim()["spec"]}],
    ),
    workload(
        "Job",
        podFailurePolicy={"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
    ),
    child("Secret", type=""),
    claim(volumeName=""),
    policy(
        podSelector={"matchLabels": {}},
        policyTypes=[],
        ingress=[{"from": [{"podSelector": {"matchLabels": {}}}]}],
    ),
    child("PodDisruptionBudget", spec={"selector": SELECTOR, "maxUnavailable": 0}),
    child("LimitRange", spec={"limits": [{"type": "Pod", "max": {"cpu": "0.5"}, "min": {}}]}),
    child(
        "Ingress",
        spec={
            "rules": [
                {"host": "", "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": BACKEND}]}}
            ]
        },
    ),
    child(
        "EndpointSlice", addressType="IPv4", ports=[{"port": 80}], endpoints=[{"addresses": ["192.0.2.1"]}]
    ),
    child(
        "HorizontalPodAutoscaler",
        spec={
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "one"},
            "maxReplicas": 3,
            "metrics": [
                {
                    "type": "Resource",
                    "resource": {
                        "name": "memory",
                        "target": {"type": "AverageValue", "averageValue": "1024Mi"},
                    },
                }
            ],
        },
    ),
]


async def test_what_the_server_rewrites_costs_no_write_at_a_restart(client, namespace, run, writes):
    giver = Giver(client, namespace, {each["kind"] for each in REWRITTEN})
    async with giver.running(run):
        for number, manifest in enumerate(REWRITTEN):
            await giver.give(manifest, f"child-{number}")
    await giver.assert_restart_is_silent(run, writes)
