"""Drills in which a leader ends, or loses its lock."""

import asyncio
import signal

from standfast.support import clock
from standfast.testing.drills.hold import Hold
from standfast.testing.drills.inputs import Failed, NotApplicable
from standfast.testing.drills.locks import Lock
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial

_DRAIN = 1.5
_TERMINATION_GRACE = 30.0


async def sigterm(trial: Trial) -> str:
    lock, leader, standby = await _pair(trial)
    hold = Hold(trial, leader, after_storing=False)
    await hold.catch()
    _terminate(trial, leader)
    await asyncio.sleep(_DRAIN)
    hold.release()
    await trial.until(lambda: leader.process.poll() is not None, "It did not exit", _TERMINATION_GRACE)
    trial.note("has exited", leader.name)
    released = next((each.at for each in leader.proxy.exchanges if lock.is_released_by(each)), None)
    if released is None and lock.is_lease:
        raise Failed(
            f"It exited without releasing its Lease, which takes {trial.ground.lease_seconds:g} s to expire."
        )
    if released is None:  # the garbage collector's job, once the Pod is gone
        released = clock.now()
        await trial.remove_lock()
    if late := [each for each in trial.work_of(leader) if (each.forwarded_at or 0) > released]:
        raise Failed(f"It released the lock before its last write had landed: {late[0]}.")
    await trial.takes_over(standby, trial.ground.inputs.timeout + trial.ground.lease_seconds)
    await trial.converges()
    return f"The standby led {((trial.led_since(standby) or 0) - released) * 1000:.0f} ms after the release."


async def freeze(trial: Trial) -> str:
    _, leader, standby = await _pair(trial, needs_lease=True)
    hold = Hold(trial, leader, after_storing=True)
    await hold.catch()
    leader.process.signal_group(signal.SIGSTOP)
    trial.note("freezes the leader")
    hold.release()
    await _succeeds(trial, standby)
    leader.process.signal_group(signal.SIGCONT)
    trial.note("thaws it")
    return await _stays_silent(trial, leader, standby)


async def cut_off(trial: Trial) -> str:
    _, leader, standby = await _pair(trial, needs_lease=True)
    hold = Hold(trial, leader, after_storing=True)
    await hold.catch()
    leader.proxy.cut_off()
    trial.note("cuts the leader off")
    hold.release()
    await _succeeds(trial, standby)
    leader.proxy.reconnect()
    trial.note("reconnects it")
    return await _stays_silent(trial, leader, standby)


async def stale_lock(trial: Trial) -> str:
    lock = trial.lock
    if lock is None or lock.is_lease:
        raise NotApplicable("It takes no leader-for-life lock.")
    # As after a node's shutdown. The Pod still exists, so no garbage collector would help.
    objects, pod = trial.ground.objects, await trial.add_pod("dead")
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
    if not trial.ground.inputs.probes:
        raise NotApplicable("Give their address with --probes.")
    leader = await trial.start_leader()
    for replica in filter(None, (leader, await trial.start_standby())):
        await _becomes_ready(trial, replica)
    liveness = "/healthz" if await leader.probe("/livez") == 404 else "/livez"
    hold = Hold(trial, leader, after_storing=False)
    await hold.catch()
    _terminate(trial, leader)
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
    await trial.until(is_ready, f"/readyz of the {role} did not pass", min(trial.ground.inputs.timeout, 15))


async def _pair(trial: Trial, *, needs_lease: bool = False) -> tuple[Lock, Replica, Replica]:
    lock = trial.lock
    if lock is None:
        raise NotApplicable("It takes no Lease or leader-for-life lock.")
    if needs_lease and not lock.is_lease:
        raise NotApplicable("A leader-for-life lock is never taken from a live Pod.")
    leader, standby = await trial.start_leader(), await trial.start_standby()
    assert standby
    return lock, leader, standby


def _terminate(trial: Trial, replica: Replica) -> None:
    replica.is_wanted = False
    replica.process.send_signal(signal.SIGTERM)
    trial.note(f"sends SIGTERM to {replica.name}")


async def _succeeds(trial: Trial, standby: Replica) -> None:
    await trial.takes_over(standby, trial.ground.inputs.timeout + 2 * trial.ground.lease_seconds)
    await trial.converges()


async def _stays_silent(trial: Trial, former: Replica, leader: Replica) -> str:
    await asyncio.sleep(2 * trial.ground.quiet + 1)
    since = trial.led_since(leader) or 0
    if late := trial.work_of(former, since=since):
        raise Failed(
            f"{former.name} sent {late[0]}, {late[0].at - since:.1f} s after {leader.name} began to lead."
        )
    await trial.converges()
    return "The former leader sent no write."
