"""The runs without faults, which show what the operator does when all goes well."""

import asyncio
import itertools

from standfast.kinds.base.wire import Json
from standfast.support import clock
from standfast.testing.drills.end_state import Expectation
from standfast.testing.drills.inputs import Failed
from standfast.testing.drills.trial import Trial


async def run_undisturbed(trial: Trial) -> list[Json]:
    """The end state. It also notes the lock, the number of writes and the pauses between them."""
    ground, leader = trial.ground, await trial.start_leader()
    began = clock.now()
    await trial.apply_samples()
    await trial.until(lambda: trial.work_of(since=began), "The operator wrote nothing for the samples")
    state, since = await trial.state(), clock.now()
    while clock.now() < since + ground.quiet:
        await asyncio.sleep(0.1)
        last, state = state, await trial.state()
        if changes := Expectation.learned_from(last, last).differences(state):
            since = clock.now()
            if since > began + ground.inputs.timeout:
                raise Failed(f"It never settles, even without faults: {changes[0]}.")
    stored = [each.at for each in trial.work_of(since=began) if each.answer and each.at <= since]
    if not stored:
        refused = trial.work_of(since=began)[0]
        raise Failed(
            f"None of its writes was stored. The first, {refused}, got {refused.status or 'no answer'}."
        )
    ground.writes = max(ground.writes, len(stored))
    pauses = [later - earlier for earlier, later in itertools.pairwise([began, *stored])]
    ground.quiet = max(ground.quiet, 1.5 * max(pauses, default=0))
    for each in leader.proxy.exchanges:
        if trial.lock and each.answer and trial.lock.is_held_by(each):
            ground.lease_seconds = each.answer.get("spec", {}).get("leaseDurationSeconds", 0)
    return state
