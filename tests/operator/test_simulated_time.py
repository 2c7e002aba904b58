"""Whole replicas run on a clock, randomness and connections that are handed in."""

import asyncio
import contextlib
import json
import random
import selectors
from datetime import UTC, datetime, timedelta

from standfast import Operator
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.client.errors import Refusal, Unavailable
from standfast.leadership.settings import LockSettings
from standfast.operator.operator import declarations_of
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from tests.harness.proxy import kubeconfig_for


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Where it would wait, its time jumps. It is the replicas' clock, too."""

    def __init__(self):
        self._time, loop = 0.0, self

        class Jumping(selectors.SelectSelector):
            def select(self, timeout=None):
                loop._time += timeout
                return []

        super().__init__(Jumping())

    def time(self):
        return self._time

    now = time

    def wall_time(self):
        return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=self._time)


class SameLoop(contextlib.AbstractContextManager):
    """In place of a thread."""

    def __init__(self, name):
        self.start = asyncio.ensure_future

    def __exit__(self, *exception):
        pass


class OneLease:
    """All that an operator with no kinds asks of a server. It refuses watches, so standbys poll."""

    def __init__(self):
        self.lease, self.version, self.cut_off = None, 0, set()

    def transport_of(self, name):
        server = self

        class Transport:
            def __init__(self, config, user_agent):
                self.config, self.answers = config, {}

            async def send(self, request):
                await asyncio.sleep(0.01)
                if name in server.cut_off or "fieldSelector" in request.query:
                    raise Unavailable("no answer")
                return server.answer(request)

            async def close(self):
                pass

        return Transport

    def answer(self, request):
        if request.method == "GET" and self.lease is None:
            raise Refusal.parse(b'{"kind": "Status", "details": {"name": "a"}}', 404).error(request.action)
        if request.method != "GET":
            lease = json.loads(request.body)
            if lease["metadata"].get("resourceVersion", "0") != str(self.version):
                raise Refusal(code=409).error(request.action)
            self.version += 1
            self.lease = lease | {
                "metadata": lease["metadata"] | {"uid": "1", "resourceVersion": str(self.version)}
            }
        return json.dumps(self.lease).encode()


def timeline_of(seed, config):
    """The leader is cut off after ten minutes, and its successor is stopped ten minutes later."""
    operator, server, loop, timeline = Operator("simulated"), OneLease(), SimulatedLoop(), []

    @operator.task
    async def lead(ctx):
        timeline.append(("begins", loop.now()))
        try:
            await asyncio.Future()
        finally:
            timeline.append(("ends", loop.now()))

    def replica(name):
        rng = random.Random(f"{seed} {name}")
        environment = Environment(config, timeline.append, loop, rng, server.transport_of(name), SameLoop)
        return Replica(
            declarations_of(operator), ReplicaSettings(LockSettings("simulated", identity=name)), environment
        )

    async def story():
        async with replica("a").running() as first:
            await first.wait_leading()
            async with replica("b").running():
                await asyncio.sleep(600)
                server.cut_off.add("a")
                await asyncio.sleep(600)
                server.cut_off.clear()
            await first.wait_leading()

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(story())
    return timeline


def test_twenty_minutes_of_an_election_pass_in_a_moment_and_alike_each_time(tmp_path):
    config = load_config(kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1"))
    timeline = timeline_of(1, config)
    assert [what for what, _ in timeline] == ["begins", "ends"] * 3
    _, lost, succeeded, stopped, again, _ = (when for _, when in timeline)
    assert 608 <= lost <= 610.1 < 613 <= succeeded <= 618
    assert 1200 <= stopped < again <= 1203
    assert timeline_of(1, config) == timeline
