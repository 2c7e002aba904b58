"""What a downgrade or a restore does to stored progress."""

import signal

import pytest

from standfast import Resource
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.harness import in_process
from tests.harness.release import release  # noqa: F401
from tests.harness.widgets import GROUP
from tests.long_work.kinds import Store, StoreStatus, edit, once, settled, store
from tests.reconcile.steps import config_map, gone, until


@pytest.fixture
def calls(operator):
    calls = []

    @operator.reconcile(Store, owns=[ConfigMap], prune=True)
    async def handle(obj, ctx):
        async def make():
            calls.append("step")
            await ctx.apply(config_map())

        await ctx.step("make", make)

    @operator.every(Store, 3600)
    async def tick(obj, ctx):
        calls.append("timer")

    return calls


async def with_progress(client):
    await client.create(store())
    await settled(client)
    long_ago = {"status": {"timers": {"tick": {"lastRun": "2020-01-01T00:00:00Z"}}}}
    await client.patch(Store, "one", long_ago, subresource="status")
    return await once(client, lambda obj: obj.status.timers["tick"].last_run.year > 2020)


async def test_the_release_keeps_the_records_but_prunes_their_children(
    client,
    run,
    operator,
    calls,
    fleet,
    release,  # noqa: F811
):
    async with run(operator):
        before = (await with_progress(client)).status
    old = fleet.start("a", "--election=none", target="tests.long_work.before_steps", program=release.program)
    await old.logs("Leading")
    for version in ("assigned", "replaced"):
        status = (await edit(client, version=version)).status
        assert (status.version, status.steps, status.timers) == (version, before.steps, before.timers)
    await gone(client, ConfigMap)
    old.send_signal(signal.SIGTERM)
    assert await old.ends() == 0
    async with run(operator):
        await edit(client, version="back")
    assert calls == ["step", "timer"]


async def test_a_restore_without_status_runs_steps_again_and_begins_a_period(client, run, operator, calls):
    async with run(operator):
        backup = await with_progress(client)
        await client.delete(Store, "one")
        await client.delete(ConfigMap, "one")
        backup.metadata = ObjectMeta(name="one")
        await client.create(backup)
        await settled(client)
        assert (await edit(client, version="2")).status.timers == {}
    assert calls == ["step", "timer", "step"]


class Downgraded(Resource, group=GROUP, version="v1"):
    status: StoreStatus


async def test_an_older_crd_hides_the_records_and_drops_them_at_the_next_write(client, run, operator):
    @operator.reconcile(Downgraded)
    async def handle(obj, ctx):
        await ctx.step("once", lambda: None)

    async def install(crd, *, shows):
        async def has_taken_effect():
            return bool((await client.get(Downgraded, "untouched")).status.steps) == shows

        await install_crds(client, [crd])
        await until(has_taken_effect)

    (today,), (older,) = crds_for([Downgraded]), crds_for([Downgraded])
    del older["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"][
        "steps"
    ]
    await install_crds(client, [today])
    async with run(operator):
        for name in ("untouched", "written"):
            await client.create(Downgraded(metadata=ObjectMeta(name=name)))
            await in_process.settled(client, name, kind=Downgraded)
    await install(older, shows=False)
    await client.patch(Downgraded, "written", {"metadata": {"labels": {"a": "b"}}})
    await install(today, shows=True)
    assert (await client.get(Downgraded, "written")).status.steps == {}
