"""Owned kinds of which only the metadata is cached, or nothing."""

import pytest

from standfast import Operator, StandfastError, metadata_only, uncached
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Secret
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget

WIDGET = {
    "apiVersion": "example.com/v1",
    "kind": "Widget",
    "metadata": {"name": "one"},
    "spec": {"text": "a"},
}


def widget():
    return WIDGET | {"apiVersion": Widget.__kind__.api_version}


async def holds(client, data):
    return [each.data for each in await client.list(Secret, fields="metadata.name=one")] == [data]


async def test_metadata_is_enough_to_repair_and_prune_and_holds_no_data(run, client, writes):
    operator, seen = Operator("partial"), []

    @operator.reconcile(Widget, owns=[metadata_only(Secret)], prune=True)
    async def handle(obj, ctx):
        if obj.spec.text == "a":
            seen.append((await ctx.apply(Secret(data={"key": b"hunter-two"}))).data)
        with pytest.raises(StandfastError, match="Only the metadata of Secret"):
            ctx.get(Secret, "one")
        assert ctx.get(metadata_only(Secret), "theirs").metadata.name == "theirs"

    as_kubectl_does = {"kubectl.kubernetes.io/last-applied-configuration": "aHVudGVy"}
    await client.create(
        Secret(metadata=ObjectMeta(name="theirs", annotations=as_kubectl_does), data={"key": b"hunter"})
    )
    await client.create(widget())
    async with run(operator) as replica:
        await settled(client)
        assert [write.split()[1] for write in await writes.take()] == ["secrets", "widgets/status"]
        await client.patch(Secret, "one", {"data": {"key": ""}})
        await eventually(lambda: holds(client, {"key": b"hunter-two"}), "the repair")
        cached = [entry.raw for _, entry in replica.cluster.related[Secret.__kind__].items()]
        assert (len(cached), any(b"aHVudGVy" in raw for raw in cached)) == (2, False)
        await client.patch(Widget, "one", {"spec": {"text": "b"}})
        await settled(client)
    assert [each.metadata.name for each in await client.list(Secret)] == ["theirs"]
    assert all(data == {"key": b"hunter-two"} for data in seen)


async def test_an_uncached_kind_is_never_listed(run, client, proxy):
    operator = Operator("partial")

    @operator.reconcile(Widget, owns=[uncached(Secret)])
    async def handle(obj, ctx):
        await ctx.apply(Secret(data={"key": b"value"}))

    await client.create(widget())
    async with run(operator, proxy.kubeconfig):
        await settled(client)
    assert await holds(client, {"key": b"value"})
    assert not any(request.path.endswith("/secrets") for request in proxy.requests)
    with pytest.raises(StandfastError, match="need a cache of Secret"):
        Operator("other").reconcile(Widget, owns=[uncached(Secret)], prune=True)
