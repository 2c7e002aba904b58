"""An operator inside the test's own process, for rules that need no second replica."""

import contextlib

from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.client.selectors import Selector
from standfast.leadership.settings import LockSettings
from standfast.leadership.term import track_default_executor
from standfast.operator.operator import declarations_of
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from standfast.testing.fixture.running import becomes_ready, current_ready
from standfast.testing.replica import eventually
from tests.harness.widgets import Widget, ready_of


@contextlib.asynccontextmanager
async def operating(operator, kubeconfig, namespaces, selector=None, grace=2):
    """Entered once the caches are loaded. Leaving it is a clean stop."""
    lock = LockSettings(operator.name, election="none")
    settings = ReplicaSettings(lock, namespaces, Selector.parse(selector), grace=grace)
    track_default_executor()
    replica = Replica(declarations_of(operator), settings, Environment(load_config(kubeconfig)))
    async with replica.running():
        await becomes_ready(replica)
        yield replica


async def settled(client, name="one", reason="Reconciled", kind=Widget, timeout=20):
    """The object, once Ready has that reason for its latest generation. The operator may run elsewhere."""
    last = None

    async def look():
        nonlocal last
        obj = await client.get(kind, name)
        last = ready_of(obj)
        return current_ready(obj) and last.reason == reason and obj

    try:
        return await eventually(look, f"{name} to be {reason}", timeout)
    except Exception as error:
        error.add_note(f"Ready was last {last}")
        raise
