"""`standfast locks`."""

import asyncio
import json
from datetime import timedelta

import pytest

from standfast.cli.main import main
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease, LeaseSpec
from standfast.kinds.core_v1 import ConfigMap
from standfast.kinds.events_v1 import Event
from standfast.support import clock
from tests.harness.proxy import refusal
from tests.locks.steps import config_maps, is_untouched, make_lock, make_pod, set_status


@pytest.fixture
def locks(proxy, namespace, capsys):
    async def locks(*flags):
        where = [] if "-A" in flags else ["-n", namespace]
        status = await asyncio.to_thread(main, ["locks", f"--kubeconfig={proxy.kubeconfig}", *where, *flags])
        return status, *capsys.readouterr()

    return locks


async def make_lease(client, name, holder, renewed_ago):
    when = clock.wall_time() - timedelta(seconds=renewed_ago)
    spec = LeaseSpec(holder_identity=holder, lease_duration_seconds=60, acquire_time=when, renew_time=when)
    await client.create(Lease(metadata=ObjectMeta(name=name), spec=spec))


@pytest.fixture
def why_stuck(collects):
    return "has finished (Failed)" if collects else "no longer exists"


@pytest.fixture
async def samples(client, collects):
    await make_lease(client, "busy", "x\x1b[2J\nforged", 0)
    await make_lease(client, "silent", "y", 3700)
    await make_lease(client, "free", "", 0)
    await client.create(Lease(metadata=ObjectMeta(name="blank")))
    dead = await make_pod(client, "dead")
    # The collector would clear the lock of a deleted Pod, and leaves that of a finished one.
    await (set_status(client, "dead", phase="Failed") if collects else client.delete(dead))
    return {
        "stuck": await make_lock(client, dead, name="stuck"),
        "taken": await make_lock(client, await make_pod(client, "alive"), name="taken"),
        "settings": await make_lock(client, name="settings", data={"a": "b"}),
    }


async def test_it_gives_each_lock_a_verdict_and_only_reads(locks, samples, why_stuck, proxy, namespace):
    status, out, _ = await locks("-A", "-o", "json")
    found = {each["name"]: each for each in json.loads(out) if each["namespace"] == namespace}
    assert status == 0
    assert {name: each["verdict"] for name, each in found.items()} == {
        "blank": "released",
        "busy": "held",
        "free": "released",
        "silent": "expired",
        "stuck": "stale",
        "taken": "held",
    }
    assert found["stuck"]["reason"] == f"its owner, the Pod dead, {why_stuck}"
    assert (found["taken"]["holder"], found["taken"]["election"]) == ("alive", "for-life")
    assert 3700 <= found["silent"]["ageSeconds"] < 3800

    _, table, _ = await locks()
    assert len(table.splitlines()) == 7
    assert "\x1b" not in table
    assert "silent lease y 1h1m expired last renewed 1h1m ago, for 1m" in " ".join(table.split())
    assert {request.method for request in proxy.requests} == {"GET"}


async def test_a_lease_whose_holder_has_crashed_is_stale(locks, fleet, client):
    await make_pod(client, "a")
    a = fleet.start("a", env={"POD_NAME": "a"})
    await a.logs("Leading")
    a.kill()
    await set_status(client, "a", phase="Failed")
    assert "stale    its Pod a has finished (Failed)" in (await locks())[1]


async def test_repair_clears_only_what_is_proved_stale(locks, samples, why_stuck, client, proxy):
    async def refuse_pods(request, forward):
        return refusal(403) if "/pods" in request.path else await forward()

    for name, why in [("taken", "is alive"), ("settings", "it holds data"), ("silent", "it is a Lease")]:
        status, _, error = await locks("--repair", name)
        assert status == 1
        assert why in error
    proxy.on_request = refuse_pods
    assert "cannot be read" in (await locks("--repair", "stuck"))[2]
    assert all([await is_untouched(client, lock) for lock in samples.values()])

    proxy.on_request = None
    status, out, _ = await locks("--repair", "stuck")
    assert status == 0
    assert why_stuck in out
    assert await config_maps(client) == ["settings", "taken"]
    assert (await locks("--repair", "stuck"))[0] == 2
    [event] = await client.list(Event)
    assert (event.reason, event.note) == ("StaleLockRecovered", out.strip())
    assert event.regarding.uid == samples["stuck"].metadata.uid


async def test_repair_needs_no_right_to_post_events(locks, client, proxy, caplog):
    async def refuse_events(request, forward):
        return refusal(403) if request.path.endswith("/events") else await forward()

    await make_lock(client, name="stuck")
    proxy.on_request = refuse_events
    assert (await locks("--repair", "stuck"))[0] == 0
    assert await config_maps(client) == []
    assert "/stuck is dropped" in caplog.text


async def test_a_name_picks_one_lock_and_only_then_an_unmarked_config_map_is_one(locks, samples, client):
    async def verdicts(*name):
        status, out, _ = await locks(*name, "-ojson")
        assert status == 0
        return {each["name"]: each["verdict"] for each in json.loads(out)}

    await make_lock(client, name="placeholder")
    await make_lock(client, name="orphaned", annotations={"standfast.dev/holder": "a_1"})
    listed = await verdicts()
    assert "placeholder" not in listed
    assert listed["orphaned"] == "stale"
    for name, verdict in [("placeholder", "stale"), ("taken", "held"), ("silent", "expired")]:
        assert await verdicts(name) == {name: verdict}
    for name in ("absent", "settings"):
        status, out, error = await locks(name)
        assert (status, out, f"There is no lock {name}" in error) == (2, "", True)


@pytest.mark.parametrize("change", [{"data": {"precious": "yes"}}, {"binaryData": {"precious": "eWVz"}}])
async def test_repair_spares_a_lock_that_is_filled_after_it_was_examined(locks, client, proxy, change):
    await make_lock(client, name="stuck")

    async def fill_first(request, forward):
        if request.method == "DELETE":
            await client.patch(ConfigMap, "stuck", change)
        return await forward()

    proxy.on_request = fill_first
    for why in ("changed just now", "it holds data"):
        status, _, error = await locks("--repair", "stuck")
        assert status == 1
        assert why in error
    assert await client.get(ConfigMap, "stuck")


async def test_without_one_permission_it_shows_the_rest_and_fails(locks, samples, proxy):
    async def refuse_config_maps(request, forward):
        return refusal(403) if "/configmaps" in request.path else await forward()

    proxy.on_request = refuse_config_maps
    status, out, error = await locks()
    assert status == 1
    assert "silent" in out
    assert "Cannot list configmaps" in error


@pytest.mark.parametrize(
    "flags",
    [
        ["--repair", "A/B"],
        ["-A", "--repair", "x"],
        ["-n", "A B"],
        ["-ojson", "--repair", "x"],
        ["a,b"],
        ["x", "--repair", "y"],
    ],
)
async def test_a_wrong_call_sends_nothing(locks, proxy, flags):
    assert (await locks(*flags))[0] == 2
    assert proxy.requests == []


async def test_an_absent_namespace_is_an_error_for_whoever_can_tell(locks, client, proxy):
    async def refuse_namespaces(request, forward):
        return refusal(403) if request.path.count("/") == 4 else await forward()

    assert (await locks())[0] == 0
    status, out, error = await locks("-n", "absent", "-ojson")
    assert (status, out, "There is no namespace absent" in error) == (2, "", True)
    proxy.on_request = refuse_namespaces
    assert (await locks())[0] == 0
