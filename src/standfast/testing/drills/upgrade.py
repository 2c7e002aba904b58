"""The drill in which an older version of the operator hands over to this one."""

import contextlib
from collections.abc import AsyncIterator

from standfast.kinds.base.wire import Json
from standfast.reconcile.fields import ABSENT, changed_paths, show_paths, value_at
from standfast.testing.drills.convergence import kill_at_write
from standfast.testing.drills.inputs import Failed, NotApplicable, OldVersion
from standfast.testing.drills.replica import Replica
from standfast.testing.drills.trial import Trial, Trials


async def upgrade(trials: Trials) -> str:
    if (old := trials.setup.inputs.old) is None:
        raise NotApplicable("Give the old version's command with --from.")
    changed: list[str] = []
    for is_killed in (False, True):
        async with _old_crds(trials, old), trials.new() as trial:
            try:
                former = await trial.start_old(old.command, old.webhooks)
                await trial.apply_samples(old.samples)
                before = _templates_in(trial, (await trial.settles()).end)
            except Failed as failure:
                raise failure.during("With the old version") from None
            trial.rotation, trial.is_collecting = "secrets", True
            try:
                await _hand_over(trial, former, is_killed=is_killed)
                await trial.converges()
            except Failed as failure:
                kills = ", with a kill of each version" if is_killed else ""
                raise failure.during(
                    f"After the upgrade{kills}, it does not end as a new installation does"
                ) from None
            changed = [
                f"{name} ({show_paths(changed_paths(before[name], template))})"
                for name, template in _templates_in(trial, await trial.state()).items()
                if before.get(name, template) != template
            ]
    templates = (
        f"These Pod templates changed: {'; '.join(changed)}." if changed else "No Pod template changed."
    )
    return f"It ended as a new installation does, also with kills. {templates}"


async def _hand_over(trial: Trial, former: Replica, *, is_killed: bool) -> None:
    trial.note("applies the new CRDs")
    await trial.setup.objects.install(trial.setup.inputs.prerequisites)
    if is_killed:
        former.kill()
        trial.note("kills the old version")
        await trial.switch_webhooks_on(())  # the new version's start brings its own
        await trial.remove_lock()
        await kill_at_write(trial, None, 1, trial.apply_samples)
        return
    # Two versions that stand for different locks, or for none, must not run side by side.
    successor = await trial.start_standby() if trial.led_since(former) else None
    trial.terminate(former)
    await trial.until(lambda: former.process.poll() is not None, "The old version did not exit", 60)
    if successor and trial.lock and trial.lock.is_lease:
        await trial.takes_over(successor, trial.setup.inputs.timeout + trial.setup.lease_seconds)
    elif not successor:
        await trial.remove_lock()
        await trial.start_leader()
    elif not trial.led_since(successor):  # the garbage collector's job, once the old Pod is gone
        await trial.remove_lock()
    if trial.setup.webhooks:
        await trial.switch_webhooks_on(trial.setup.inputs.webhooks)
    await trial.apply_samples()


@contextlib.asynccontextmanager
async def _old_crds(trials: Trials, old: OldVersion) -> AsyncIterator[None]:
    """Made anew each way, since a CRD cannot give up a version that it has stored."""
    objects, new = trials.setup.objects, trials.setup.inputs.prerequisites
    try:
        await objects.install(old.prerequisites, anew=True)
        yield
    finally:
        await objects.install(new, anew=bool(old.prerequisites))


def _templates_in(trial: Trial, state: list[Json]) -> dict[str, Json]:
    templates = {trial.setup.expected.name_of(each): value_at(each, ("spec", "template")) for each in state}
    return {
        name: each for name, each in templates.items() if value_at(each, ("spec", "containers")) is not ABSENT
    }
