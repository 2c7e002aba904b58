"""Steps, timers and daemons across replicas that are real processes."""

import signal

import pytest

from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.long_work.kinds import Store, condition, settled, store

TARGET = "tests.long_work.journaling"


async def pair(fleet, client, script):
    await client.create(store(script=script))
    long_ago = {"status": {"timers": {"tick": {"lastRun": "2020-01-01T00:00:00Z"}}}}
    await client.patch(Store, "one", long_ago, subresource="status")
    a = fleet.start(
        "a", "--grace=500ms" if script == "second" else "--grace=20s", timing=SHORT_TIMING, target=TARGET
    )
    await a.logs("Leading")
    b = fleet.start("b", timing=SHORT_TIMING, target=TARGET)
    await b.logs("Standing by")
    return a, b


@pytest.mark.parametrize(
    ("where", "how", "again"),
    [
        ("second", "kill", ["second"]),
        ("between", "kill", []),
        ("tick", "kill", ["tick"]),
        ("second", "cancel", ["second"]),
        ("first", "drain", []),
        ("tick", "drain", []),
    ],
)
async def test_only_what_was_cut_off_runs_again(fleet, client, where, how, again):
    a, _ = await pair(fleet, client, where)
    await fleet.notes("a", "hangs")
    a.send_signal(signal.SIGKILL if how == "kill" else signal.SIGTERM)
    if how == "drain":
        await fleet.notes("a", "task ends")
        fleet.go()
    assert await a.ends() == (-signal.SIGKILL if how == "kill" else 0)
    await fleet.notes("b", "task begins")
    await fleet.notes("b", "end")

    async def is_done():
        obj = await settled(client)
        return obj.status.timers["tick"].last_run.year > 2020 and obj

    assert condition(await eventually(is_done), "StepRunning") is None
    begun = [note["name"] for note in fleet.journal(what="begin") if note["name"] != "between"]
    assert sorted(begun) == sorted(["first", "second", "tick", *again])
    if how != "kill":
        fleet.assert_no_overlap()
