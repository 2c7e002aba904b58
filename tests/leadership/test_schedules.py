"""The election under generated schedules: pauses, lost and late messages, skewed clocks."""

import pytest

from tests.leadership.simulation import World


@pytest.mark.parametrize(
    "first_seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 600, 100))]
)
def test_there_are_never_two_open_fences_and_someone_leads_in_the_end(first_seed):
    terms = deletions = 0
    for seed in range(first_seed, first_seed + 100):
        world = World(seed)
        try:
            while world.now < 200:
                world.run_until(world.now + world.random.uniform(0, 15))
                world.disturb()
            world.is_stormy = False
            world.run_until(world.now + 90)
            [leader] = world.open_fences()
            world.run_until(world.now + 20)
            assert world.open_fences() == [leader], "leadership moved with no cause"
        except (AssertionError, ValueError) as error:
            error.add_note(f"seed {seed}")
            raise
        terms += len(world.grants)
        deletions += world.was_deleted
    assert terms > 400
    assert deletions > 50
