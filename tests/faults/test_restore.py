"""etcd goes back to a snapshot, with no revision bump, and its versions then pass the old ones."""

import asyncio
import concurrent.futures
import contextlib
import json

import pytest

from standfast import Client, Operator
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.leadership.settings import LockSettings
from standfast.operator.operator import declarations_of
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from standfast.testing import ControlPlane
from standfast.testing.fixture.running import becomes_ready
from standfast.testing.replica import eventually
from tests.cache.conftest import Process
from tests.client.tools import config_map, names
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget


@pytest.fixture
def own_plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
async def admin(own_plane):
    async with Client(own_plane.kubeconfig, namespace="default") as client:
        yield client


async def write_elsewhere(client, times):
    for number in range(times):
        unrelated = ObjectMeta(name="unrelated", namespace="kube-public")
        await client.apply(ConfigMap(metadata=unrelated, data={"number": str(number)}))


def version_of(obj):
    return int(obj.metadata.resource_version)


@contextlib.asynccontextmanager
async def replica_of(operator, plane, identity):
    settings = ReplicaSettings(LockSettings(operator.name, identity=identity), ["default"], grace=5)
    replica = Replica(declarations_of(operator), settings, Environment(load_config(plane.kubeconfig)))
    async with replica.running():
        await becomes_ready(replica)
        yield replica


def keeping_data(resync, seen):
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[ConfigMap], resync=resync)
    async def handle(obj, ctx):
        seen.append((obj.spec.text, names(ctx.children(ConfigMap))))
        for name in obj.spec.text.split():
            await ctx.create_once(config_map(name))

    return operator


def texts_in(replica):
    return [
        json.loads(entry.raw)["spec"]["text"]
        for _, entry in replica.cluster.primaries[kind_of(Widget)].items()
    ]


@pytest.mark.server
async def test_leader_and_standbys_follow_a_restore_that_breaks_no_watch(own_plane, admin):
    """One standby audits often. The other hardly does, so only its first pass is left to notice."""
    await install_crds(admin, crds_for([Widget]))
    await admin.create(widget(text="a b c"))
    seen = []
    async with contextlib.AsyncExitStack() as stack:
        leader = await stack.enter_async_context(replica_of(keeping_data(600, []), own_plane, "leader"))
        await settled(admin)
        heir = await stack.enter_async_context(replica_of(keeping_data(600, seen), own_plane, "heir"))
        async with replica_of(keeping_data(0.5, []), own_plane, "auditor") as auditor:
            snapshot = own_plane._snapshot_etcd()
            await admin.patch(Widget, "one", {"spec": {"text": ""}})
            await settled(admin)
            await eventually(lambda: texts_in(heir) == texts_in(auditor) == [""])
            await asyncio.to_thread(own_plane._restore_etcd, snapshot, restart_others=False)
            await write_elsewhere(admin, 300)
            await eventually(lambda: texts_in(auditor) == ["a b c"], "the standby to follow")
        leader.stop.request()
        await eventually(lambda: seen, "the first pass", timeout=40)
    assert seen[0] == ("a b c", ["a", "b", "c"])


@pytest.mark.server
async def test_a_cache_follows_even_where_a_version_names_other_content(own_plane, admin):
    """The cache's process is frozen meanwhile, so it never sees versions go back."""
    async with contextlib.AsyncExitStack() as stack:
        ours = Process(own_plane.kubeconfig, ["default"], stack)
        view = ours.cache.view(kind_of(ConfigMap))
        await admin.create(config_map("edited", text="old"))
        await ours.sync()
        await ours.start(ours.cache.audit(0.5))
        snapshot = own_plane._snapshot_etcd()
        await write_elsewhere(admin, 60)  # room for what the API server writes when it starts
        lost = await ours.client.patch(ConfigMap, "edited", {"data": {"text": "lost"}})
        await eventually(lambda: ours.cache._all()[0].store.position >= version_of(lost))

        async def rewrite_history():
            async with Client(own_plane.kubeconfig, namespace="default", field_manager="ours") as client:
                for number in range(100):
                    filler = await client.create(
                        ConfigMap(metadata=ObjectMeta(name=f"n{number}", namespace="kube-public"))
                    )
                    if version_of(filler) == version_of(lost) - 1:
                        break
                kept = await client.patch(ConfigMap, "edited", {"data": {"text": "kept"}})
                await write_elsewhere(client, 20)
                return kept

        def restore():
            own_plane._restore_etcd(snapshot)
            return asyncio.run(rewrite_history())

        with concurrent.futures.ThreadPoolExecutor() as thread:
            kept = thread.submit(restore).result()
        assert version_of(kept) == version_of(lost)
        await eventually(lambda: [b"kept" in entry.raw for _, entry in view.items()] == [True])
