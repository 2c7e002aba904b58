import pytest

from standfast.kinds import ObjectMeta
from standfast.kinds.events_v1 import Event
from tests.harness.in_process import settled
from tests.harness.proxy import refusal
from tests.harness.widgets import ClusterWidget, Widget, WidgetSpec, widget
from tests.reconcile.steps import edit, events, until


def posting(operator, kind=Widget, message="It is built.", **options):
    passes = []

    @operator.reconcile(kind, **options)
    async def handle(obj, ctx):
        passes.append(obj)
        ctx.event("was built", message, warning=True)

    return passes


async def test_repeats_become_a_series_and_then_cost_nothing(client, run, operator, writes):
    passes = posting(operator, resync=0.02)
    owner = await client.create(widget())
    async with run(operator):
        await until(lambda: len(passes) > 5)
    [event] = await events(client)
    assert (event.type, event.reason, event.note) == ("Warning", "WasBuilt", "It is built.")
    assert (event.regarding.uid, event.series.count) == (owner.metadata.uid, 2)
    assert len([each for each in await writes.take() if "events" in each]) == 2


async def test_an_event_that_has_expired_is_posted_anew(client, run, operator):
    posting(operator, message="é" * 2000)
    await client.create(widget())
    async with run(operator):
        await client.delete((await events(client))[0])
        await edit(client, text="again")
        assert (await events(client))[0].note.endswith("é...")


@pytest.mark.parametrize("code", [403, 429, 500])
async def test_a_refused_event_fails_nothing(client, run, operator, proxy, caplog, code):
    async def refuse(request, forward):
        return refusal(code) if request.path.endswith("/events") else await forward()

    proxy.on_request = refuse
    posting(operator)
    await client.create(widget())
    async with run(operator, proxy.kubeconfig) as replica:
        await settled(client)
    errors = ("controller_runtime_reconcile_errors_total", {"controller": "widget"})
    assert replica.registry.get_sample_value(*errors) == 0
    assert "is dropped" in caplog.text


async def test_events_about_a_cluster_scoped_object_go_to_default(client, run, operator, namespace):
    posting(operator, ClusterWidget, labels={"test": namespace})
    metadata = ObjectMeta(name=namespace, labels={"test": namespace})
    owner = await client.create(ClusterWidget(metadata=metadata, spec=WidgetSpec()))
    async with run(operator):
        await until(lambda: client.list(Event, namespace="default", fields=f"regarding.name={namespace}"))
    await client.delete(owner)
