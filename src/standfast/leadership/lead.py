"""Election alone, for a program that is no operator."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Literal

from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.leadership.election import Election
from standfast.leadership.fence import LeadershipLost
from standfast.leadership.lock import Timing
from standfast.leadership.settings import LockSettings, new_identity
from standfast.leadership.stop import Stop
from standfast.leadership.term import track_default_executor
from standfast.support.clock import require_seconds
from standfast.support.process import SIGNALS
from standfast.support.waiting import cancelled_by


@contextlib.asynccontextmanager
async def lead(
    name: str,
    *,
    election: Literal["lease", "for-life"] = "lease",
    namespace: str | None = None,
    identity: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
    lease_duration: float = 15.0,
    renew_deadline: float = 10.0,
    retry_period: float = 2.0,
    grace: float = 25.0,
) -> AsyncIterator[int]:
    """Waits for the lock, runs the block while holding it, and then releases it. Yields the fencing token.

    If the lock is lost, the block is cancelled and `LeadershipLost` is raised. If the block or one of its
    threads would still be running when another could lead, the process exits with status 1. Unless the
    program handles SIGTERM itself, that signal cancels the block, releases, and exits with status 0.
    """
    timing = Timing(lease_duration, renew_deadline, retry_period)
    settings = LockSettings(name, namespace, election, new_identity(identity), timing)
    grace, environment = require_seconds("grace", grace), Environment(load_config(kubeconfig))
    stop = Stop(grace, environment, time_to_cancel=0.0)
    track_default_executor()
    async with SIGNALS.exiting_after(stop.request, grace), Election(settings, stop, environment) as campaign:
        if term := await campaign.win():
            async with term, cancelled_by(term.ending()):
                yield term.token or 0
    if term and term.loss:
        raise LeadershipLost(f"Lost the lock {name!r}: {term.loss}.")
