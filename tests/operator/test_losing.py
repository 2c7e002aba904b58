"""Crashes, freezes, partitions and blocked loops."""

import asyncio
import signal

import pytest

from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.harness.in_process import settled
from tests.harness.proxy import forever
from tests.harness.widgets import Widget, widget


def block_lease_requests(proxy):
    proxy.on_request = lambda request, forward: forever() if "/leases" in request.path else forward()


async def test_after_sigkill_the_standby_finishes_half_done_work(fleet, client):
    a, _ = await fleet.pair(timing=SHORT_TIMING)
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    killed_at = clock.now()
    a.kill()
    began = await fleet.notes("b", "task begins")
    assert 2 < began["at"] - killed_at < 3 + 1  # after the old fence would have closed, within the promise
    await settled(client)
    assert (await client.get(ConfigMap, "second-half")).data == {"by": "b"}


async def test_a_leader_thawed_after_a_takeover_sends_no_write(fleet, client, proxy):
    a, _ = await fleet.pair(timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await client.create(widget(script="freeze"))
    await settled(client)
    assert await fleet.holder() == "b"
    proxy.requests.clear()

    a.send_signal(signal.SIGCONT)
    assert (await fleet.notes("a", "tried"))["outcomes"] == ["LeadershipLost", "LeadershipLost"]
    await a.logs("All work has ended")
    await a.becomes_ready()
    assert [request.method for request in proxy.requests if request.method != "GET"] == []
    assert await fleet.holder() == "b"


async def test_a_blocked_loop_costs_no_leadership(fleet, client):
    a, b = await fleet.pair()
    await client.create(widget(script="block"))
    blocked_at = (await fleet.notes("a", "midway"))["at"]
    while clock.now() < blocked_at + 20:
        await fleet.renewals(1)
        assert await a.fetch("/livez") == (200, "ok\n")
    fleet.go()
    await settled(client)
    assert (await client.get(ConfigMap, "second-half")).data == {"by": "a"}
    assert (await fleet.lease()).spec.lease_transitions == 0
    assert not a.logged("Lost")
    assert not b.logged("Leading")
    await client.patch(Widget, "one", {"spec": {"text": "still watching"}})
    await settled(client)


async def test_a_flood_of_requests_costs_no_renewal(fleet, client, proxy):
    proxy.on_request = lambda request, forward: (
        forever() if request.path.endswith("/configmaps") and fleet.journal("a", "midway") else forward()
    )
    # The proxy serves renewals on the loop that also takes the flood's TLS handshakes, so they get some room.
    # A renewal that queued behind the flood would wait 10 s, and still lose the lock.
    timing = ["--lease-duration=8s", "--renew-deadline=6s", "--retry-period=300ms"]
    a = fleet.start("a", timing=timing, kubeconfig=proxy.kubeconfig)
    await client.create(widget(script="flood"))
    await eventually(lambda: sum(request.path.endswith("/configmaps") for request in proxy.requests) > 100)
    await fleet.renewals(8)
    assert not a.logged("Lost")


async def test_a_stuck_loop_ends_the_process_without_a_release(fleet, client):
    a = fleet.start("a", env={"TEST_STUCK_AFTER": "1"})
    await client.create(widget(script="block"))
    assert await a.ends() == 1
    assert "block_until_go" in a.logged("the event loop has been blocked for 1s")[0]["message"]
    assert await fleet.holder() == "a"


async def test_a_leader_cut_off_from_its_lease_stops_before_another_leads_and_can_lead_again(
    fleet, client, proxy
):
    a, b = await fleet.pair(timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    block_lease_requests(proxy)
    await settled(client)
    fleet.assert_no_overlap()
    status, why = await a.fetch("/readyz")
    assert status == 503
    assert "Lease" in why
    assert 'standfast_lock_reachable{name="widgets"} 0.0' in (await a.fetch("/metrics"))[1]

    proxy.on_request = None
    await a.becomes_ready()
    fleet.go()
    b.send_signal(signal.SIGTERM)
    await fleet.notes("a", "task begins", count=2)
    terms = [note["term"] for note in fleet.journal(what="task begins")]
    assert terms == sorted(set(terms))
    await client.patch(Widget, "one", {"spec": {"text": "again"}})
    await settled(client)
    fleet.assert_no_overlap()


@pytest.mark.parametrize("script", ["thread", "block"])
async def test_work_that_outlives_the_lock_ends_the_process_before_another_leads(
    fleet, client, proxy, script
):
    a, _ = await fleet.pair(timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await client.create(widget(script=script))
    await fleet.notes("a", "midway")
    block_lease_requests(proxy)
    assert await a.ends() == 1
    assert await fleet.holder() == "a"
    assert a.logged("work is still running when another replica could lead")


async def test_a_deleted_lease_makes_no_second_leader(fleet, client):
    _, b = await fleet.pair()
    await client.delete(Lease, "widgets")
    await fleet.notes("a", "task begins", count=2)
    assert await fleet.holder() == "a"
    assert not b.logged("Leading")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
async def test_a_new_leader_sees_the_old_leaders_last_write(fleet, client, proxy, ending):
    a = fleet.start("a", timing=SHORT_TIMING)
    await client.create(widget(text="old"))
    await settled(client)
    await fleet.start("b", timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig).logs("Standing by")

    async def hold_back(request, event):
        if request.path.endswith("/configmaps"):
            await asyncio.Future()
        return event

    proxy.on_event = hold_back
    await client.patch(Widget, "one", {"spec": {"text": "new"}})
    await settled(client)
    a.send_signal(ending)
    assert (await fleet.notes("b", "begin"))["child"] == {"text": "new"}
