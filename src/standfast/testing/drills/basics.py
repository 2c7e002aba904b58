"""Drills with no fault: whether the operator does anything at all, and whether its rights suffice."""

from standfast.kinds.base.wire import Json
from standfast.testing.drills.end_state import complaint_in, needs_a_node
from standfast.testing.drills.inputs import Doubted, Failed, NotApplicable
from standfast.testing.drills.life_cycle import delete_samples
from standfast.testing.drills.trial import Trials


async def works(trials: Trials) -> str:
    """Judges the run without faults."""
    setup = trials.setup
    trials.evidence = setup.first_evidence
    complaints = {
        setup.expected.name_of(each): found
        for each in setup.subjects.values()
        if (found := complaint_in(each))
    }
    waits_for_pods = not setup.inputs.has_node and any(map(needs_a_node, setup.first_run.end))
    for name, condition in complaints.items():
        if not waits_for_pods or condition.get("reason") == "Error":
            raise Doubted(f"Even without faults, {name} ends with {_said(condition)}")
    if not setup.does_anything:
        raise Doubted("Even without faults, it makes nothing but annotations, finalizers and Events.")
    if complaints:
        return "It does its work. Ready stays false, as it may where no Pod runs. --node runs them."
    return "It does its work."


def _said(condition: Json) -> str:
    why = ": ".join(filter(None, (condition.get("reason"), condition.get("message"))))
    return f"{condition['type']}={condition['status']}. {why}".strip()


async def rbac(trials: Trials) -> str:
    if (account := trials.setup.inputs.account) is None:
        raise NotApplicable("Give --rbac, and the operator's ServiceAccount and roles with --apply.")
    async with trials.new() as trial:
        await trial.start_converged()
        await delete_samples(trial)
        await trial.settles()
    if trials.evidence.refusals:
        raise Failed(f"The ServiceAccount {account} lacks rights.")
    return f"Nothing was refused to the ServiceAccount {account}."
