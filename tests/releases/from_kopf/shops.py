"""The port of kopf_shops.py."""

from typing import Any

from standfast import Model, Operator, Progress, Resource, Waiting
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment, StatefulSet
from standfast.kinds.core_v1 import ConfigMap, Pod, Service


class ShopSpec(Model):
    image: str
    replicas: int | None = None
    env: dict[str, str] | None = None


class ShopStatus(Progress):
    create: dict[str, Any] | None = None
    update: dict[str, Any] | None = None
    count: dict[str, Any] | None = None


class Shop(Resource, group="example.com", version="v1"):
    spec: ShopSpec
    status: ShopStatus


operator = Operator("shops", inherits=["kopf.zalando.org/KopfFinalizerMarker"])


def workload(kind, shop, part, container, **spec):
    labels = {"shop": shop.metadata.name, "part": part}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": part, **container}]}}
    spec |= {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "spec": spec}


def web(shop):
    container = {
        "image": shop.spec.image,
        "ports": [{"containerPort": 8080}],
        "env": [{"name": key, "value": text} for key, text in sorted((shop.spec.env or {}).items())],
        "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}},
        "readinessProbe": {"httpGet": {"path": "/", "port": 8080}},
    }
    replicas = 1 if shop.spec.replicas is None else shop.spec.replicas
    return workload("Deployment", shop, "web", container, replicas=replicas)


def database(shop):
    container = {"image": "db:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = [{"metadata": {"name": "data"}, "spec": claim}]
    name = shop.metadata.name
    return workload("StatefulSet", shop, "db", container, serviceName=name, volumeClaimTemplates=claims)


@operator.reconcile(Shop, owns=[Deployment, StatefulSet, Service, ConfigMap], prune=True)
def serve(shop, ctx):
    name = shop.metadata.name
    service = {"selector": {"shop": name, "part": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    ctx.apply(web(shop))
    ctx.apply(database(shop))
    ctx.apply({"apiVersion": "v1", "kind": "Service", "spec": service})
    ctx.create_once(ConfigMap(metadata=ObjectMeta(name=f"{name}-listing")), owned=False)
    shop.status.create = {"listing": f"{name}-listing"}


@operator.every(Shop, 3600, permissions={Pod: ["list"]})
def count(shop, ctx):
    shop.status.count = {"pods": len(ctx.client.list(Pod, labels={"shop": shop.metadata.name}))}


@operator.finalize(Shop)
def close(shop, ctx):
    ctx.client.patch(Deployment, shop.metadata.name, {"spec": {"replicas": 0}})
    if "orders" in shop.metadata.labels:
        raise Waiting("OrdersOpen", "Orders are open.")
    ctx.client.delete(ConfigMap, f"{shop.metadata.name}-listing")
