"""SIGTERM: drain, release, then exit."""

import asyncio
import signal
import time

import pytest

from standfast.kinds.core_v1 import ConfigMap
from standfast.support.process import ECHO_SECONDS
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.proxy import FaultProxy, forever
from tests.harness.widgets import Widget, widget


async def test_an_idle_leader_hands_over_with_no_expiry_no_poll_and_no_full_list(
    fleet, client, writes, proxy
):
    await asyncio.gather(*(client.create(widget(f"w{n}")) for n in range(50)))
    # With these timings, a handover that waited for a timer would never happen within the test.
    timing = ["--lease-duration=1h", "--renew-deadline=30m", "--retry-period=10m"]
    a = fleet.start("a", timing=timing)
    await fleet.notes("a", "end", count=50)
    await asyncio.gather(*(settled(client, f"w{n}") for n in range(50)))
    b = fleet.start("b", timing=timing, kubeconfig=proxy.kubeconfig)
    await b.logs("Standing by")
    await eventually(lambda: sum("watch" in request.query for request in proxy.requests) >= 3)
    assert len(await writes.take()) == 100
    proxy.requests.clear()

    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 0
    assert a.logged("Released the Lease")
    await fleet.notes("b", "end", count=50)
    assert await writes.take() == []
    lists = [request.headers["Accept"] for request in proxy.requests if "limit" in request.query]
    assert ["PartialObjectMetadataList" in each for each in lists] == [True, True]  # one check of each cache

    await client.patch(Widget, "w7", {"spec": {"text": "edited"}})
    assert (await settled(client, "w7")).status.length == 6
    assert fleet.journal("b", "begin")[0]["term"] > fleet.journal("a", "begin")[0]["term"]
    fleet.assert_no_overlap()


async def test_a_running_pass_finishes_before_the_release(fleet, client):
    a, b = await fleet.pair(timing=["--retry-period=100ms"])
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")

    a.send_signal(signal.SIGTERM)
    await a.logs("Waiting for 1 running pass")
    await client.create(widget("late"))
    assert await a.fetch("/readyz") == (503, "Stopping.\n")
    assert await a.fetch("/livez") == (200, "ok\n")
    await fleet.renewals(2)
    assert await fleet.holder() == "a"

    fleet.go()
    assert await a.ends() == 0
    await settled(client, "late")
    assert [note["name"] for note in fleet.journal("a", "begin")] == ["one"]
    assert a.logged("Created ConfigMap")[-1]["message"].endswith("second-half.")
    assert [note["what"] for note in fleet.journal("a")][-1] == "tear-down"
    fleet.assert_no_overlap()
    assert b.poll() is None


async def test_a_pass_that_outlasts_the_grace_is_cancelled_and_the_lease_released(fleet, client):
    a, _ = await fleet.pair("--grace=200ms")
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 0
    await settled(client, timeout=10)
    assert (await client.get(ConfigMap, "second-half")).data == {"by": "b"}
    fleet.assert_no_overlap()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("thread", "1 thread(s) will not end"),
        ("stubborn", "work will not end (Widget"),
        ("block", "block_until_go"),
    ],
)
async def test_work_that_will_not_end_means_exit_1_and_no_release(fleet, client, script, cause):
    a = fleet.start("a", "--grace=200ms")
    await client.create(widget(script=script))
    await fleet.notes("a", "midway")
    a.send_signal(signal.SIGTERM)

    async def is_unready():
        return (await a.fetch("/readyz"))[0] == 503

    await eventually(is_unready)
    assert await a.ends() == 1
    assert a.logged(cause)
    assert await fleet.holder() == "a"


async def test_a_write_with_an_unknown_outcome_means_no_release(fleet, client, proxy):
    async def lose_answers(request, forward):
        response = await forward()
        return (
            FaultProxy.hang_up(request)
            if request.method == "PATCH" and not fleet.journal("a", "end")
            else response
        )

    proxy.on_request = lose_answers
    a = fleet.start("a", kubeconfig=proxy.kubeconfig)
    await client.create(widget())
    await settled(client)
    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 1
    assert a.logged("may still land")
    assert await fleet.holder() == "a"


async def test_it_exits_only_once_the_release_is_answered(fleet, proxy):
    a = fleet.start("a", kubeconfig=proxy.kubeconfig, timing=["--renew-deadline=2s", "--retry-period=1s"])
    await a.logs("Leading")
    proxy.on_request = lambda request, forward: forever() if request.method == "PUT" else forward()
    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 1
    assert a.logged("was not released, and will expire")


async def test_a_second_signal_exits_at_once(fleet, client):
    a = fleet.start("a", "--grace=1h")
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    a.send_signal(signal.SIGINT)
    await a.logs("Stopping on SIGINT")
    time.sleep(ECHO_SECONDS)
    a.send_signal(signal.SIGINT)
    assert await a.ends() == 1
    assert await fleet.holder() == "a"


async def test_a_standby_is_ready_runs_only_the_lifespan_and_leaves_the_lease_alone(fleet, client):
    await client.create(widget())
    a, b = await fleet.pair()
    assert await b.fetch("/readyz") == (200, "ok\n")
    for replica, leads in ((a, 1), (b, 0)):
        assert (
            f'leader_election_master_status{{name="widgets"}} {leads}.0'
            in (await replica.fetch("/metrics"))[1]
        )
    b.send_signal(signal.SIGTERM)
    assert await b.ends() == 0
    assert [note["what"] for note in fleet.journal("b")] == ["set-up", "tear-down"]
    assert await fleet.holder() == "a"
