"""Background jobs that run only while leading."""

import asyncio
from collections.abc import Awaitable, Callable

from standfast.leadership.term import Threads, current_threads
from standfast.reconcile.context import TaskContext
from standfast.reconcile.outcomes import verdict_on
from standfast.reconcile.tenure import Runtime
from standfast.reconcile.user_code import call_apart, contain_exits, is_being_cancelled
from standfast.support import clock
from standfast.support.backoff import backoff
from standfast.support.logs import ObjectLog
from standfast.support.signatures import signature_of

Job = Callable[..., Awaitable[object]]

_LONGEST_PAUSE = 60.0


async def keep_running(job: Job, runtime: Runtime) -> None:
    """Until it returns. A job that raises is started again."""
    log = ObjectLog(task=getattr(job, "__name__", "task"))
    arguments = [TaskContext(runtime, log)] if signature_of(job).parameters else []
    contain_exits()
    threads = Threads()
    current_threads.set(threads)
    failures = 0
    while runtime.term.fence.is_open:
        began = clock.now()
        try:
            await call_apart(job, *arguments)
            return
        except BaseException as error:
            if is_being_cancelled() or not runtime.term.fence.is_open:
                return
            failures = 1 if clock.now() - began > _LONGEST_PAUSE else failures + 1
            pause = backoff(failures, first=0.25, limit=_LONGEST_PAUSE)
            verdict = verdict_on(error)
            log.error(
                "%s. Starting it again in %gs.", verdict.message.rstrip("."), pause, exc_info=verdict.bug
            )
        await asyncio.sleep(pause)
        await threads.ended()
