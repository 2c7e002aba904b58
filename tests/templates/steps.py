"""What the cluster's own controllers would do, and what tests wait for."""

from standfast.kinds.batch_v1 import Job
from standfast.testing.replica import eventually


async def end_job(client, name, outcome="Complete"):
    time, is_good = "2026-01-01T00:00:00Z", outcome == "Complete"
    types = ["SuccessCriteriaMet" if is_good else "FailureTarget", outcome]
    status = {"startTime": time, "conditions": [{"type": each, "status": "True"} for each in types]}
    status |= {"completionTime": time, "succeeded": 1} if is_good else {"failed": 1}
    await client.patch(Job, name, {"status": status}, subresource="status")


async def names(client, kind, **options):
    return [each.metadata.name for each in await client.list(kind, **options)]


async def passes_once(replica):
    passes = ("controller_runtime_reconcile_total", {"controller": "templateconfig", "result": "success"})
    await eventually(lambda: replica.registry.get_sample_value(*passes), "a pass")
