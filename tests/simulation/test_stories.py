"""Orders of events that seeds hit too seldom to guard them."""

from simulation.fleet import Fleet
from simulation.people import crate_at
from simulation.workload import CRATE
from simulation.world import in_world
from standfast.leadership.lock import Timing


def test_a_daemon_follows_its_object_when_a_restore_gives_a_generation_out_again():
    def story(world):
        server, fleet = world.server, Fleet(world.network, world.timeline, world.random, Timing())
        spec = {"edit": 1, "parts": 0, "layout": 0, "ticks": False, "listens": True}
        crate = {"apiVersion": CRATE.api_version, "kind": CRATE.name, "metadata": {"name": "a"}}

        def edit(number):
            stored = server.patch(crate_at("a"), {"spec": {"edit": number}})
            world.scheduler.run(60)
            return stored["metadata"]["generation"], [
                work.edit for work in fleet.work if work.role == "daemon"
            ]

        server.create(crate_at("a"), crate | {"spec": spec})
        fleet.scale(1)
        world.scheduler.run(10)
        backup, lost = server.back_up(), edit(2)
        world.network.restart_server(1)
        server.restore(backup, bump=1000)
        return lost, edit(3)

    assert in_world(1, story) == ((2, [2]), (2, [3]))
