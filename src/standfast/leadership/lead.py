"""Election alone, for a program that is no operator."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Literal

from standfast.client.config.loading import load_config
from standfast.leadership.election import Election
from standfast.leadership.fence import LeadershipLost
from standfast.leadership.lock import Timing
from standfast.leadership.settings import LockSettings, new_identity
from standfast.leadership.term import Term
from standfast.support import clock
from standfast.support import process as sigterm
from standfast.support.clock import require_seconds
from standfast.support.waiting import running, uninterrupted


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
    grace = require_seconds("grace", grace)
    term: Term | None = None
    interrupt = asyncio.timeout(None)

    def cancel_block() -> None:
        with contextlib.suppress(RuntimeError):  # it is cancelled already, or has ended
            interrupt.reschedule(0)

    async def cancel_block_on_loss(term: Term) -> None:
        await term.lost.wait()
        cancel_block()

    campaign = Election(settings.open(load_config(kubeconfig)))
    with sigterm.stopping(cancel_block, grace), sigterm.ignoring_sigint_echoes():
        async with campaign:
            try:
                async with interrupt:
                    term = await campaign.win()
                    async with running(cancel_block_on_loss(term)):
                        with term.working():
                            yield term.token or 0
            except TimeoutError:
                if not interrupt.expired():
                    raise
            finally:
                await uninterrupted(_finish(campaign, term, clock.now() + grace))
    await sigterm.exit_if_received()
    if term and term.loss:
        raise LeadershipLost(f"Lost the lock {name!r}: {term.loss}.")


async def _finish(election: Election, term: Term | None, deadline: float) -> None:
    if term:
        await term.finish(deadline)
    await election.resign(deadline)
