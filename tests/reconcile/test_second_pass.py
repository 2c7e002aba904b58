"""A pass's own write to a child brings another pass only if that could teach the handler something."""

import asyncio

import pytest

from standfast import Operator, Waiting
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.harness.widgets import Widget, WidgetSpec


async def passes_of(cluster, handle):
    operator, passes = Operator("counting"), []

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def counted(widget, ctx):
        passes.append(widget)
        await handle(ctx)

    async with cluster.run(operator) as running:
        await cluster.client.create(Widget(metadata=ObjectMeta(name="one"), spec=WidgetSpec(text="a")))
        await eventually(lambda: passes)
        await running._replica.cluster.cache.catch_up()
        await eventually(lambda: not running._seen.has_work_for(running._replica, None, ""))
    return len(passes)


@pytest.mark.parametrize(("also", "expected"), [("nothing", 1), ("reads", 2), ("client", 2), ("waits", 2)])
async def test_its_own_apply(cluster, also, expected):
    async def handle(ctx):
        if also == "reads":
            ctx.get(ConfigMap, "one")
        if also == "client":
            await ctx.client.list(ConfigMap)
        await ctx.apply(ConfigMap(data={"text": "a"}))
        if also == "waits":
            raise Waiting("Soon")

    assert await passes_of(cluster, handle) == expected


async def test_an_edit_by_hand_during_the_pass_is_still_repaired(cluster):
    edited = asyncio.Event()

    async def handle(ctx):
        await ctx.apply(ConfigMap(data={"text": "a"}))
        if not edited.is_set():
            edited.set()
            await cluster.client.patch(ConfigMap, "one", {"data": {"text": "by hand"}})
            view = ctx._tenure.cluster.related[ConfigMap.__kind__]
            await eventually(lambda: any(b"by hand" in entry.raw for _, entry in view.items()))

    assert await passes_of(cluster, handle) == 2
    assert (await cluster.client.get(ConfigMap, "one")).data == {"text": "a"}
