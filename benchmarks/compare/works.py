"""The three works. Each gives its figures by the names in `results.MEASURES`."""

import asyncio
import random
import signal

from benchmarks.compare.trial import Trial
from benchmarks.subjects.widgets import Widget
from benchmarks.work import create_all, usage_of, widget
from standfast.kinds.core_v1 import ConfigMap
from standfast.support import clock
from standfast.testing.replica import ReplicaProcess

Figures = dict[str, float]

_EDITED = "widget-0"  # first in every list: the best case for a runtime that works through one in order
_LOCK_POLL = 2.0  # how often cloudcoil's standby looks at the Lease


async def cold_start(trial: Trial, pods: int) -> Figures:
    began, replica = clock.now(), trial.start("read_pods", COUNT=str(pods))
    await trial.until(replica, lambda: "ALL SEEN" in replica.output, "every Pod to be read", pause=0.005)
    took, usage = clock.now() - began, usage_of(replica.pid)
    return {"cold_start_cpu": usage.cpu, "cold_start_wall": took, "cold_start_memory": usage.peak}


async def converge(trial: Trial, widgets: int) -> Figures:
    await create_all(trial.client, map(widget, range(widgets)))
    at_start = await trial.writes()
    async with trial.following(Widget) as changes:
        began, servers_cpu = clock.now(), trial.servers_cpu()
        first = await _converged(trial, widgets)
        servers_cpu = trial.servers_cpu() - servers_cpu
    cpu, at_rest = usage_of(first.pid).cpu, await trial.writes()

    old_holder = await trial.holder()
    first.send_signal(signal.SIGTERM)
    await first.ends(trial.timeout)
    second = trial.start("widgets")

    async def has_taken_over() -> bool:
        return await trial.holder() not in ("", old_holder)

    await trial.until(second, has_taken_over, "the lock to be taken again", pause=0.1)
    await trial.until_quiet(second)
    after_restart = await trial.writes()
    await _edit_is_served(trial, second)  # a replica that does nothing at all writes nothing too
    return {
        "converge_cpu": cpu,
        "converge_wall": changes[-1] - began,
        "converge_server": servers_cpu,
        "writes_at_first": (at_rest - at_start) / widgets,
        "writes_after_restart": (after_restart - at_rest) / widgets,
    }


async def handover(trial: Trial, widgets: int) -> Figures:
    await create_all(trial.client, map(widget, range(widgets)))
    leader = await _converged(trial, widgets)
    holder = await trial.holder()
    standby = trial.start("widgets")
    await trial.until(standby, lambda: trial.runtime.started in standby.output, "the standby to start")
    await trial.until_quiet(standby)
    await asyncio.sleep(random.uniform(0, _LOCK_POLL))  # or the signal always hits the same phase of a poll

    async def has_let_go() -> bool:
        return await trial.holder() != holder

    began = clock.now()
    leader.send_signal(signal.SIGTERM)
    await trial.until(standby, has_let_go, "the leader to let go", pause=0.002)
    leader.send_signal(signal.SIGKILL)  # before the edit exists, so only the standby can serve it
    await _edit_is_served(trial, standby)
    return {"handover": clock.now() - began}


async def _converged(trial: Trial, widgets: int) -> ReplicaProcess:
    async def is_converged() -> bool:
        children = {
            (child.metadata.name, owner.uid): child.data
            for child in await trial.client.list(ConfigMap)
            for owner in child.metadata.owner_references or ()
        }
        return widgets == sum(
            children.get((each.metadata.name, each.metadata.uid)) == {"text": each.spec.text}
            and each.status.length == len(each.spec.text)
            for each in await trial.client.list(Widget)
        )

    replica = trial.start("widgets")
    await trial.until_quiet(replica, is_converged)
    return replica


async def _edit_is_served(trial: Trial, replica: ReplicaProcess) -> None:
    async def is_served() -> bool:
        return (await trial.client.get(ConfigMap, _EDITED)).data == {"text": "edited"}

    await trial.client.patch(Widget, _EDITED, {"spec": {"text": "edited"}})
    await trial.until(replica, is_served, "an edit to be served", pause=0.005)


WORKS = {"cold-start": cold_start, "converge": converge, "handover": handover}
