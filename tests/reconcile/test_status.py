"""What is written to the status, and what is left alone."""

import re
from typing import Annotated

import msgspec
import pytest

from standfast import Model, Resource, Stalled, Status
from standfast.deploy.crd.definition import crd_for
from standfast.deploy.install import install_crds
from standfast.kinds import Condition, ObjectMeta
from standfast.kinds.core_v1 import Container, Pod, PodSpec
from standfast.testing.replica import eventually
from tests.harness.crds import temporary_crds
from tests.harness.in_process import settled
from tests.harness.widgets import GROUP, Widget, WidgetSpec, ready_of, widget
from tests.reconcile.steps import Gate, barrier, conditions_of, edit, events, once, until

LONG_AGO = "2020-01-01T00:00:00Z"


def condition(type_, status="True"):
    return {"type": type_, "status": status, "reason": "ByHand", "lastTransitionTime": LONG_AGO}


async def set_status(client, **status):
    return await client.patch(Widget, "one", {"status": status}, subresource="status")


async def test_defaults_and_the_generation_are_shown(client, run, operator):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        obj.spec.text = "only the handler's copy"

    await client.create(widget())
    async with run(operator):
        await edit(client, script="second generation")
    stored = await client.apply({"apiVersion": f"{GROUP}/v1", "kind": "Widget", "metadata": {"name": "one"}})
    assert stored["spec"]["text"] == ""
    assert (stored["status"]["length"], stored["status"]["observedGeneration"]) == (0, 2)


async def test_the_status_is_written_after_a_failed_pass_too(client, run, operator):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        obj.status.length = 7
        ctx.condition("Built", True)
        raise RuntimeError("broken")

    await client.create(widget())
    async with run(operator):
        obj = await settled(client, reason="Error")
    assert (obj.status.length, conditions_of(obj)) == (7, {"Built": "True", "Ready": "False"})


@pytest.mark.parametrize("is_lagging", [False, True])
async def test_an_edit_during_the_pass_is_merged_and_earns_another(
    client, run, operator, proxy, lag, writes, is_lagging
):
    gate, seen = Gate(), []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        seen.append(obj.status.served_by)
        obj.status.length = 7
        obj.status.conditions.append(Condition(type="Ours", status="True"))
        await gate.wait()

    await client.create(widget())
    await set_status(client, servedBy="old", conditions=[condition("Removed"), condition("Changed")])
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        if is_lagging:
            lag.hold("widgets")
        await set_status(client, servedBy=None, conditions=[condition("Changed", "False"), condition("New")])
        gate.open.set()
        obj = await settled(client)
        await until(lambda: seen == ["old", None])
    assert conditions_of(obj) == {"Changed": "False", "New": "True", "Ours": "True", "Ready": "True"}
    assert (obj.status.length, obj.status.served_by) == (7, None)
    assert not is_lagging or [each[-3:] for each in await writes.take()] == ["409", "200"]


async def test_our_own_status_write_starts_no_pass(client, run, operator):
    passes = []

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        passes.append(obj.metadata.name)
        obj.status.length += 1

    async with run(operator):
        await client.create(widget())
        await settled(client)
        await barrier(client)
    assert passes.count("one") == 1


async def test_a_status_never_lands_on_a_namesake(client, run, operator, proxy, lag):
    gate = Gate()

    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        if obj.spec.text:
            obj.status.served_by = obj.spec.text
        await gate.wait()

    await client.create(widget(text="first"))
    async with run(operator, proxy.kubeconfig):
        await gate.reached.wait()
        lag.hold("widgets")
        await client.delete(Widget, "one")
        namesake = await client.create(widget())
        gate.open.set()
    assert await client.get(Widget, "one") == namesake


async def test_fields_that_the_class_does_not_know_are_kept(client, run, operator):
    class OldStatus(Status):
        length: int = 0

    class OldWidget(Resource, group=GROUP, version="v1", kind="Widget"):
        status: OldStatus

    @operator.reconcile(OldWidget)
    async def handle(obj, ctx):
        obj.status = OldStatus(length=7)

    await client.create(widget(text="kept"))
    await set_status(client, servedBy="a newer version")
    async with run(operator):
        obj = await settled(client)
    assert (obj.spec.text, obj.status.served_by, obj.status.length) == ("kept", "a newer version", 7)


async def test_a_field_that_the_crd_drops_is_not_sent_for_ever(client, run, operator, writes):
    class NewStatus(Status):
        colour: str = "red"

    class NewWidget(Resource, group=GROUP, version="v1", kind="Widget"):
        status: NewStatus

    passes = []

    @operator.reconcile(NewWidget, resync=0.02)
    async def handle(obj, ctx):
        passes.append(obj)

    await client.create(widget())
    async with run(operator):
        await until(lambda: len(passes) > 5)
    assert len(await writes.take()) == 2


async def test_the_transition_time_moves_only_with_the_status(client, run, operator):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        if obj.spec.text:
            raise Stalled(obj.spec.text)

    await client.create(widget(text="OtherReason"))
    await set_status(client, conditions=[condition("Ready", "False")])
    async with run(operator):
        assert ready_of(await settled(client, reason="OtherReason")).last_transition_time.year == 2020
        assert ready_of(await edit(client, text="")).last_transition_time.year > 2020


@pytest.mark.parametrize("through_context", [True, False])
async def test_a_handler_may_set_ready_itself(client, run, operator, writes, through_context):
    passes = []

    @operator.reconcile(Widget, resync=0.02)
    async def handle(obj, ctx):
        passes.append(obj)
        if obj.spec.text:
            return
        if through_context:
            ctx.condition("Ready", False, reason="Paused")
        else:
            obj.status.conditions = [Condition(type="Ready", status="False", reason="Paused")]

    await client.create(widget())
    async with run(operator):
        await until(lambda: len(passes) > 3)
        assert conditions_of(await settled(client, reason="Paused")) == {"Ready": "False"}
        assert len(await writes.take()) == 1
        assert conditions_of(await edit(client, text="go")) == {"Ready": "True"}


@pytest.mark.parametrize(("value", "words"), [("seven", "length in body must be"), (object(), "type object")])
async def test_a_status_that_cannot_be_stored_is_reported(client, run, operator, value, words):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        obj.status.length = value

    await client.create(widget())
    async with run(operator):
        assert words in ready_of(await settled(client, reason="Error")).message


async def test_a_pod_gets_only_what_the_handler_sets(client, run, operator, writes):
    passes = []

    @operator.reconcile(Pod, resync=0.02)
    async def handle(pod, ctx):
        passes.append(pod)
        ctx.condition("example.com/gate", True, reason="Open")
        raise Stalled("NoRoute", "Add one.")

    spec = PodSpec(containers=[Container(name="a", image="a:1")])
    await client.create(Pod(metadata=ObjectMeta(name="one"), spec=spec))
    async with run(operator):
        await until(lambda: len(passes) > 3)
    assert conditions_of(await client.get(Pod, "one")) == {"example.com/gate": "True"}
    assert [each for each in await writes.take() if "pods" in each] == ["patch pods/status one 200"]
    assert [(each.type, each.reason) for each in await events(client)] == [("Warning", "NoRoute")]


class PlainStatus(Model):
    size: int = 0


class Plain(Resource, group=GROUP, version="v1"):
    status: PlainStatus


async def test_a_crd_with_no_status_subresource_is_named_as_the_cause(client, run, operator):
    @operator.reconcile(Plain)
    async def handle(obj, ctx):
        obj.status.size = 1

    crd = crd_for(Plain)
    del crd["spec"]["versions"][0]["subresources"]
    await install_crds(client, [crd])
    await client.create(Plain(metadata=ObjectMeta(name="one")))
    async with run(operator):
        assert "no status subresource" in (await events(client))[0].note
        await install_crds(client, [crd_for(Plain)])
        await once(client, Plain, "one", lambda obj: obj.status.size == 1)


class StrictSpec(WidgetSpec):
    text: Annotated[str, msgspec.Meta(max_length=3)] = ""


class StrictWidget(Resource, group=GROUP, version="v1", kind="Widget"):
    spec: StrictSpec
    status: Status


async def test_an_object_that_does_not_fit_is_reported_and_the_others_are_served(client, run, operator):
    @operator.reconcile(StrictWidget)
    async def handle(obj, ctx):
        match obj.spec.script:
            case "get":
                ctx.get(StrictWidget, "one")
            case "list":
                ctx.list(StrictWidget)

    await client.create(widget(text="too long"))
    async with run(operator):
        assert "$.spec.text" in ready_of(await settled(client, reason="InvalidObject")).message
        await barrier(client)
        for script in ("get", "list"):
            await client.create(widget(script, script=script))
            assert "/one does not fit" in ready_of(await settled(client, script, "Error")).message
        await edit(client, text="fit")


class Inner(Model):
    step: int = 0


class NestedStatus(Status):
    step: int = 0
    other: int = 0
    inner: Inner = Inner()


class Nested(Resource, group=GROUP, version="v1"):
    status: NestedStatus


@pytest.mark.parametrize(
    ("way", "right"),
    [("fields", (0, 1, 0)), ("whole", (0, 0, 0)), ("earlier", (1, 1, 1)), ("never", (1, 1, 1))],
)
async def test_an_assignment_counts_against_the_handlers_own_patch(client, run, operator, way, right):
    gate = Gate()

    @operator.reconcile(Nested)
    async def handle(obj, ctx):
        if gate.reached.is_set():
            return
        gate.reached.set()
        if way == "earlier":
            obj.status.step = 0
        patch = {"status": {"step": 1, "other": 1, "inner": {"step": 1}}}
        await ctx.client.patch(Nested, "one", patch, subresource="status")
        if way == "fields":
            obj.status.step = obj.status.inner.step = 0
        elif way == "whole":
            obj.status = NestedStatus()

    await install_crds(client, [crd_for(Nested)])
    await client.apply(Nested(metadata=ObjectMeta(name="one")))
    async with run(operator):
        status = (await settled(client, kind=Nested)).status
    assert (status.step, status.other, status.inner.step) == right


async def test_a_field_that_the_crd_gains_later_is_written_at_the_next_resync(
    client, namespace, run, operator
):
    class NewStatus(Status):
        colour: str = ""

    class Old(Resource, group=f"{namespace}.example", version="v1", kind="Late"):
        status: Status

    class New(Resource, group=f"{namespace}.example", version="v1", kind="Late"):
        status: NewStatus

    passes = []

    @operator.reconcile(New, resync=0.1)
    async def handle(obj, ctx):
        passes.append(obj)
        obj.status.colour = "red"

    async with temporary_crds(client, [crd_for(Old)]):
        await client.apply(Old(metadata=ObjectMeta(name="one")))
        async with run(operator):
            await until(lambda: len(passes) > 3)
            await install_crds(client, [crd_for(New)])
            await once(client, New, "one", lambda obj: obj.status.colour == "red")


@pytest.mark.parametrize("size", [1_800_000, 2_500_000, 3_500_000], ids=["etcd", "gRPC", "API server"])
async def test_a_status_that_is_too_large_is_a_plain_refusal(client, run, operator, size):
    @operator.reconcile(Widget)
    async def handle(obj, ctx):
        obj.status.served_by = "x" * size if obj.spec.text else "fine"

    await client.create(widget())
    async with run(operator) as replica:
        await settled(client)
        obj = await edit(client, reason="Error", text="large")
        assert not replica.election.term.fence.doubt_until  # which would keep the lock from being released
    assert re.search("too large|larger than", ready_of(obj).message)
    assert obj.status.served_by == "fine"


@pytest.mark.parametrize("news", ["field", "condition", "replaced", "failure", "saved"])
async def test_news_from_outside_reaches_a_status_that_resyncs_had_found_in_order(
    client, run, operator, news
):
    passes = []

    @operator.reconcile(Widget, resync=0.05)
    async def reconcile(obj, ctx):
        passes.append(obj)
        if len(passes) != 6:
            return
        if news == "condition":
            ctx.condition("Ready", False, reason="News")
        elif news == "replaced":
            obj.status.conditions[0].reason = "News"
        elif news == "failure":
            raise Stalled("News")
        else:
            obj.status.served_by = "News"
            if news == "saved":
                await ctx.save_status()

    await client.create(widget())
    async with run(operator):
        await eventually(lambda: len(passes) > 9)
    assert "News" in (passes[6].status.served_by, ready_of(passes[6]).reason)
    assert ready_of(passes[9]).reason == "Reconciled"
