"""Finalizers in a vanishing namespace, and under a storm of deletions."""

import asyncio
import random

from standfast import Client, Operator
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.core_v1 import ConfigMap, Namespace
from standfast.testing.replica import eventually
from tests.harness.in_process import operating, settled
from tests.harness.proxy import refusal
from tests.harness.widgets import Widget, widget

OURS, KEPT, DROPPED = "standfast.dev/widgets", "example.com/kept", "example.com/dropped"


async def test_clean_up_finishes_when_the_watched_namespace_is_deleted(managed_plane, namespace, caplog):
    operator, cleaned = Operator("widgets"), set()

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(data={"text": obj.spec.text}))

    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        ctx.event("CleanedUp")
        cleaned.add(obj.metadata.name)

    async def is_empty():
        return not await client.list(Widget)

    async with Client(managed_plane.kubeconfig, namespace=namespace) as client:
        await install_crds(client, crds_for([Widget]))
        await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        async with operating(operator, managed_plane.kubeconfig, [namespace]):
            for name in ("one", "two"):
                await client.create(widget(name))
                await settled(client, name)
            await client.delete(Namespace, namespace)
            await eventually(is_empty, "the Widgets to go", timeout=60, pause=0.2)
    assert cleaned == {"one", "two"}
    assert "An Event about Widget" in caplog.text


async def test_200_busy_objects_all_go_though_first_removals_fail(client, run, proxy):
    operator, chance, cleaned = Operator("widgets"), random.Random(8), set()
    everyone = [f"w{number}" for number in range(200)]
    faults = {name: chance.choice(["race", "409", "500", "500 after landing"]) for name in everyone}
    shared = set(chance.sample(everyone, 100)) | {name for name in everyone if faults[name] == "race"}
    not_yet_kept = set(shared)

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        ctx.requeue(after=0.05)

    @operator.finalize(Widget)
    async def finalize(obj, ctx):
        cleaned.add(obj.metadata.name)

    async def meddle(request, forward):
        name = request.path.rpartition("/")[2]
        if request.method == "PATCH" and name in not_yet_kept:  # another controller gets in just before us
            not_yet_kept.remove(name)
            await client.patch(Widget, name, {"metadata": {"finalizers": [DROPPED, KEPT]}})
        if request.method != "PATCH" or name not in cleaned or name not in faults:
            return await forward()
        fault = faults.pop(name)
        if name in shared:  # another controller finishes just now
            await client.patch(Widget, name, {"metadata": {"finalizers": [KEPT, OURS]}})
        if fault == "race":
            return await forward()
        if fault == "500 after landing":
            await forward()
        return refusal(409, "Conflict") if fault == "409" else refusal(500)

    async def create(name):
        obj = widget(name)
        obj.metadata.finalizers = [DROPPED] if name in shared else []
        await client.create(obj)

    async def delete(name, pause):
        await asyncio.sleep(pause)
        await client.delete(Widget, name)

    async def finalizers():
        return {each.metadata.name: each.metadata.finalizers or [] for each in await client.list(Widget)}

    async def held_by_us(count):
        return sum(OURS in each for each in (await finalizers()).values()) == count

    await asyncio.gather(*map(create, everyone))
    proxy.on_request = meddle
    async with run(operator, proxy.kubeconfig):
        await eventually(lambda: held_by_us(200), timeout=60, pause=0.3)
        assert {name for name, held in (await finalizers()).items() if KEPT in held} == shared
        await asyncio.gather(*(delete(name, chance.random()) for name in everyone))
        await eventually(lambda: held_by_us(0), timeout=60, pause=0.3)
    assert await finalizers() == {name: [KEPT] for name in shared}
    assert cleaned == set(everyone)
    assert not faults
