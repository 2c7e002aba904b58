"""An operator whose pass runs the function that a Widget's text names, or applies what GIVEN has for it."""

import asyncio
import contextlib
import json
import os
import signal
import time
from pathlib import Path

from standfast import Client, Operator, Waiting
from standfast.client import NotFound
from standfast.kinds import ObjectMeta
from standfast.kinds.apps_v1 import StatefulSet
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.redaction import note_secret
from tests.harness.widgets import Widget
from tests.reconcile.histories import data, workload

GIVEN = json.loads(Path(os.environ["GIVEN"]).read_text()) if "GIVEN" in os.environ else {}
LIFESPAN = os.environ.get("LIFESPAN")

operator = Operator("widgets", plannable=True, inherits=["old.example.com/cleanup"])


@operator.lifespan
async def lifespan():
    if LIFESPAN == "hangs":
        await asyncio.Future()
    if LIFESPAN == "peeks":
        async with Client(namespace="shop") as own:
            with contextlib.suppress(Exception):
                await own.logs("db-0")
    yield
    if LIFESPAN == "hangs at its end":
        await asyncio.Future()
    if LIFESPAN == "fails at its end":
        raise RuntimeError("The pool is stuck.")


@operator.reconcile(Widget, owns=[ConfigMap, Secret, StatefulSet], prune=True)
async def handle(obj, ctx):
    if obj.metadata.name in GIVEN:
        await ctx.apply(GIVEN[obj.metadata.name], adopt=True)
    elif obj.spec.text:
        await globals()[obj.spec.text](obj, ctx)


@operator.finalize(Widget)
async def finalize(obj, ctx):
    with contextlib.suppress(NotFound):
        await ctx.client.delete(ConfigMap, f"{obj.metadata.name}-held")
        await ctx.client.get(ConfigMap, f"{obj.metadata.name}-held")
        raise Waiting("StillThere")


def named(name, manifest):
    return manifest | {"metadata": {"name": name}}


def database(service, *variables):
    app = {"ports": [{"containerPort": 80}], "env": [{"name": each, "value": "1"} for each in variables]}
    return workload("StatefulSet", app, replicas=2, serviceName=service)


async def renames_service(obj, ctx):
    await ctx.apply(database("new", "A"), adopt=True, recreate=True)


async def deletes_and_makes(obj, ctx):
    await ctx.client.delete(StatefulSet, obj.metadata.name)
    await ctx.apply(database("old", "A"))


async def changes_password(obj, ctx):
    await ctx.apply(data(url="db://me:hunter2-new@db"), adopt=True)
    await ctx.client.patch(Secret, obj.metadata.name, {"stringData": {"password": "hunter2-new"}})


async def copies_password(obj, ctx):
    await ctx.apply(data(url=(await ctx.client.get(Secret, "source")).data["password"].decode()))


async def reads_many_secrets(obj, ctx):
    """As the passes of a large plan do between them, after the others have ended."""
    for other in ("changer", "copier"):
        while not (await ctx.client.get(Widget, other)).status.conditions:
            await asyncio.sleep(0.01)
    await ctx.client.list(ConfigMap)  # a trip to the server, in which they return
    for number in range(5000):
        note_secret(f"another-{number}")


async def is_steady(obj, ctx):
    settings = await ctx.client.apply(named("settings", data(a="1")))
    await ctx.apply(data(seen=settings.get("metadata")["resourceVersion"]))
    token = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    await ctx.client.create(named("robot", token), subresource="token")
    for _ in range(2):
        ctx.event("Seen", "again")


async def exceeds_its_rights(obj, ctx):
    await ctx.client.apply(named("robot", {"apiVersion": "v1", "kind": "ServiceAccount"}))


async def labels_itself(obj, ctx):
    await ctx.client.patch(Widget, obj.metadata.name, {"metadata": {"labels": {"seen": "yes"}}})


async def shares(obj, ctx):
    await ctx.apply(named("shared", data(last=obj.metadata.name)), owned=False)


async def agrees(obj, ctx):
    await ctx.apply(named("agreed", data(a="1")), owned=False)


async def writes_twice(obj, ctx):
    for text in ("first", "second"):
        await ctx.client.patch(ConfigMap, obj.metadata.name, {"data": {"ours": text}})


async def generates_names(obj, ctx):
    elsewhere = f"{obj.metadata.namespace}-new"
    await ctx.client.create(named(elsewhere, {"apiVersion": "v1", "kind": "Namespace"}))
    for _ in range(2):
        await ctx.client.create(ConfigMap(metadata=ObjectMeta(generate_name="run-", namespace=elsewhere)))


async def is_interrupted(obj, ctx):
    asyncio.get_running_loop().run_in_executor(None, time.sleep, 600)
    signal.raise_signal(signal.SIGINT)
