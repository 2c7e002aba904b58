"""Processes on simulated time, and whole replicas in them."""

import asyncio
import gc
from random import Random

import pytest

from simulation.fleet import Fleet
from simulation.scheduler import Process, Spinning
from simulation.world import in_world
from standfast.leadership.lock import Timing


def ticks_of(rate, disturb):
    """When each of two threads wakes from a second's sleep, by the world's clock, and if it unwinds."""

    def story(world):
        process, seen = Process(world.scheduler, "one", Random(1), rate), {"main": [], "side": []}

        async def tick(name):
            try:
                while True:
                    await asyncio.sleep(1)
                    seen[name].append(round(world.scheduler.now, 1))
            finally:
                seen[name].append("finally")

        async def live():
            with process.side_loop("side") as side:
                await asyncio.gather(side.start(tick("side")), tick("main"))

        process.life = process.main.create_task(live())
        world.scheduler.at(1.2, disturb, process)
        world.scheduler.run(4.5)
        assert process.now() - Process(world.scheduler, "two", Random(1)).now() == pytest.approx(
            4.5 * (rate - 1)
        )
        return [list(each) for each in seen.values()]

    return in_world(1, story)


def test_a_fast_clock_shortens_every_wait():
    assert ticks_of(1.25, bool) == [[0.8, 1.6, 2.4, 3.2, 4.0]] * 2


def test_a_freeze_holds_every_thread_and_a_blocked_loop_only_one():
    assert ticks_of(1, lambda process: process.freeze(2)) == [[1, 3.2, 4.2]] * 2
    assert ticks_of(1, lambda process: process.main.pause(2)) == [[1, 3.2, 4.2], [1, 2, 3, 4]]


def test_nothing_runs_after_a_crash_not_even_finally():
    assert ticks_of(1, Process.end) == [[1]] * 2
    assert gc.isenabled()


def test_a_task_that_spins_is_reported():
    async def spin():
        while True:
            await asyncio.sleep(0)

    def story(world):
        Process(world.scheduler, "one", Random(1)).main.create_task(spin())
        world.scheduler.run(1)

    with pytest.raises(Spinning):
        in_world(1, story)


def test_a_leader_that_is_cut_off_gives_way_in_time_and_follows_its_successor_at_once():
    def story(world):
        fleet, changes = Fleet(world.network, world.timeline, world.random, Timing()), [("", 0.0)]

        def look():
            if (serving := "".join(each.name[-1] for each in fleet.members if each.is_serving)) != changes[
                -1
            ][0]:
                changes.append((serving, world.scheduler.now))

        fleet.scale(1)
        world.scheduler.run(30, look)
        fleet.scale(2)
        world.scheduler.run(270, look)
        first, second = fleet.members
        for loop in first.loops:
            world.network.cut(loop, 100, for_good=True)
        world.scheduler.run(300, look)
        fleet.wanted = 1
        fleet.stop(second)
        world.scheduler.run(30, look)
        return changes[1:], second.is_alive

    changes, is_second_alive = in_world(1, story)
    assert [who for who, _ in changes] == ["1", "", "2", "", "1"]
    _, lost, succeeded, stopped, again = (when for _, when in changes)
    assert 308 <= lost <= 310.1 < 313 <= succeeded <= 316
    assert 600 <= stopped < again <= 600.5
    assert not is_second_alive
