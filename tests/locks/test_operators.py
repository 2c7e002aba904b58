"""Operators under leader-for-life, and Leases whose holder's Pod shows that it has crashed."""

import signal
from datetime import UTC, datetime, timedelta

import pytest

from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import Pod
from standfast.leadership.lease.record import HOLDER_POD_ANNOTATION
from standfast.leadership.pods import HolderPod
from standfast.support import clock
from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.harness.in_process import settled
from tests.harness.proxy import FaultProxy, refusal
from tests.harness.widgets import Widget, widget
from tests.locks.steps import LOCK, NO_POLLING_FLAGS, lock_owner, make_pod, set_status

START = datetime(2030, 1, 1, 12, 0, 0, 500000, UTC)


async def start(fleet, client, pod, *flags, **options):
    await make_pod(client, pod)
    return fleet.start(pod, *flags, env={"POD_NAME": pod}, **{"timing": NO_POLLING_FLAGS} | options)


def terminated(name, at, key="state"):
    state = {"terminated": {"exitCode": 137, "finishedAt": clock.format_time(at)}}
    return {"name": name, "image": "none", "imageID": "", "ready": False, "restartCount": 0, key: state}


async def crash(replica):
    """Returns the time of its end, which a status can tell from its start only in a later second."""
    led_at = clock.wall_time()
    await eventually(lambda: clock.wall_time().second != led_at.second)
    replica.kill()
    return clock.wall_time()


async def test_an_operator_hands_over_its_lock_for_life(fleet, client):
    a = await start(fleet, client, "a", "--election=for-life")
    await a.logs("Leading")
    b = await start(fleet, client, "b", "--election=for-life")
    await b.becomes_ready()
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    a.send_signal(signal.SIGTERM)
    await a.logs("Waiting for 1 running pass")
    assert await lock_owner(client) == "a"
    fleet.go()
    assert await a.ends() == 0
    await client.patch(Widget, "one", {"spec": {"text": "new"}})
    await settled(client)
    assert await lock_owner(client) == "b"
    fleet.assert_no_overlap()


async def test_an_operator_whose_pod_does_not_exist_says_so(fleet, client):
    a = fleet.start("a", "--election=for-life", env={"POD_NAME": "absent"})
    assert await a.ends() == 2
    assert "named in POD_NAME, does not exist" in a.output
    assert "Traceback" not in a.output
    assert await lock_owner(client) is None


@pytest.mark.parametrize("proof", ["has finished (Failed)", "has terminated"])
async def test_a_standby_leads_at_once_when_the_holders_pod_shows_its_end(fleet, client, proof):
    a = await start(fleet, client, "a")
    await a.logs("Leading")
    b = await start(fleet, client, "b")
    await b.logs("Standing by")
    ended = await crash(a)
    if "Failed" in proof:
        await set_status(client, "a", phase="Failed")
    else:
        await set_status(client, "a", containerStatuses=[terminated("main", ended)])
    await b.logs("Leading", timeout=10)
    assert b.logged(proof)


async def test_a_restarted_container_leads_at_once_and_is_not_taken_for_dead(fleet, client):
    before = await start(fleet, client, "a")
    await before.logs("Leading")
    await set_status(client, "a", containerStatuses=[terminated("main", await crash(before), "lastState")])
    await fleet.start("a", env={"POD_NAME": "a"}, timing=NO_POLLING_FLAGS).logs("Leading", timeout=15)

    b = await start(fleet, client, "b", timing=SHORT_TIMING)
    await b.logs("Standing by")
    listed = fleet.spawn("locks", ["locks", "-n", (await fleet.lease()).metadata.namespace])
    assert await listed.ends() == 0
    assert " held " in listed.output
    assert not b.logged("Leading")


@pytest.mark.parametrize("case", ["the Pod is missing", "Pods cannot be read"])
async def test_with_no_proof_the_lease_has_to_expire(fleet, client, proxy, case):
    async def refuse_pods(request, forward):
        return refusal(403) if "/pods" in request.path else await forward()

    proxy.on_request = refuse_pods if case == "Pods cannot be read" else None
    a = await start(fleet, client, "a", timing=SHORT_TIMING)
    await a.logs("Leading")
    b = await start(fleet, client, "b", timing=SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    await b.becomes_ready()
    a.kill()
    killed_at = clock.now()
    await (
        client.delete(Pod, "a") if case == "the Pod is missing" else set_status(client, "a", phase="Failed")
    )
    assert (await fleet.notes("b", "task begins"))["at"] - killed_at > 2


async def test_a_holder_with_an_unanswered_write_withdraws_its_pod_as_proof(fleet, client, proxy):
    async def lose_answers(request, forward):
        response = await forward()
        is_lost = request.method == "PATCH" and not fleet.journal("a", "end")
        return FaultProxy.hang_up(request) if is_lost else response

    proxy.on_request = lose_answers
    a = await start(fleet, client, "a", kubeconfig=proxy.kubeconfig)
    await client.create(widget())
    await settled(client)
    assert HOLDER_POD_ANNOTATION in (await fleet.lease()).metadata.annotations
    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 1
    assert await fleet.holder() == "a"
    assert HOLDER_POD_ANNOTATION not in ((await fleet.lease()).metadata.annotations or {})


async def test_a_dead_pod_proves_nothing_about_the_next_holder(fleet, client):
    """client-go keeps the annotations of a Lease that it takes."""
    a = await start(fleet, client, "a")
    await a.logs("Leading")
    a.kill()
    await client.patch(Lease, LOCK, {"spec": {"holderIdentity": "go", "leaseDurationSeconds": 2}})
    await set_status(client, "a", phase="Failed")
    b = await start(fleet, client, "b")
    await b.logs("Leading")
    assert not b.logged("has finished")


@pytest.mark.parametrize(
    ("containers", "named", "ends", "uid", "is_proof"),
    [
        (["main"], "", {"main": 60}, "u", True),
        (["main"], "", {"main": 60}, "another", False),
        (["main"], "", {"main": 0}, "u", False),  # the run before this one, in the same second
        (["main"], "", {"main": 20}, "u", False),  # it has renewed since
        (["main", "proxy"], "", {"proxy": 60}, "u", False),
        (["main", "proxy"], "", {"main": 60, "proxy": 60}, "u", True),
        (["main", "proxy"], "main", {"proxy": 60}, "u", False),
        (["main", "proxy"], "main", {"main": 60}, "u", True),
    ],
)
def test_which_container_statuses_prove_an_end(containers, named, ends, uid, is_proof):
    statuses = [terminated(name, START + timedelta(seconds=after)) for name, after in ends.items()]
    pod = {
        "metadata": {"uid": uid},
        "spec": {"containers": [{"name": name} for name in containers]},
        "status": {"phase": "Running", "containerStatuses": statuses},
    }
    renewed = START + timedelta(seconds=min(30, max(ends.values()) * 2))
    assert bool(HolderPod("a_1", "ns", "a", "u", START, named).proof_of_end(pod, renewed)) == is_proof
