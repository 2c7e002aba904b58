"""A Lease that one replica cannot reach."""

import signal

from standfast.support import clock
from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.harness.in_process import settled
from tests.harness.proxy import forever, refusal
from tests.harness.widgets import widget


async def signs_of(replica):
    status, why = await replica.fetch("/readyz")
    lines = (await replica.fetch("/metrics"))[1].splitlines()
    gauges = dict(line.split('{name="widgets"} ') for line in lines if '{name="widgets"} ' in line)
    return status, "Lease" in why, gauges["leader_election_master_status"], gauges["standfast_lock_reachable"]


async def test_a_replica_that_never_reads_the_lease_is_told_from_a_standby_and_both_stop_at_once(
    fleet, client, proxy
):
    proxy.on_request = lambda request, forward: forever() if "/leases" in request.path else forward()
    await client.create(widget())
    blind = fleet.start("blind", kubeconfig=proxy.kubeconfig)
    _, standby = await fleet.pair()
    await eventually(lambda: any("/leases" in request.path for request in proxy.requests))
    assert await signs_of(standby) == (200, False, "0.0", "1.0")
    assert await signs_of(blind) == (503, True, "0.0", "0.0")

    for who, replica in (("blind", blind), ("b", standby)):
        began = clock.now()
        replica.send_signal(signal.SIGTERM)
        assert await replica.ends() == 0
        assert clock.now() - began < 2
        assert [note["what"] for note in fleet.journal(who)] == ["set-up", "tear-down"]


async def test_a_leader_cut_off_from_its_lease_stops_retrying_before_another_leads(fleet, client, proxy):
    """Its writes fail, so each pass is retried, and so is each request within a pass."""
    attempts = []

    async def fail_writes(request, forward):
        if "/leases" in request.path:
            return await (forever() if len(attempts) > 5 else forward())
        if request.method == "PATCH" and "/configmaps/" in request.path:
            attempts.append(clock.now())
            return refusal(429)
        return await forward()

    proxy.on_request = fail_writes
    a, _ = await fleet.pair(timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await client.create(widget())
    taken_over = (await fleet.notes("b", "task begins"))["at"]
    await settled(client)
    await fleet.renewals(4)  # time for a stray retry to show
    assert a.logged("All work has ended")
    assert len(fleet.journal("a", "begin")) > 1
    assert max(attempts) < taken_over
    assert max(note["at"] for note in fleet.journal("a")) < taken_over
    fleet.assert_no_overlap()
