"""`standfast.lead`."""

import asyncio
import signal
import sys
import threading

import pytest

import standfast
from standfast.kinds import ObjectMeta
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.support.errors import UsageError
from standfast.support.waiting import running
from standfast.testing.replica import eventually

PROGRAM = """
import asyncio, sys, time, standfast

async def main():
    async with standfast.lead("widgets", namespace=sys.argv[1], identity="a", grace=0.5) as term:
        print("term", term, flush=True)
        await (asyncio.to_thread(time.sleep, 100) if sys.argv[2] == "thread" else asyncio.sleep(100))

asyncio.run(main())
"""


@pytest.fixture
def lead(plane, client, namespace):
    def lead(identity="a", **options):
        options = {"namespace": namespace, "kubeconfig": plane.kubeconfig, **options}
        return standfast.lead("widgets", identity=identity, **options)

    return lead


async def test_candidates_take_turns_with_growing_terms(lead, fleet):
    inside, terms = [], []

    async def take_a_turn(name):
        async with lead(name) as term:
            inside.append(name)
            terms.append(term)
            assert await fleet.holder() == name
            assert inside == [name]
            inside.remove(name)

    async with asyncio.timeout(12):  # no turn may wait for an expiry
        await asyncio.gather(*(take_a_turn(f"c{n}") for n in range(6)))
    assert terms == sorted(set(terms))
    assert await fleet.holder() == ""


async def test_the_blocks_own_error_passes_through_and_the_lease_is_released(lead, fleet):
    with pytest.raises(TimeoutError, match="mine"):
        async with lead():
            raise TimeoutError("mine")
    assert await fleet.holder() == ""


async def test_a_loss_cancels_the_block_and_fences_its_clients(lead, client, fleet):
    with pytest.raises(standfast.LeadershipLost, match="usurper holds it"):
        async with lead():
            await client.patch(Lease, "widgets", {"spec": {"holderIdentity": "usurper"}})
            try:
                await asyncio.sleep(20)
            finally:
                with pytest.raises(standfast.LeadershipLost):
                    await client.create(ConfigMap(metadata=ObjectMeta(name="late")))
    assert await fleet.holder() == "usurper"
    await client.create(ConfigMap(metadata=ObjectMeta(name="late")))  # outside the block there is no fence


async def test_the_release_waits_for_an_abandoned_thread(lead, fleet):
    started, may_end = threading.Event(), threading.Event()

    async def work():
        async with lead(retry_period=0.05):
            await asyncio.to_thread(lambda: (started.set(), may_end.wait(20)))

    async with running(work()) as worker:
        await eventually(started.is_set)
        worker.cancel()
        await fleet.renewals(3)
        assert await fleet.holder() == "a"
        may_end.set()
        await asyncio.wait([worker])
    assert await fleet.holder() == ""


async def test_a_cancelled_campaign_leaves_the_holder_alone(lead, fleet):
    async with lead("a"):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.3), lead("b"):
                pytest.fail("two leaders")
        assert await fleet.holder() == "a"


@pytest.mark.parametrize(("work", "status", "holder"), [("sleep", 0, ""), ("thread", 1, "a")])
async def test_sigterm_releases_unless_work_goes_on(fleet, namespace, work, status, holder):
    program = fleet.spawn("a", [namespace, work], program=[sys.executable, "-c", PROGRAM])
    await eventually(lambda: "term" in program.output)
    program.send_signal(signal.SIGTERM)
    assert await program.ends() == status
    assert await fleet.holder() == holder
    assert "Traceback" not in program.output


SEVERAL = """
import asyncio, sys, standfast

async def hold(name, work):
    async with standfast.lead(name, namespace=sys.argv[1]):
        await work()
    print("went on after", name, flush=True)

async def nested():
    async with standfast.lead("inner", namespace=sys.argv[1]):
        print("inside", flush=True)
        try:
            await asyncio.sleep(100)
        finally:
            await asyncio.sleep(0.2)

async def main():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(hold("brief", lambda: asyncio.sleep(0)))
        tasks.create_task(hold("beside", asyncio.Future))
        tasks.create_task(hold("outer", nested))

asyncio.run(main())
"""


async def test_sigterm_releases_every_lock_of_a_program(fleet, client, namespace):
    program = fleet.spawn("a", [namespace], program=[sys.executable, "-c", SEVERAL])
    await eventually(lambda: "inside" in program.output and "after brief" in program.output)
    await eventually(lambda: fleet.lease("beside"))
    program.send_signal(signal.SIGTERM)
    assert await program.ends() == 0
    assert [lease.spec.holder_identity for lease in await client.list(Lease)] == [""] * 4
    assert sorted(program.output.splitlines()) == ["inside", "went on after brief"]


async def test_a_block_inside_another_is_held_to_both_fences(lead, plane, client, namespace):
    with pytest.raises(standfast.LeadershipLost, match="usurper holds it"):
        async with lead(), standfast.lead("inner", namespace=namespace, kubeconfig=plane.kubeconfig):
            await client.patch(Lease, "widgets", {"spec": {"holderIdentity": "usurper"}})
            try:
                await asyncio.sleep(20)
            finally:
                with pytest.raises(standfast.LeadershipLost):
                    await client.create(ConfigMap(metadata=ObjectMeta(name="late")))


async def test_a_name_that_no_lock_can_have_is_refused():
    with pytest.raises(UsageError, match="cannot name a lock"):
        async with standfast.lead("My Lock"):
            pass
