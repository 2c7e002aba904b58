"""Kubernetes operators that survive restarts, upgrades and shutdowns."""

from standfast.client import Client
from standfast.kinds import Model, Progress, Resource, Status
from standfast.kinds.base.derived import metadata_only, uncached
from standfast.leadership.fence import LeadershipLost
from standfast.leadership.lead import lead
from standfast.operator.operator import Operator, RunningOperator
from standfast.operator.webhooks.admission import Admission, Denied
from standfast.reconcile.context import Context, TaskContext
from standfast.reconcile.declaration import Ref
from standfast.reconcile.outcomes import Stalled, Waiting
from standfast.reconcile.threads.blocking import BlockingClient, BlockingContext, BlockingTaskContext
from standfast.support.errors import StandfastError

__all__ = [
    "Admission",
    "BlockingClient",
    "BlockingContext",
    "BlockingTaskContext",
    "Client",
    "Context",
    "Denied",
    "LeadershipLost",
    "Model",
    "Operator",
    "Progress",
    "Ref",
    "Resource",
    "RunningOperator",
    "Stalled",
    "StandfastError",
    "Status",
    "TaskContext",
    "Waiting",
    "lead",
    "metadata_only",
    "uncached",
]
