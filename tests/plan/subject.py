"""An operator in several versions. VERSION picks one, and a Site's script what else its pass does."""

import asyncio
import os
import threading

from standfast import Client, Model, Operator, Progress, Resource, Waiting
from standfast.client import NotFound
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Namespace, Secret, Service

VERSION = int(os.environ.get("VERSION", "1"))


class SiteSpec(Model):
    script: str = ""
    replicas: int = 2
    if VERSION == 3:
        owner: str


class SiteStatus(Progress):
    version: int = 0


class Site(Resource, group="plan.standfast.dev", version="v1"):
    spec: SiteSpec
    status: SiteStatus


operator = Operator("sites", plannable=VERSION > 1, permissions={"pods/exec": ["get"]} if VERSION > 1 else {})


def named(name, **more):
    return ObjectMeta(name=name, **more)


def deployment(site, selector="web"):
    labels = {"app": site.metadata.name, "part": selector}
    template = {
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": "web", "image": f"web:{VERSION}"}]},
    }
    spec = {"replicas": site.spec.replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}


async def with_own_client(namespace, name):
    async with Client(namespace=namespace) as own:
        await own.create(ConfigMap(metadata=named(name)))


@operator.reconcile(Site, owns=[ConfigMap, Deployment, Secret, Service], prune=True)
async def site(site, ctx):
    name, script = site.metadata.name, site.spec.script if VERSION > 1 else ""
    selector = "other" if script in ("recreate", "immutable") else "web"
    applied = await ctx.apply(deployment(site, selector), recreate=script == "recreate")
    await ctx.apply(Secret(string_data={"password": f"hunter2-number-{VERSION}", "user": "same"}))
    await ctx.apply(ConfigMap(metadata=named(f"{name}-v{VERSION}"), data={"text": "[red]a\x1b[2J\nb"}))
    site.status.version = VERSION
    match script:
        case "step":
            try:
                await ctx.step("migrate", os._exit, 9)
            except Exception:
                await ctx.apply(ConfigMap(metadata=named("after-the-step")))
        case "exec":
            await ctx.client.exec("db-0", ["drain"])
        case "logs":
            await ctx.client.logs("db-0")
        case "wait":
            ctx.require_ready(applied)
        case "hang":
            await asyncio.Future()
        case "raise":
            print("A handler prints.")
            raise RuntimeError(f"planning={ctx.planning} hunter2-number-2")
        case "invalid":
            await ctx.apply(ConfigMap(metadata=named("NOT VALID")))
        case "others":
            ctx.event("Tried", "this")
            await with_own_client(site.metadata.namespace, "own")
            thread = threading.Thread(
                target=asyncio.run, args=[with_own_client(site.metadata.namespace, "stray")]
            )
            thread.start()
            await ctx.blocking(thread.join)
            await ctx.client.delete_all(ConfigMap, labels={"sweep": "yes"})
            await ctx.client.scale(Deployment, "bystander", 0)
        case "reads":
            await sees_its_writes(site, ctx)


async def sees_its_writes(site, ctx):
    client, name = ctx.client, site.metadata.name
    assert ctx.get(ConfigMap, f"{name}-v2").data == (await client.get(ConfigMap, f"{name}-v2")).data
    assert len(ctx.children(ConfigMap)) == 2
    await client.create(ConfigMap(metadata=named("new", labels={"made": "yes"}), data={"a": "1"}))
    await client.patch(ConfigMap, "new", {"data": {"b": "2"}})
    assert [each.data for each in await client.list(ConfigMap, labels={"made": "yes"})] == [
        {"a": "1", "b": "2"}
    ]
    for value in ("changed", "first"):
        assert (await client.patch(ConfigMap, "kept", {"data": {"a": value}})).data == {"a": value}
    await client.create(ConfigMap(metadata=named("brief")))
    for each in ("brief", "dropped"):
        await client.delete(ConfigMap, each)
        assert ctx.get(ConfigMap, each) is None
        try:
            await client.get(ConfigMap, each)
        except NotFound:
            continue
        raise Waiting("StillThere")
    elsewhere = f"{site.metadata.namespace}-new"
    await client.create(Namespace(metadata=named(elsewhere)))
    await client.apply(ConfigMap(metadata=named("inside", namespace=elsewhere)))


if VERSION > 1:

    @operator.every(Site, lambda site: 0.01 if site.spec.script else None)
    async def back_up(site, ctx):
        os._exit(9)
