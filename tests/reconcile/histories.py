"""An operator that applies whatever child a test gives it, and the things that others do to that child."""

import contextlib
import copy
import json

from standfast import Client, Operator
from standfast.client.address import Key
from standfast.client.api import JSON_PATCH, STRATEGIC_PATCH
from standfast.kinds import kind_named
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import edit

LABELS = {"app": "web"}
VERSIONS = {
    "v1": ["ConfigMap", "Secret", "Service", "PersistentVolumeClaim", "LimitRange", "Endpoints"],
    "apps/v1": ["Deployment", "StatefulSet", "DaemonSet"],
    "batch/v1": ["Job", "CronJob"],
    "autoscaling/v2": ["HorizontalPodAutoscaler"],
    "policy/v1": ["PodDisruptionBudget"],
    "networking.k8s.io/v1": ["NetworkPolicy", "Ingress"],
    "discovery.k8s.io/v1": ["EndpointSlice"],
    "rbac.authorization.k8s.io/v1": ["RoleBinding"],
}
VERSION_OF = {kind: version for version, kinds in VERSIONS.items() for kind in kinds}
ALLOCATED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}


def child(kind, **fields):
    return {"apiVersion": VERSION_OF[kind], "kind": kind, **fields}


HTTP, EXEC, TCP = {"httpGet": {"port": 80}}, {"exec": {"command": ["true"]}}, {"tcpSocket": {"port": 80}}
FROM_FIELD = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


def replace(path, value):
    return [{"op": "replace", "path": path, "value": value}]


def data(**keys):
    return child("ConfigMap", data=keys or None)


def port(number, name="http"):
    return {"name": name, "port": number}


def service(*ports, **spec):
    return child("Service", spec={"ports": list(ports) or [{"name": "http", "port": 80}], **spec})


def workload(kind="Deployment", app=None, pod=None, annotations=None, **spec):
    pod = {"containers": [{"name": "app", "image": "app:1", **(app or {})}], **(pod or {})}
    template = {"metadata": {"labels": LABELS, "annotations": annotations}, "spec": pod}
    if kind in ("Job", "CronJob"):
        pod["restartPolicy"] = "Never"
        job = {"template": template, **spec}
        return child(
            kind, spec=job if kind == "Job" else {"schedule": "@daily", "jobTemplate": {"spec": job}}
        )
    return child(kind, spec={"selector": {"matchLabels": LABELS}, "template": template, **spec})


def content(obj):
    """Less what differs between any two objects that were made from one manifest."""

    def strip(value):
        if isinstance(value, dict):
            return {key: strip(each) for key, each in value.items() if key not in ALLOCATED}
        return list(map(strip, value)) if isinstance(value, list) else value

    return strip({key: value for key, value in obj.items() if key not in ("metadata", "status")})


class Giver:
    def __init__(self, client, namespace, kinds=(), **options):
        self.operator = Operator("widgets")
        self.given = {}
        self.passes = 0
        self._client, self._namespace = client, namespace
        self._edits = 0
        names = [f"{VERSION_OF[kind]}/{kind}" if kind in VERSION_OF else kind for kind in kinds]

        @self.operator.reconcile(Widget, owns=list(map(kind_named, names)))
        async def handle(obj, ctx):
            try:
                await ctx.apply(self.given[obj.metadata.name], **{"adopt": True, **options})
            finally:
                self.passes += 1

    async def give(self, manifest, name="one", reason="Reconciled"):
        is_new, self.given[name] = name not in self.given, manifest
        if is_new:
            await self._client.create(widget(name))
            return await settled(self._client, name, reason, timeout=10)
        return await self.pass_over(name, reason)

    async def pass_over(self, name="one", reason="Reconciled"):
        self._edits += 1
        return await edit(self._client, name, reason, text=str(self._edits))

    async def live(self, name="one"):
        return json.loads(await self._client._api.get(*await self._address(self.given[name], name)))

    async def patch(self, patch, name="one", subresource=""):
        """By hand: a list is a JSON patch, and a dict a strategic one. Returns once a pass has seen it."""
        form = JSON_PATCH if isinstance(patch, list) else STRATEGIC_PATCH
        kind, key = await self._address(self.given[name], name)
        await self._client._api.patch(kind, key, patch, content_type=form, subresource=subresource)
        await self.catch_up()
        await self.pass_over(name)

    async def catch_up(self):
        await self.replica.cluster.cache.catch_up()

    async def made_afresh(self, manifest):
        """The content that the server gives a new object."""
        named = copy.deepcopy(manifest) | {"metadata": {"name": "afresh"}}
        return content(await self._client.create(named, dry_run=True))

    @contextlib.asynccontextmanager
    async def running(self, run):
        async with run(self.operator) as self.replica:
            yield self

    async def assert_restart_is_silent(self, run, writes):
        await writes.take()
        passes = self.passes
        async with self.running(run):
            await eventually(lambda: self.passes >= passes + len(self.given))
        assert (sent := await writes.take()) == [], sent

    async def _address(self, manifest, name):
        served = await self._client._api.discovery.find(manifest["apiVersion"], manifest["kind"])
        return served.kind, Key(self._namespace, name)


async def write_as(plane, namespace, manager, manifest, name="one", *, apply=False):
    """As an earlier operator or `kubectl apply` creates an object, or as Helm 4 and Flux apply one."""
    manifest = manifest | {"metadata": {"name": name, **manifest.get("metadata", {})}}
    async with Client(plane.kubeconfig, namespace=namespace, field_manager=manager) as other:
        return await (other.apply(manifest) if apply else other.create(manifest))
