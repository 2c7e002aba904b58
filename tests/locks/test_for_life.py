"""Each state of a leader-for-life lock."""

import asyncio
import logging
import signal
import sys

import pytest

import standfast
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Node, Pod, Service, ServiceSpec
from standfast.kinds.events_v1 import Event
from standfast.testing.replica import eventually
from tests.harness.proxy import forever, refusal
from tests.locks.steps import (
    LOCK,
    NO_POLLING_FLAGS,
    config_maps,
    is_untouched,
    lock_owner,
    make_lock,
    make_pod,
    set_status,
    standing,
)

QUICK = {"lease_duration": 3, "renew_deadline": 1, "retry_period": 0.2}


@pytest.fixture
def stand(plane, client, namespace, monkeypatch):
    def stand(pod="me", **options):
        return standing(
            pod, monkeypatch, **{"namespace": namespace, "kubeconfig": plane.kubeconfig} | options
        )

    return stand


@pytest.fixture
def says(caplog):
    caplog.set_level(logging.INFO, "standfast")
    return lambda text: eventually(lambda: text in caplog.text, f"the log to say {text!r}", timeout=10)


def run_exec(fleet, namespace, pod, *flags, **options):
    lock = ["--name", LOCK, "--election=for-life", "--lock-namespace", namespace, *NO_POLLING_FLAGS]
    return fleet.spawn(pod, ["exec", *lock, *flags, "--", "sleep", "100"], env={"POD_NAME": pod}, **options)


async def test_with_no_lock_it_makes_operator_libs_and_releases_it_at_a_stop(stand, client):
    async with stand() as me:
        await me.leads()
        lock, pod = await client.get(ConfigMap, LOCK), await client.get(Pod, "me")
        [owner] = lock.metadata.owner_references
        assert (owner.api_version, owner.kind, owner.name, owner.uid) == ("v1", "Pod", "me", pod.metadata.uid)
        assert not lock.data
    assert await lock_owner(client) is None


async def test_a_restarted_container_goes_on_leading_in_a_new_term(stand, client, fleet, namespace):
    before = run_exec(fleet, namespace, "me")
    first_term = (await before.logs("Leading"))["term"]
    lock = await client.get(ConfigMap, LOCK)
    before.kill()
    async with stand() as me:
        assert await me.leads() > first_term
        assert (await client.get(ConfigMap, LOCK)).metadata.uid == lock.metadata.uid


async def absent(client, owner):
    await client.delete(owner)


async def replaced(client, owner):
    await client.delete(owner)
    await make_pod(client, owner.metadata.name)


async def succeeded(client, owner):
    await set_status(client, owner.metadata.name, phase="Succeeded")


async def failed(client, owner):
    await set_status(client, owner.metadata.name, phase="Failed", reason="Terminated")


@pytest.mark.parametrize(
    ("end", "why"),
    [
        (absent, "no longer exists"),
        (replaced, "was replaced by another of the same name"),
        (succeeded, "has finished (Succeeded)"),
        (failed, "has finished (Failed)"),
    ],
)
async def test_a_dead_owners_lock_is_recovered_with_a_reason(stand, client, says, collects, end, why):
    owner = await make_pod(client, "old")
    await make_lock(client, owner)
    await end(client, owner)
    async with stand() as me:
        await me.leads()
        assert await lock_owner(client) == "me"
    if not (collects and end in (absent, replaced)):  # where the collector may have come first
        await says(why)
        [event] = await client.list(Event)
        assert (event.reason, event.regarding.name) == ("StaleLockRecovered", LOCK)
        assert why in event.note


async def test_a_namesakes_lock_is_not_adopted(stand, client):
    """operator-lib adopts it by name, and the collector then deletes it from under the leader."""
    earlier = await client.get(Pod, "me")
    stale = await make_lock(client, earlier)
    await replaced(client, earlier)
    async with stand() as me:
        await me.leads()
        lock = await client.get(ConfigMap, LOCK)
        assert lock.metadata.uid != stale.metadata.uid
        assert lock.metadata.owner_references[0].uid == (await client.get(Pod, "me")).metadata.uid


async def test_a_lock_with_no_owner_and_no_data_is_recovered(stand, client, says):
    await make_lock(client)
    async with stand() as me:
        await me.leads()
        await says("it has no owner and no data")
    [event] = await client.list(Event)
    assert (event.reason, "no owner and no data" in event.note) == ("StaleLockRecovered", True)


@pytest.mark.parametrize("state", ["running", "terminating", "on a NotReady node"])
@pytest.mark.parametrize("end", ["deleted", "fails"])
async def test_a_live_owner_is_awaited_until_its_end(stand, client, namespace, says, state, end):
    ready = {"type": "Ready", "status": str(state != "on a NotReady node")}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": namespace}}
    await client.create(node | {"status": {"conditions": [ready]}})
    owner = await make_pod(client, "old", node=namespace)
    lock = await make_lock(client, owner)
    if state == "terminating":
        await client.delete(owner, grace_period=300)
    async with stand() as me:
        await says("its owner, the Pod old, is " + ("terminating" if state == "terminating" else "alive"))
        assert not me.term
        assert await is_untouched(client, lock)
        await (client.delete(owner, grace_period=0) if end == "deleted" else failed(client, owner))
        await me.leads()
    await client.delete(Node, namespace)


async def test_one_live_owner_among_dead_ones_keeps_the_lock(stand, client, says):
    dead, alive = await make_pod(client, "dead"), await make_pod(client, "alive")
    await failed(client, dead)
    lock = await make_lock(client, dead, alive)
    async with stand():
        await says("the Pod alive, is alive")
    assert await is_untouched(client, lock)


@pytest.mark.parametrize("why", ["it holds data", "it is owned by the Service web", "client-go's"])
async def test_what_is_no_lock_is_never_touched(client, fleet, namespace, why):
    if why == "it holds data":
        lock = await make_lock(client, data={"precious": "yes"})
    elif why == "client-go's":
        lock = await make_lock(client, annotations={"control-plane.alpha.kubernetes.io/leader": "{}"})
    else:
        spec = ServiceSpec(type="ExternalName", external_name="example.com")
        lock = await make_lock(
            client, await client.create(Service(metadata=ObjectMeta(name="web"), spec=spec))
        )
    me = run_exec(fleet, namespace, "me", "--listen=127.0.0.1:0")
    await me.logs(why)
    status, text = await me.fetch("/readyz")
    assert status == 503
    assert why in text
    me.send_signal(signal.SIGTERM)
    assert await me.ends() == 0
    assert await is_untouched(client, lock)


@pytest.mark.parametrize("fault", ["forbidden", "silent", "a proxy's 404"])
async def test_an_owner_that_cannot_be_read_is_not_taken_for_absent(stand, client, proxy, says, fault):
    owner = await make_pod(client, "old")
    lock = await make_lock(client, owner)

    async def on_request(request, forward):
        if not request.path.endswith("/pods/old"):
            return await forward()
        return await forever() if fault == "silent" else refusal(403 if fault == "forbidden" else 404)

    proxy.on_request = on_request
    async with stand(kubeconfig=proxy.kubeconfig, **QUICK) as me:
        await says("its owner, the Pod old, cannot be read")
        assert await is_untouched(client, lock)
        proxy.on_request = None
        await failed(client, owner)
        await me.leads()


async def test_a_candidate_that_cannot_read_the_owner_is_not_ready(client, fleet, namespace, proxy):
    async def refuse_the_owner(request, forward):
        return refusal(403) if request.path.endswith("/pods/old") else await forward()

    await make_lock(client, await make_pod(client, "old"))
    proxy.on_request = refuse_the_owner
    me = run_exec(fleet, namespace, "me", "--listen=127.0.0.1:0", kubeconfig=proxy.kubeconfig)
    await me.logs("cannot be read")
    status, text = await me.fetch("/readyz")
    assert (status, "cannot be read" in text) == (503, True)


async def test_a_stale_lock_that_a_finalizer_keeps_is_reported(stand, client, says):
    await make_lock(client, finalizers=["example.com/keep"])
    async with stand() as me:
        await says("waits for the finalizers example.com/keep")
        await client.patch(ConfigMap, LOCK, {"metadata": {"finalizers": None}})
        await me.leads()


async def test_twenty_candidates_on_one_stale_lock_give_one_leader(client, fleet, namespace):
    owner = await make_pod(client, "old")
    await make_lock(client, owner)
    names = [(await make_pod(client, f"c{n}")).metadata.name for n in range(20)]
    politely = ["nice", sys.executable, "-m", "standfast"]  # or their start starves the tests beside this one
    candidates = {name: run_exec(fleet, namespace, name, program=politely) for name in names}
    for candidate in candidates.values():
        await candidate.logs("the Pod old, is alive", timeout=90)

    await client.delete(owner)  # which wakes them all at once
    winner = await eventually(
        lambda: next((name for name in names if candidates[name].logged("Leading")), None)
    )
    won = await client.get(ConfigMap, LOCK)
    for name in set(names) - {winner}:
        await candidates[name].logs(f"the Pod {winner}, is alive")
    assert [name for name in names if candidates[name].logged("Leading")] == [winner]
    assert await is_untouched(client, won)
    assert not candidates[winner].logged("Lost")


async def test_a_slow_candidate_cannot_delete_the_winners_lock(stand, client, proxy, says):
    await make_pod(client, "slow")
    await make_lock(client)
    held_up, may_go = asyncio.Event(), asyncio.Event()

    async def on_request(request, forward):
        if request.method == "DELETE":
            held_up.set()
            await may_go.wait()
        return await forward()

    proxy.on_request = on_request
    async with stand("slow", kubeconfig=proxy.kubeconfig) as slow:
        await held_up.wait()
        async with stand() as me:
            await me.leads()
            won = await client.get(ConfigMap, LOCK)
            may_go.set()
            await says("the Pod me, is alive")
            assert await is_untouched(client, won)
            assert not slow.term


async def test_two_processes_in_one_pod_do_not_take_the_lock_back_and_forth(stand, fleet, namespace):
    first = run_exec(fleet, namespace, "me")
    await first.logs("Leading")
    async with stand() as second:
        await second.leads()
        await first.logs("another process in this Pod holds", timeout=10)
        assert not second.loss
    await eventually(lambda: len(first.logged("Leading")) == 2, "a second term", timeout=10)


async def test_a_lock_that_lost_its_holders_name_is_taken_again(client, fleet, namespace):
    me = run_exec(fleet, namespace, "me")
    await me.logs("Leading")
    await client.patch(ConfigMap, LOCK, {"metadata": {"annotations": None}})
    await eventually(lambda: len(me.logged("Leading")) == 2, "a second term", timeout=10)


async def test_the_holder_stops_when_its_lock_is_deleted(stand, client):
    async with stand() as me:
        await me.leads()
        await client.delete(ConfigMap, LOCK)
        assert "it was deleted" in await eventually(lambda: me.loss, timeout=10)


async def test_the_holder_stops_when_its_lock_goes_to_another_and_leaves_that_alone(stand, client):
    other = await make_pod(client, "other")
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": other.metadata.uid}
    async with stand() as me:
        await me.leads()
        await client.patch(ConfigMap, LOCK, {"metadata": {"ownerReferences": [reference]}})
        assert "it was taken over" in await eventually(lambda: me.loss, timeout=10)
    assert await lock_owner(client) == "other"


async def test_the_holder_leads_only_while_it_can_confirm_its_lock(stand, proxy):
    async with stand(kubeconfig=proxy.kubeconfig, **QUICK) as me:
        await me.leads()
        await eventually(lambda: sum(request.path.endswith(LOCK) for request in proxy.requests) > 9)
        assert not me.loss
        proxy.on_request = lambda request, forward: forever()
        assert "it was not confirmed within 1s" in await eventually(lambda: me.loss, timeout=10)


@pytest.mark.parametrize("lock", ["gone", "unconfirmed"])
async def test_a_holder_without_its_lock_cannot_write(client, proxy, namespace, monkeypatch, lock):
    monkeypatch.setenv("POD_NAME", "me")
    where = {"namespace": namespace, "kubeconfig": proxy.kubeconfig}
    with pytest.raises(standfast.LeadershipLost):
        async with standfast.lead(LOCK, election="for-life", **where, **QUICK):
            try:
                if lock == "gone":
                    await client.delete(ConfigMap, LOCK)
                else:
                    proxy.on_request = lambda request, forward: forever()
                await asyncio.Future()
            finally:
                proxy.on_request = None
                await client.create(ConfigMap(metadata=ObjectMeta(name="late")))
    assert "late" not in await config_maps(client)


@pytest.mark.parametrize(("pod", "message"), [("", "in POD_NAME"), ("absent", "does not exist")])
async def test_lead_without_its_pod_says_so_and_holds_nothing(
    plane, client, namespace, monkeypatch, pod, message
):
    monkeypatch.setenv("POD_NAME", pod)
    with pytest.raises(standfast.StandfastError, match=message):
        async with standfast.lead(
            LOCK, election="for-life", namespace=namespace, kubeconfig=plane.kubeconfig
        ):
            pytest.fail("it leads")
    assert not await config_maps(client)
