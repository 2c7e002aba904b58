"""Drills in which a leader ends, or loses its lock."""

import asyncio
import signal
from collections.abc import Callable

from aiohttp import web

from standfast.support import clock
from standfast.testing.drills.inputs import Failed, NotApplicable
from standfast.testing.drills.objects import Lock, is_work
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial
from standfast.testing.proxy import Forward

_DRAIN = 1.5
_TERMINATION_GRACE = 30.0
_LULL = 0.3


async def sigterm(trial: Trial) -> str:
    lock = _lock_of(trial)
    leader, standby, release = await _pair_in_mid_work(trial, after_storing=False)
    assert standby
    trial.terminate(leader)
    await asyncio.sleep(_DRAIN)
    release()
    await trial.until(lambda: leader.process.poll() is not None, "It did not exit", _TERMINATION_GRACE)
    trial.note("has exited", leader.name)
    released = next((each.at for each in leader.proxy.exchanges if lock.is_released_by(each)), None)
    released = released or trial.dropped_at(leader)
    if released is None and lock.is_lease:
        raise Failed(
            f"It exited without releasing its Lease, which takes {trial.setup.lease_seconds:g} s to expire."
        )
    if released is None:  # the garbage collector's job, once the Pod is gone
        released = clock.now()
        await trial.remove_lock()
    if late := [each for each in trial.work_of(leader) if (each.forwarded_at or 0) > released]:
        raise Failed(f"It released the lock before its last write had landed: {late[0]}.")
    await trial.takes_over(standby, trial.setup.inputs.timeout + trial.setup.lease_seconds)
    await trial.converges()
    if trial.shares:
        return "Its last buckets moved after its last write."
    return f"The standby led {((trial.led_since(standby) or 0) - released) * 1000:.0f} ms after the release."


async def freeze(trial: Trial) -> str:
    _lock_of(trial, needs_lease=True)
    leader, standby, release = await _pair_in_mid_work(trial, after_storing=True)
    assert standby
    leader.process.signal_group(signal.SIGSTOP)
    trial.note("freezes the leader")
    release()
    await _succeeds(trial, standby)
    leader.process.signal_group(signal.SIGCONT)
    trial.note("thaws it")
    return await _stays_silent(trial, leader, standby)


async def cut_off(trial: Trial) -> str:
    _lock_of(trial, needs_lease=True)
    leader, standby, release = await _pair_in_mid_work(trial, after_storing=True)
    assert standby
    leader.proxy.cut_off()
    trial.note("cuts the leader off")
    release()
    await _succeeds(trial, standby)
    leader.proxy.reconnect()
    trial.note("reconnects it")
    return await _stays_silent(trial, leader, standby)


async def stale_lock(trial: Trial) -> str:
    lock = trial.lock
    if lock is None or lock.is_lease:
        raise NotApplicable("It takes no leader-for-life lock.")
    # As after a node's shutdown. The Pod still exists, so no garbage collector would help.
    objects, pod = trial.setup.objects, await trial.add_pod("dead")
    await objects.api.patch(
        *pod, {"status": {"phase": "Failed", "reason": "Terminated"}}, subresource="status"
    )
    owner = {
        "apiVersion": "v1",
        "kind": "Pod",
        "name": "dead",
        "uid": (await objects.read(pod) or {})["metadata"]["uid"],
    }
    metadata = {"name": lock.name, "namespace": lock.namespace, "ownerReferences": [owner]}
    await objects.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    trial.note("leaves a lock whose Pod has failed")
    await trial.start_leader()
    await trial.apply_samples()
    await trial.converges()
    return "It took the dead Pod's lock."


async def probes(trial: Trial) -> str:
    if not trial.setup.inputs.probes:
        raise NotApplicable("Give their address with --probes.")
    leader, standby, _ = await _pair_in_mid_work(trial, after_storing=False)
    for replica in filter(None, (leader, standby)):
        await _becomes_ready(trial, replica)
    liveness = "/healthz" if await leader.probe("/livez") == 404 else "/livez"
    trial.terminate(leader)
    until, readiness = clock.now() + _DRAIN, 200
    while clock.now() < until and leader.process.poll() is None:
        alive, readiness = await leader.probe(liveness), await leader.probe("/readyz")
        await asyncio.sleep(0.1 if alive == 200 else 1.0)  # time to exit, if that is why
        if alive != 200 and leader.process.poll() is None:
            raise Failed(
                f"{liveness} {f'answered {alive}' if alive else 'stopped answering'} while it was draining."
            )
    if leader.process.poll() is not None:
        return "The standby was ready. The leader exited without draining."
    if readiness == 200:
        raise Failed(f"/readyz still passed {_DRAIN:g} s after SIGTERM.")
    return "The standby was ready. While draining, liveness held and readiness failed."


async def _becomes_ready(trial: Trial, replica: Replica) -> None:
    async def is_ready() -> bool:
        return await replica.probe("/readyz") == 200

    role = "leader" if replica is trial.replicas[0] else "standby"
    await trial.until(is_ready, f"/readyz of the {role} did not pass", min(trial.setup.inputs.timeout, 15))


def _lock_of(trial: Trial, *, needs_lease: bool = False) -> Lock:
    lock = trial.lock
    if lock is None:
        raise NotApplicable("It takes no Lease or leader-for-life lock.")
    if needs_lease and not lock.is_lease:
        raise NotApplicable("A leader-for-life lock is never taken from a live Pod.")
    return lock


async def _pair_in_mid_work(
    trial: Trial, *, after_storing: bool
) -> tuple[Replica, Replica | None, Callable[[], None]]:
    """The leader with its writes held up, a standby, and what lets those writes go."""
    leader = await trial.start_leader()
    standby = None if trial.shares else await trial.start_standby()  # or the samples might be its work
    release = await _hold_writes(trial, leader, after_storing=after_storing)
    return leader, standby or await trial.start_standby(), release


async def _succeeds(trial: Trial, standby: Replica) -> None:
    await trial.takes_over(standby, trial.setup.inputs.timeout + 2 * trial.setup.lease_seconds)
    await trial.converges()


async def _stays_silent(trial: Trial, former: Replica, leader: Replica) -> str:
    await asyncio.sleep(2 * trial.setup.quiet + 1)
    since = trial.dropped_at(former) or trial.led_since(leader) or 0
    if late := trial.work_of(former, since=since):
        raise Failed(
            f"{former.name} sent {late[0]}, {late[0].at - since:.1f} s after {leader.name} began to lead."
        )
    await trial.converges()
    return "The former leader sent no write."


async def _hold_writes(trial: Trial, replica: Replica, *, after_storing: bool) -> Callable[[], None]:
    """Applies the samples, and returns once all of the replica's workers are waiting for an answer.

    Writes are held up on their way there or, with `after_storing`, back, until the result is called.
    """
    released, last_caught = asyncio.Event(), 0.0

    async def on_request(request: web.Request, forward: Forward) -> web.StreamResponse:
        nonlocal last_caught
        exchange = replica.proxy.exchange_of(request)
        if released.is_set() or not is_work(exchange, trial.lock):
            return await forward()
        response = await forward() if after_storing else None
        exchange.fault, last_caught = "held up", clock.now()
        await released.wait()
        return await forward() if response is None else response

    replica.proxy.on_request = on_request
    await trial.apply_samples()
    await trial.until(lambda: 0 < last_caught < clock.now() - _LULL, "It made no write")
    return released.set
