import asyncio
import contextlib
import hashlib
import signal
import sqlite3

import pytest

from examples.tenant_database import Tenant, operator
from standfast import StandfastError
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.testing.replica import eventually
from tests.harness.fleet import ROOT, SHORT_TIMING
from tests.testing.kubectl import Kubectl

SAMPLE = ROOT / "examples/tenant_database.yaml"


@pytest.fixture
def databases(tmp_path, monkeypatch):
    folder = tmp_path / "databases"
    folder.mkdir()
    monkeypatch.setenv("DATABASES", str(folder))
    return folder


async def working_password(cluster, databases):
    login = (await cluster.client.get(Secret, "acme")).data
    with contextlib.closing(sqlite3.connect(databases / login["DATABASE"].decode())) as database:
        stored = database.execute("SELECT digest FROM logins").fetchall()
    assert stored == [(hashlib.sha256(login["PASSWORD"]).hexdigest(),)]
    return login["PASSWORD"]


async def test_a_tenant_from_apply_to_delete(cluster, plane, databases):
    kubectl = Kubectl(plane.binary("kubectl"), cluster.kubeconfig)
    async with cluster.run(operator) as running:
        kubectl("apply", "-f", SAMPLE)
        tenant = await running.settled(await cluster.client.get(Tenant, "acme"), reason="ChildNotReady")
        password = await working_password(cluster, databases)
        await cluster.mark_available("acme")
        await asyncio.to_thread(kubectl, "wait", "--for=condition=Ready", "tenant/acme")

    async with cluster.run(operator) as running:
        await running.settled(tenant)
        assert await working_password(cluster, databases) == password
        await cluster.client.delete(tenant)
        await running.gone(tenant)
    assert list(databases.iterdir()) == []


async def test_pods_roll_for_new_settings_or_a_new_login_and_nothing_else(cluster, databases):
    client = cluster.client

    async def generation_after(change, reason):
        await change
        await running.settled(tenant, reason=reason)
        return (await cluster.mark_available("acme")).metadata.generation

    async with cluster.run(operator) as running:
        await cluster.apply(SAMPLE)
        tenant = await client.get(Tenant, "acme")
        await cluster.mark_available("acme")
        label = client.patch(ConfigMap, "acme-settings", {"metadata": {"labels": {"team": "a"}}})
        assert await generation_after(label, "Reconciled") == 1
        theme = client.patch(ConfigMap, "acme-settings", {"data": {"THEME": "light"}})
        assert await generation_after(theme, "ChildNotReady") == 2
        password = await working_password(cluster, databases)
        assert await generation_after(client.delete(Secret, "acme"), "ChildNotReady") == 3
        assert await working_password(cluster, databases) != password
        await client.delete(ConfigMap, "acme-settings")
        await running.settled(tenant, reason="NoSettings")
        assert (await client.get(Deployment, "acme")).metadata.generation == 3


async def test_it_does_not_start_without_a_server(cluster, monkeypatch):
    monkeypatch.delenv("DATABASES", raising=False)
    with pytest.raises(StandfastError, match="Set DATABASES"):
        async with cluster.run(operator):
            pass


@pytest.mark.parametrize("ends_in_time", [True, False], ids=["within the grace", "past the grace"])
async def test_a_delete_during_a_handover_leaves_no_orphan(cluster, fleet, client, databases, ends_in_time):
    async def is_gone():
        return not await client.list(Tenant)

    await cluster.install(operator)
    grace = "--grace=20s" if ends_in_time else "--grace=100ms"
    old = fleet.start("a", grace, timing=SHORT_TIMING, target="tests.examples.slow_server")
    await old.logs("Leading")
    new = fleet.start("b", timing=SHORT_TIMING, target="examples.tenant_database")
    await new.logs("Standing by")
    tenant = await client.create(
        {
            "apiVersion": "example.com/v1",
            "kind": "Tenant",
            "metadata": {"name": "acme"},
            "spec": {"image": "app", "settings": "none"},
        }
    )
    await fleet.notes("a", "creating")

    old.send_signal(signal.SIGTERM)
    await old.logs("Waiting for 1 running pass")
    await client.delete(tenant)
    if ends_in_time:
        fleet.go()
        await fleet.notes("a", "created")
    await eventually(is_gone, "the Tenant to go")
    fleet.go()  # a thread that were still alive would now make the orphan
    await old.ends()

    await new.logs("Finalized")
    assert list(databases.iterdir()) == []
