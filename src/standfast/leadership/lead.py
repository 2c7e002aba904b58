"""Election alone, for a program that is no operator."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal

from standfast.client.config import load_config
from standfast.leadership.election import Election
from standfast.leadership.fence import LeadershipLost
from standfast.leadership.settings import LockSettings, new_identity
from standfast.leadership.term import Term
from standfast.leadership.timing import Timing
from standfast.support import clock
from standfast.support.durations import require_seconds
from standfast.support.exiting import exit_now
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
    program handles SIGTERM itself, that signal cancels the block, releases, and raises `SystemExit(0)`.
    """
    timing = Timing(lease_duration, renew_deadline, retry_period)
    settings = LockSettings(name, namespace, election, new_identity(identity), timing)
    grace = require_seconds("grace", grace)
    term: Term | None = None
    async with Election(settings.open(load_config(kubeconfig))) as campaign:
        interrupt = asyncio.timeout(None)

        def cancel_block() -> None:
            with contextlib.suppress(RuntimeError):  # it is cancelled already, or has ended
                interrupt.reschedule(0)

        async def cancel_block_on_loss(term: Term) -> None:
            await term.lost.wait()
            cancel_block()

        with _handling_sigterm(cancel_block, grace) as terminated:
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
    if terminated.is_set():
        raise SystemExit(0)
    if term and term.loss:
        raise LeadershipLost(f"Lost the lock {name!r}: {term.loss}.")


async def _finish(election: Election, term: Term | None, deadline: float) -> None:
    if term:
        await term.finish(deadline)
    await election.resign(deadline)


@contextlib.contextmanager
def _handling_sigterm(stop: Callable[[], None], grace: float) -> Iterator[threading.Event]:
    """By default SIGTERM ends Python on the spot, which would leave the lock held."""
    terminated = threading.Event()
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM):
        yield terminated
        return
    loop = asyncio.get_running_loop()
    overdue = threading.Timer(
        grace, exit_now, ["Exiting: work outlasted the grace period. The lock will expire."]
    )
    overdue.daemon = True

    def on_sigterm(*_: object) -> None:
        if terminated.is_set():
            exit_now("Exiting at once on a second signal. The lock will expire.")
        terminated.set()
        overdue.start()
        loop.call_soon_threadsafe(stop)

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield terminated
    finally:
        overdue.cancel()
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
