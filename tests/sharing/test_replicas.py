"""Replicas that share, as real processes: joining, leaving, crashing, and beside those that do not."""

import signal
from datetime import UTC, datetime, timedelta

from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap, Pod
from standfast.leadership.sharing.buckets import TASKS
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.proxy import FaultProxy, refusal
from tests.harness.release import release  # noqa: F401
from tests.harness.widgets import Widget
from tests.sharing.steps import (
    NAMES,
    SHORT,
    all_settled,
    assert_one_at_a_time,
    create_all,
    divided,
    editing,
    metric,
    names_of,
    parts,
    start,
    stop,
)


async def lease_names(client):
    return [each.metadata.name for each in await client.list(Lease)]


async def test_replicas_divide_the_objects_and_hand_them_on_with_no_write(fleet, client, namespace, writes):
    await create_all(client)
    a = start(fleet, "a")
    await all_settled(client)
    await writes.take()

    b, c = start(fleet, "b"), start(fleet, "c")
    found = await divided(fleet, "a", "b", "c")
    assert sorted(len(each.serves - {TASKS}) for each in found.values()) == [21, 21, 22]
    for who, replica in zip("abc", (a, b, c), strict=True):
        own = names_of(found[who], namespace)

        async def has_just_its_own(who=who, replica=replica, own=own):
            return (
                {each["name"] for each in fleet.journal(who, "end")} >= set(own)
                and await metric(replica, "standfast_objects_cached")
                == dict.fromkeys(("Widget", "ConfigMap"), len(own))
                and await metric(replica, "standfast_buckets_served")
                == {"widgets": len(found[who].serves - {TASKS})}
            )

        await eventually(has_just_its_own, f"{who} to serve and cache its part", pause=0.1)
    assert await writes.take() == []
    assert [each["who"] for each in fleet.journal(what="begin") if each["name"] == "task"] == ["a"]

    async with editing(client):
        await stop(a)
        await divided(fleet, "b", "c")
        await stop(b)
        await divided(fleet, "c")
    await fleet.notes("c", "begin", count=len(NAMES))
    await stop(c)
    assert not await fleet.holder()
    assert await lease_names(client) == ["widgets"]
    assert_one_at_a_time(fleet)


async def test_a_bucket_waits_for_its_pass_and_then_shuts_out_what_that_left_behind(fleet, client, namespace):
    a = start(fleet, "a", "--grace=1s")
    await divided(fleet, "a")
    moving = names_of(type("Part", (), {"serves": range(32, 64)}), namespace, map("w{}".format, range(200)))
    await create_all(client, moving[:1], script="leak")
    await settled(client, moving[0])
    await create_all(client, moving[1:2], script="block")
    await eventually(lambda: any(each["name"] == moving[1] for each in fleet.journal("a", "begin")))

    start(fleet, "b")

    async def all_but_one_have_moved():
        found = await parts(fleet)
        return "b" in found and (len(found["a"].gives), len(found["b"].serves)) == (1, 31)

    await eventually(all_but_one_have_moved, pause=0.05)
    await a.logs("A bucket cannot move")
    assert await metric(a, "standfast_buckets_served") == {"widgets": 32}
    assert len((await parts(fleet))["a"].gives) == 1
    fleet.go()
    await divided(fleet, "a", "b")
    (fleet.folder / "write").touch()
    assert (await fleet.notes("a", "late write"))["error"] == "LeadershipLost"
    assert (await fleet.notes("b", "late write"))["error"] is None
    assert a.poll() is None
    assert_one_at_a_time(fleet)


async def test_the_holders_crash_costs_only_its_own_buckets(fleet, client, namespace):
    await create_all(client)
    a = start(fleet, "a", timing=SHORT)
    await divided(fleet, "a")
    b = start(fleet, "b", timing=SHORT)
    found = await divided(fleet, "a", "b")
    await all_settled(client)
    a.kill()
    async with editing(client):
        await divided(fleet, "b")
    own = names_of(found["b"], namespace)
    assert not b.logged("Lost")
    assert all(
        len({note["term"] for note in fleet.journal("b", "begin") if note["name"] == each}) == 1
        for each in own
    )
    await b.logs("Leading")

    async def is_cleared():
        return len(await lease_names(client)) == 2

    await eventually(is_cleared, "the dead replica's Lease to go", pause=0.1)
    assert_one_at_a_time(fleet, but=["a"])


async def test_a_frozen_replica_writes_nothing_late_and_joins_again(fleet, client, namespace):
    start(fleet, "a", timing=SHORT)
    await divided(fleet, "a")
    b = start(fleet, "b", timing=SHORT)
    name = names_of((await divided(fleet, "a", "b"))["b"], namespace, map("w{}".format, range(200)))[0]
    await create_all(client, [name], script="leak")
    await settled(client, name)
    b.send_signal(signal.SIGSTOP)
    await divided(fleet, "a")
    (fleet.folder / "write").touch()
    b.send_signal(signal.SIGCONT)
    assert (await fleet.notes("b", "late write"))["error"] == "LeadershipLost"
    await divided(fleet, "a", "b")


async def test_a_pod_that_shows_a_members_end_frees_its_buckets_at_once(fleet, client):
    timing = ["--lease-duration=600s", "--renew-deadline=400s", "--retry-period=500ms"]
    start(fleet, "a", timing=timing)
    await divided(fleet, "a")
    spec = {"containers": [{"name": "main", "image": "none"}]}
    await client.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b"}, "spec": spec})
    b = start(fleet, "b", timing=timing, env={"POD_NAME": "b"})
    await divided(fleet, "a", "b")
    b.kill()
    ended = {"exitCode": 137, "finishedAt": f"{datetime.now(UTC) + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"}
    status = {"name": "main", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    patch = {"status": {"containerStatuses": [status | {"state": {"terminated": ended}}]}}
    await client.patch(Pod, "b", patch, subresource="status")
    await divided(fleet, "a")


async def test_a_write_with_no_answer_keeps_its_bucket_from_being_released(fleet, client, proxy):
    async def lose_answers(request, forward):
        response = await forward()
        return (
            FaultProxy.hang_up(request)
            if "/configmaps/" in request.path and not fleet.journal("a", "end")[:1]
            else response
        )

    proxy.on_request = lose_answers
    a = start(fleet, "a", "--grace=1s", kubeconfig=proxy.kubeconfig)
    await create_all(client, ["one"])
    await settled(client)
    a.send_signal(signal.SIGTERM)
    assert await a.ends() == 1
    assert a.logged("may still land")
    assert list(await parts(fleet)) == ["a"]


async def test_sharing_is_turned_on_and_off_beside_the_first_release(fleet, client, release):  # noqa: F811
    await create_all(client)
    old = start(fleet, "old", shares=False, program=release.program)
    await old.logs("Leading")
    async with editing(client):
        a, b = start(fleet, "a"), start(fleet, "b")
        await a.logs("does not share")
        await b.logs("does not share")
        assert await metric(a, "standfast_buckets_served") == {}
        await stop(old)
        await divided(fleet, "a", "b")
        back = start(fleet, "back", shares=False, program=release.program)
        await back.logs("Standing by")
        holder, other = (a, b) if await fleet.holder() == "a" else (b, a)
        await stop(holder)
        await divided(fleet, "b" if other is b else "a")
        assert not back.logged("Leading")
        await stop(other)
        await back.logs("Leading")
    assert_one_at_a_time(fleet)


async def test_a_member_that_cannot_see_the_lock_renewed_stops_before_an_outsider_leads(fleet, client, proxy):
    """Its own Lease, which it can still renew, means nothing to a replica that does not share."""
    a = start(fleet, "a", timing=SHORT)
    await divided(fleet, "a")
    start(fleet, "b", timing=SHORT, kubeconfig=proxy.kubeconfig)
    await divided(fleet, "a", "b")
    outsider = start(fleet, "outsider", timing=SHORT, shares=False)
    await outsider.logs("Standing by")
    await create_all(client, NAMES[:12], script="hold")
    await fleet.notes("b", "begin")

    async def hide_the_lock(request, forward):
        return refusal(503) if request.path.endswith("/leases/widgets") else await forward()

    proxy.on_request = hide_the_lock
    a.kill()
    began = await fleet.notes("outsider", "begin")
    ends = fleet.journal("b", "end")
    assert len(ends) == len(fleet.journal("b", "begin"))
    assert ends[-1]["at"] < began["at"]


async def test_with_no_right_to_its_own_lease_it_says_so_and_serves_alone(fleet, client, proxy):
    async def only_the_lock(request, forward):
        return refusal(403, "Forbidden") if ".member-" in request.path else await forward()

    proxy.on_request = only_the_lock
    a = start(fleet, "a", kubeconfig=proxy.kubeconfig)
    await create_all(client, ["one"])
    await settled(client)
    status, text = await a.fetch("/readyz")
    assert (status, "manifests --share" in text) == (503, True)
    await stop(a)
    assert not await fleet.holder()
    assert (await client.get(ConfigMap, "one")).metadata.owner_references[0].kind == Widget.__name__


async def test_one_that_has_never_reached_the_lock_stops_cleanly(fleet, client, proxy):
    async def no_leases(request, forward):
        return refusal(403, "Forbidden") if "/leases" in request.path else await forward()

    proxy.on_request = no_leases
    a = start(fleet, "a", kubeconfig=proxy.kubeconfig)
    await a.logs("Retrying")
    await stop(a)
