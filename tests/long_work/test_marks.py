"""`prune` spares a child for as long as any step that asked for it is called with that key."""

import pytest

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Secret
from standfast.kinds.events_v1 import Event
from tests.long_work.kinds import Store, edit, once, settled, store


def login():
    return Secret(metadata=ObjectMeta(name="login"), string_data={"user": "admin"})


async def uids(client):
    return [each.metadata.uid for each in await client.list(Secret)]


@pytest.mark.parametrize("before", ["under another key", "outside the step"])
async def test_a_password_that_a_step_finds_is_kept(client, run, operator, before):
    @operator.reconcile(Store, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        async def set_up():
            await ctx.create_once(login())

        if obj.spec.script == "outside the step":
            await set_up()
        elif obj.spec.script != "none":
            await ctx.step("set-up", set_up, key=obj.spec.version)

    await client.create(store(script=before))
    async with run(operator):
        await settled(client)
        [uid] = await uids(client)
        await edit(client, version="2", script="")
        await edit(client, script="skipped")
        assert await uids(client) == [uid]
        await edit(client, script="none")
        assert await uids(client) == []


@pytest.mark.parametrize("call", ["apply", "create_once"])
async def test_a_passing_step_does_not_take_another_steps_child_with_it(client, run, operator, call):
    @operator.reconcile(Store, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        async def give():
            await getattr(ctx, call)(login())

        await ctx.step("set-up", give)
        if obj.spec.script:
            await ctx.step("upgrade", give)

    await client.create(store())
    async with run(operator):
        await settled(client)
        [uid] = await uids(client)
        await edit(client, script="upgrade")
        await edit(client, script="")
        assert await uids(client) == [uid]


async def test_ready_comes_before_a_record_that_a_step_has_saved(client, run, operator):
    @operator.reconcile(Store, owns=[Secret])
    async def handle(obj, ctx):
        await ctx.create_once(login())
        await ctx.save_status()

    await client.create(store())
    async with run(operator):
        assert [each.type for each in (await settled(client)).status.conditions] == ["Ready", "CreatedOnce"]


async def test_a_password_that_only_a_step_asks_for_is_missed_too(client, run, operator):
    @operator.reconcile(Store, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        async def set_up():
            await ctx.create_once(login())

        await ctx.step("set-up", set_up, key=obj.spec.version)
        obj.status.note = " ".join(each.metadata.name for each in ctx.children(Secret))

    await client.create(store())
    async with run(operator):
        await settled(client)
        await client.delete(Secret, "login")
        await once(client, lambda obj: not obj.status.note)
        await edit(client, version="2")
    assert len(await client.list(Event, fields="reason=CreatedAgain")) == 1


async def test_a_steps_child_outlasts_the_handlers_interest_in_it(client, run, operator):
    @operator.reconcile(Store, owns=[Secret], prune=True)
    async def handle(obj, ctx):
        async def give():
            await ctx.apply(login())

        await ctx.step("set-up", give)
        if obj.spec.script:
            await give()

    await client.create(store(script="give it too"))
    async with run(operator):
        await settled(client)
        [uid] = await uids(client)
        await edit(client, script="")
        assert await uids(client) == [uid]
