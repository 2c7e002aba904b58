"""`create_once` warns when it makes something for the second time, and only then."""

import pytest

from standfast import Waiting, metadata_only, uncached
from standfast.client.address import Key
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.kinds.events_v1 import Event
from standfast.reconcile.children.created_once import CreatedOnce, label_of
from standfast.reconcile.memory import Memory
from standfast.reconcile.status_edit import StatusEdit
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import barrier, config_map, edit, events, find, gone, once


def keep_logins(operator, kind=Secret, prune=True, **options):
    @operator.reconcile(Widget, owns=[kind], prune=prune)
    async def handle(obj, ctx):
        if obj.spec.script == "fail first":
            raise RuntimeError("broken")
        for name in obj.spec.refs or ():  # the name is also a value, and so is struck from messages
            await ctx.create_once(
                Secret(metadata=ObjectMeta(name=name), string_data={"user": name}), **options
            )
        if obj.spec.script == "wait":
            raise Waiting("Busy")


async def warnings(client):
    return [
        (each.type, each.regarding.name) for each in await client.list(Event, fields="reason=CreatedAgain")
    ]


@pytest.mark.parametrize(
    ("kind", "owned", "script"),
    [(Secret, True, ""), (metadata_only(Secret), True, "wait"), (uncached(Secret), False, "")],
)
async def test_a_delete_while_nobody_leads_is_noticed(client, run, operator, writes, kind, owned, script):
    keep_logins(operator, kind, prune=kind is Secret, owned=owned)
    reason = "Busy" if script else "Reconciled"
    await client.create(widget(refs=["database"], script=script))
    async with run(operator):
        conditions = (await settled(client, reason=reason)).status.conditions
    assert [each.type for each in conditions] == ["Ready", "CreatedOnce"]
    assert await writes.take() == ["create secrets database 201", "patch widgets/status one 200"]
    async with run(operator):
        await barrier(client)
    assert [each for each in await writes.take() if "barrier" not in each] == []

    await client.delete(Secret, "database")
    await client.patch(Widget, "one", {"spec": {"refs": ["database", "another"]}})
    async with run(operator):
        await settled(client, reason=reason)
    assert await warnings(client) == [("Warning", "one")]


async def test_a_first_creation_is_no_alarm(client, run, operator):
    keep_logins(operator)
    await client.create(widget(refs=["a"], script="fail first"))
    async with run(operator):
        await settled(client, reason="Error")
        await edit(client, script="wait", reason="Busy")
        await edit(client, script="", refs=["a", "b"])
        await edit(client, refs=["b"])
        await gone(client, Secret, "a")
    async with run(operator):
        await edit(client, refs=["a", "b", "c"])
        await client.create(Secret(metadata=ObjectMeta(name="theirs")))
        await edit(client, refs=["theirs"])
        await client.delete(Secret, "theirs")
        await once(client, Secret, "theirs", lambda secret: secret.data)
        await client.delete(Widget, "one")
        await client.delete(Secret, "theirs")
        await client.create(widget(refs=["theirs"]))
        await settled(client)
    assert await warnings(client) == []


async def test_it_is_remembered_while_it_exists_though_no_pass_asks(client, run, operator):
    @operator.reconcile(Widget, owns=[Secret])
    async def handle(obj, ctx):
        if not ctx.get(Secret, "one"):
            await ctx.create_once(Secret())

    await client.create(widget())
    async with run(operator):
        await settled(client)
        await edit(client, text="again")
    await client.delete(Secret, "one")
    async with run(operator):
        [event] = await events(client)
    assert f"Secret {event.metadata.namespace}/one was gone" in event.note


async def test_an_object_from_before_the_record_gets_it_with_its_next_change(client, run, operator, writes):
    keep_logins(operator)
    await client.create(widget(refs=["a"]))
    async with run(operator):
        conditions = (await settled(client)).status.conditions
    earlier = {"status": {"conditions": [each for each in conditions if each.type == "Ready"]}}
    await client.patch(Widget, "one", earlier, subresource="status")
    await writes.take()
    async with run(operator):
        await barrier(client)
        assert [each for each in await writes.take() if "barrier" not in each] == []
        conditions = (await edit(client, text="changed")).status.conditions
    assert {each.type: each.message for each in conditions} == {"Ready": "", "CreatedOnce": "secrets/a"}


async def test_for_a_kind_without_a_status_the_leader_remembers(client, run, operator):
    @operator.reconcile(ConfigMap, owns=[Secret])
    async def handle(obj, ctx):
        await ctx.create_once(Secret())

    await client.create(config_map("one"))
    async with run(operator):
        await once(client, Secret, "one", bool)
        await client.delete(Secret, "one")
        await events(client)
        assert await find(client, Secret)
    assert await warnings(client) == [("Warning", "one")]


def test_the_record_is_bounded_and_keeps_what_is_asked_for():
    memory = Memory("uid")
    for number in range(300):
        record = CreatedOnce(memory, {}, 1, StatusEdit())
        record.note("configmaps/kept", is_new=False)
        record.note(f"jobs.batch/{number}", is_new=True)
    assert len(memory.created_once) == 100
    assert {"configmaps/kept", "jobs.batch/299"} <= set(memory.created_once)


def test_a_label_tells_namespaces_apart_and_holds_no_separator():
    assert label_of(kind_of(Secret), Key("other", "a, b"), "shop") == "secrets/other/a%2C%20b"
