"""Under --share, handlers and commands see what they would see with one leader."""

import json

import pytest

from standfast import Operator
from standfast.support.errors import UsageError
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget
from tests.sharing.steps import NAMES, all_settled, create_all, divided, metric, names_of, start


@pytest.fixture
async def pair(fleet, client, namespace):
    """ "a", which holds the lock, and the names of each one's objects."""
    await create_all(client)
    a = start(fleet, "a")
    await divided(fleet, "a")
    start(fleet, "b")
    found = await divided(fleet, "a", "b")
    await all_settled(client)
    own, others = names_of(found["a"], namespace), names_of(found["b"], namespace)

    async def has_let_go():
        return (await metric(a, "standfast_objects_cached"))["Widget"] == len(own)

    await eventually(has_let_go, pause=0.05)
    await eventually(lambda: {each["name"] for each in fleet.journal("b", "end")} >= set(others))
    return a, own, others


async def test_no_read_gives_a_partial_view(pair, fleet, client):
    a, own, others = pair
    await client.patch(Widget, own[0], {"spec": {"script": "get", "refs": [own[0], "absent"]}})
    assert (await fleet.notes("a", "read"))["found"] == [own[0], None]
    await settled(client, own[0])

    await client.patch(Widget, own[0], {"spec": {"script": "take", "refs": [others[0]]}})
    taker = await settled(client, own[0], "NotOwned")
    assert others[0] in taker.status.conditions[0].message
    assert not a.logged("are cached from now on")

    await client.patch(Widget, own[0], {"spec": {"script": "get", "refs": [others[0]]}})
    assert (await fleet.notes("a", "read", count=2))["found"] == [others[0]]
    assert await metric(a, "standfast_objects_cached") == {"Widget": len(own), "ConfigMap": len(NAMES)}

    await client.patch(Widget, own[0], {"spec": {"script": "list"}})
    assert (await fleet.notes("a", "read", count=3))["found"] == sorted(NAMES)
    await create_all(client, [f"new{number}" for number in range(8)])

    async def follows_all():
        return (await metric(a, "standfast_objects_cached"))["Widget"] == len(NAMES) + 8

    await eventually(follows_all, pause=0.05)
    assert len(a.logged("are cached from now on")) == 2


async def test_a_wake_reaches_just_its_object_on_the_replica_that_serves_it(pair, fleet, namespace):
    """A thousand calls take several reports."""
    _, _, others = pair
    before = len(fleet.journal("b", "begin"))
    names = [others[0], *(f"absent{number}" for number in range(1000)), others[1]]
    (fleet.folder / "list").write_text(json.dumps([[namespace, name] for name in names]))
    (fleet.folder / "list").rename(fleet.folder / "wake")
    await fleet.notes("b", "begin", count=before + 2)
    assert [each["name"] for each in fleet.journal("b", "begin")[before:]] == others[:2]


async def test_why_and_locks_know_who_serves_what(pair, fleet, namespace):
    _, own, others = pair

    async def output(*arguments):
        command = fleet.spawn("command", arguments)
        assert await command.ends() == 0, command.output
        return command.output

    where = ["-n", namespace, *fleet.lock_flags]
    assert "widgets (a_" in await output("why", f"widget/{own[0]}", *where)
    told = await output("why", f"widget/{others[0]}", *where, "--lock-name=widgets")
    assert (told.count("by the operator"), "widgets (b_" in told) == (1, True)
    assert (await output("why", "widget", *where)).count("the 32 buckets of") == 2
    (row,) = (await output("locks", "-n", namespace)).splitlines()[1:]
    assert "shared by a_" in row
    assert row.count("(32 buckets)") == 2


@pytest.mark.parametrize(
    ("options", "advice"),
    [({"election": "none"}, "needs the Lease election"), ({"retry_period": 3}, "at least 4 times the retry")],
)
async def test_what_cannot_share_is_refused_at_the_start(plane, options, advice):
    with pytest.raises(UsageError, match=advice):
        async with Operator("widgets").running(kubeconfig=plane.kubeconfig, share=True, **options):
            pass
