"""Watches that expire, end at once or lag, under a running operator."""

import asyncio
import json

import pytest
from aiohttp import web

from standfast import Operator
from standfast.client import follow
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.testing.replica import eventually
from tests.client.tools import is_watch
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import reference_to


@pytest.fixture
def operator():
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(data={"text": obj.spec.text}))

    return operator


def watches(proxy, plural):
    return [each for each in proxy.requests if is_watch(each) and each.path.endswith(plural)]


@pytest.mark.parametrize("form", ["status", "stream"])
async def test_a_child_deleted_just_before_a_410_is_restored(client, run, operator, proxy, monkeypatch, form):
    monkeypatch.setattr(follow, "_SHORTEST_HEALTHY_WATCH", 0.0)  # as if the watch had long been quiet
    lost_versions = set()

    async def expire_instead(request, event):
        if event["type"] != "DELETED":
            return event
        if form == "stream":
            return {"type": "ERROR", "object": json.loads(refusal(410, "Expired").text)}
        lost_versions.add(int(event["object"]["metadata"]["resourceVersion"]))
        request.transport.abort()
        return None

    async def refuse_lost_history(request, forward):
        if is_watch(request) and int(request.query["resourceVersion"]) < max(lost_versions, default=0):
            return refusal(410, "Expired")
        return await forward()

    proxy.on_event, proxy.on_request = expire_instead, refuse_lost_history
    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        await client.delete(ConfigMap, "one")
        await eventually(lambda: client.list(ConfigMap), "the child to be restored", timeout=5)


@pytest.mark.parametrize("body", ["empty", "bookmark"])
async def test_when_every_watch_ends_at_once_slow_lists_keep_the_work_going(
    client, run, operator, proxy, body
):
    async def end_at_once(request, forward):
        if not is_watch(request):
            return await forward()
        # A busy server has a newer version to tell of each time.
        metadata = {"resourceVersion": str(int(request.query["resourceVersion"]) + 1)}
        bookmark = json.dumps({"type": "BOOKMARK", "object": {"metadata": metadata}}) + "\n"
        return web.Response(text=bookmark if body == "bookmark" else "")

    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
        proxy.on_request = end_at_once
        began = clock.now()
        for request in filter(is_watch, proxy.requests):
            request.transport.abort()
        await eventually(lambda: len(watches(proxy, "widgets")) >= 4)
        assert clock.now() - began > 0.3
        await client.patch(Widget, "one", {"spec": {"text": "new"}})
        await settled(client, timeout=10)
    assert len(watches(proxy, "widgets")) < 10


async def test_three_generated_children_stay_three_while_their_watch_lags_3_s(client, run, proxy, writes):
    operator, counts, due = Operator("widgets"), [], []

    @operator.reconcile(Widget, owns=[ConfigMap], resync=0.05)
    async def handle(obj, ctx):
        children = ctx.children(ConfigMap)
        counts.append(len(children))
        for child in children[3:]:
            await ctx.client.delete(child)
        if len(children) < 3:
            metadata = ObjectMeta(generate_name="part-", owner_references=[reference_to(obj)])
            await ctx.client.create(ConfigMap(metadata=metadata))

    async def lag(request, event):
        if request.path.endswith("/configmaps"):
            due.append(clock.now() + 3)
            await asyncio.sleep(due[0] - clock.now())
        return event

    proxy.on_event = lag
    async with run(operator, proxy.kubeconfig):
        await client.create(widget())
        await eventually(lambda: due and clock.now() > due[0])
        passes = len(counts)
        await eventually(lambda: len(counts) > passes + 5)
    assert counts[:3] == [0, 1, 2]
    assert set(counts[3:]) == {3}
    assert [each.split()[0] for each in await writes.take() if "configmaps" in each] == ["create"] * 3
