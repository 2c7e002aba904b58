"""The checks go object by object, so they also judge replicas that each serve a part."""

import pytest

from simulation.checks.lock_history import THE_LOCK, LockHistory
from simulation.checks.turns import Turns
from simulation.fleet import Claim, Fleet, Member
from simulation.world import in_world
from standfast.leadership.fence import Fence
from standfast.leadership.lock import Timing


def verdict_on(script):
    """Each step is a replica, the objects that it serves from now on, and its term for them."""

    def story(world):
        fleet = Fleet(world.network, world.timeline, world.random, Timing())
        lock = LockHistory(world.network, world.timeline)
        turns = Turns(world.network, fleet, lock, world.timeline)
        fleet.members += [Member(world.scheduler, name, world.random) for name in ("one", "two")]
        for number, names, term in script:
            member = fleet.members[number - 1]
            for claim in member.claims():
                claim.fence.close()
            lock.known[member].renewed_at = member.now()
            member.claims = [Claim(Fence(member.now() + 10, now=member.now), term, names)].copy
            turns.inspect()
        return world.timeline.failure and world.timeline.failure.text

    return in_world(1, story)


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ([(1, "ab", 2), (2, "cd", 1)], None),
        ([(1, "ab", 1), (1, "a", 2), (2, "bc", 3)], None),
        ([(1, "ab", 1), (2, "bc", 2)], "one (term 1) and two (term 2) may both write for b."),
        ([(1, "ab", 2), (1, "a", 3), (2, "cb", 1)], "For b, two (term 1) follows one (term 2)."),
    ],
)
def test_parts_may_move_but_not_overlap(script, verdict):
    assert verdict_on(script) == verdict


def excuses_for(script):
    """It is given the world, the lock's history and a standby. The leader hears nothing after it."""

    def story(world):
        fleet = Fleet(world.network, world.timeline, world.random, Timing())
        lock = LockHistory(world.network, world.timeline)
        turns = Turns(world.network, fleet, lock, world.timeline)

        def wait(seconds=60, until=bool):
            world.scheduler.run(seconds, lambda: turns.inspect() or until())

        for count in (1, 2):
            fleet.scale(count)
            wait(10)
        leader, standby = fleet.members
        script(world, lock, standby, wait)
        for loop in leader.loops:
            world.network.cut(loop, 60, for_good=True)
        wait(until=lambda: standby.is_serving)
        assert (leader.is_serving, standby.is_serving, world.timeline.failure) == (True, True, None)
        return list(turns.excused)

    return in_world(1, story)


def test_a_restore_of_what_a_standby_saw_last_lets_it_in_early_as_the_guarantees_say():
    def script(world, lock, standby, wait):
        wait(
            until=lambda: (
                world.server.objects[THE_LOCK]["metadata"]["resourceVersion"] in lock.known[standby].specs
            )
        )
        backup, state = world.server.back_up(), lock.latest
        standby.freeze(16)
        wait(15.9)
        world.server.restore(backup, bump=1000)
        lock.restored(state, is_bumped=True)

    assert excuses_for(script) == ["a restore of just the Lease that a standby had last seen"]
