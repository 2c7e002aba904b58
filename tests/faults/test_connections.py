"""Connections that go silent, and a token that is revoked."""

import asyncio
import contextlib
import subprocess

import pytest

from standfast import Client
from standfast.client import ApiError
from standfast.client import follow as watch
from standfast.client.http import pool
from standfast.client.http import stream as heartbeat
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing.replica import eventually
from tests.client.tools import config_map, names
from tests.faults.relay import Relay
from tests.harness.fleet import SHORT_TIMING, Fleet
from tests.harness.in_process import settled
from tests.harness.proxy import forever, kubeconfig_for
from tests.harness.rights import Account
from tests.harness.widgets import GROUP, Widget, widget


@pytest.fixture
async def relay(plane, tmp_path):
    async with Relay(plane, tmp_path) as relay:
        yield relay


async def changes_are_handled_within_20_s_of_silence(fleet, client, relay):
    """The "busy" objects write on a timer, so their passes are stuck on dead connections meanwhile."""
    await client.create(config_map("heartbeat"))
    scripts = {"edited": "", "deleted": "", "busy-edited": "heartbeat", "busy-deleted": "heartbeat"}
    for name, script in scripts.items():
        await client.create(widget(name, script=script))
    a = fleet.start("a", target="tests.faults.busy_operator", kubeconfig=relay.kubeconfig)
    for name in scripts:
        await settled(client, name)

    async def seconds_to_handle(name):
        async def is_gone():
            return name not in names(await client.list(Widget))

        if name.endswith("edited"):
            await client.patch(Widget, name, {"spec": {"text": "new"}})
            await settled(client, name, timeout=45)
            assert (await client.get(ConfigMap, name)).data == {"text": "new"}
        else:
            await client.delete(Widget, name)
            await eventually(is_gone, f"{name} to go", timeout=45, pause=0.1)
        return round(clock.now() - began, 1)

    assert relay.silence() > 10
    began = clock.now()
    took = dict(zip(scripts, await asyncio.gather(*map(seconds_to_handle, scripts)), strict=True))
    print(took)
    assert max(took.values()) < 20
    assert not a.logged("Lost")


async def watches_writes_and_renewals_outlast_a_revoked_token(fleet, client, plane, namespace, tmp_path):
    account = await Account.create(plane, client, namespace, tmp_path)
    await account.grant(GROUP, ["widgets", "widgets/status"], ["*"])
    await account.grant("", ["configmaps"], ["*"])
    await account.grant("coordination.k8s.io", ["leases"], ["*"])

    async def token_bound_to(secret):
        await client.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}})
        kubectl = [plane.binary("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", tmp_path]
        binding = ["--bound-object-kind=Secret", f"--bound-object-name={secret}"]
        command = [*kubectl, "-n", namespace, "create", "token", "limited", *binding]
        return (await asyncio.to_thread(subprocess.check_output, command, text=True, timeout=30)).strip()

    def kubeconfig(name, user):
        return kubeconfig_for(tmp_path / name, plane.server, user, plane.ca_file)

    async def is_revoked():
        try:
            await stale.list(ConfigMap)
        except ApiError as error:
            return error.status == 401

    async def watches_and_lists():
        lines = (await a.fetch("/metrics"))[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if 'code="200"' in line and '"GET"' in line)

    async def has_renewed_both_watches():
        return await watches_and_lists() >= before + 2

    old, new, token_file = await token_bound_to("old"), await token_bound_to("new"), tmp_path / "token"
    token_file.write_text(old)
    ours = kubeconfig("ours", {"tokenFile": str(token_file)})
    a = fleet.start("a", target="tests.faults.restless_operator", timing=SHORT_TIMING, kubeconfig=ours)
    await client.create(widget())
    await settled(client)

    (tmp_path / "next").write_text(new)
    (tmp_path / "next").replace(token_file)
    await client.delete(Secret, "old")
    async with Client(kubeconfig("stale", {"token": old}), namespace=namespace) as stale:
        await eventually(is_revoked, "the server to forget the old token", pause=0.2)
    before = await watches_and_lists()
    await eventually(has_renewed_both_watches, pause=0.2)

    await fleet.renewals(2)
    await client.patch(Widget, "one", {"spec": {"text": "new"}})
    await settled(client, timeout=5)
    assert (await client.get(ConfigMap, "one")).data == {"text": "new"}
    assert not a.logged("Lost")
    assert not a.logged("Retrying")


async def test_silent_connections_and_a_revoked_token(fleet, client, relay, plane, namespace, tmp_path):
    """Side by side, since each mostly waits: for the real timeouts, and for the server's token cache."""
    other, folder = f"{namespace}-token", tmp_path / "other"
    folder.mkdir()
    await client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": other}})
    async with Client(plane.kubeconfig, namespace=other) as other_client:
        with contextlib.closing(Fleet(plane, other_client, other, folder)) as other_fleet:
            async with asyncio.TaskGroup() as both:
                both.create_task(changes_are_handled_within_20_s_of_silence(fleet, client, relay))
                both.create_task(
                    watches_writes_and_renewals_outlast_a_revoked_token(
                        other_fleet, other_client, plane, other, folder
                    )
                )


async def follow_into(seen, client):
    async for change in client.watch(ConfigMap):
        seen.append(change.object.metadata.name)


async def test_a_silent_watch_is_not_resumed_on_a_younger_dead_connection(
    client, namespace, relay, monkeypatch
):
    monkeypatch.setattr(watch, "_SILENCE", 1.5)
    seen = []
    async with Client(relay.kubeconfig, namespace=namespace) as relayed, running(follow_into(seen, relayed)):
        for name in ("listed", "watched"):
            await client.create(config_map(name))
            await eventually(lambda name=name: name in seen)
        transport = relayed._api.transport
        transport._pool._current.retire()  # as after a timeout: the watch stays where it is
        await relayed.list(ConfigMap)
        relay.silence()
        await client.create(config_map("missed"))
        await eventually(lambda: "missed" in seen)
        assert transport.answers["GET", "<error>"] == 0


async def test_a_missed_heartbeat_does_not_cut_short_a_create_that_may_still_land(
    client, namespace, proxy, monkeypatch
):
    monkeypatch.setattr(heartbeat, "_PERIOD", 0.1)
    monkeypatch.setattr(heartbeat, "_LEAST_PATIENCE", 0.1)
    monkeypatch.setattr(pool, "_LAST_CHANCE", 0.0)

    async def answer_after_two_missed_beats(request, forward):
        if request.path == "/livez":
            await forever()
        if request.method == "POST":
            await eventually(lambda: sum(each.path == "/livez" for each in proxy.requests) > 2)
        return await forward()

    proxy.on_request = answer_after_two_missed_beats
    async with Client(proxy.kubeconfig, namespace=namespace) as proxied, running(follow_into([], proxied)):
        await proxied.create(config_map())
    assert names(await client.list(ConfigMap)) == ["one"]
