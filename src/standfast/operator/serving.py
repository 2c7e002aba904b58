"""A replica as a whole process: its signals, its heap and its exit status."""

import asyncio
import gc
import logging
import signal

import uvloop
from prometheus_client import disable_created_metrics

from standfast.client.environment import Environment
from standfast.leadership.term import track_default_executor
from standfast.operator.declarations import Declarations
from standfast.operator.replica import Replica
from standfast.operator.settings import ReplicaSettings
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.heap import keep_trimming
from standfast.support.process import SIGNALS, STOPPING, exit_after, exit_now
from standfast.support.waiting import running

log = logging.getLogger("standfast")

_TIME_TO_EXIT = 5.0
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def serve(declared: Declarations, settings: ReplicaSettings, environment: Environment) -> int:
    """Runs until a signal or a failure, and returns the exit status."""
    # Passes make many short-lived objects and few cycles, and what is loaded by now stays for good.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Prometheus would store each `_created` as one more series.
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        return uvloop.run(_serve(declared, settings, environment))
    except SystemExit as error:  # the replica has stopped cleanly by now
        log.error("Stopped, since sys.exit() was called outside a handler's tasks.", exc_info=error)
        raise


async def _serve(declared: Declarations, settings: ReplicaSettings, environment: Environment) -> int:
    replica, loop, status = Replica(declared, settings, environment), asyncio.get_running_loop(), 0

    def on_signal(number: signal.Signals) -> None:
        if replica.stop.is_requested:
            exit_now("Exiting at once on a second signal. A lock that is still held will expire.")
        loop.call_soon_threadsafe(log.info, "Stopping on %s.", number.name)
        replica.stop.request()

    SIGNALS.handle(STOPPING, on_signal)
    track_default_executor()
    about = {"identity": settings.lock.identity, "listen": replica.url}
    log.info("Starting %s as %s. Probes and metrics are on %s.", declared.name, *about.values(), extra=about)
    if address := replica.why_address:
        log.info("`standfast why` is answered at %s.", address, extra={"why": address})
    try:
        async with running(keep_trimming()):
            await replica.run()
        log.info("Stopped.")
    except Exception as error:
        log.error("%s", describe(error), exc_info=None if isinstance(error, StandfastError) else error)
        status = 2 if isinstance(error, UsageError) else 1
    # Python waits at exit for threads and tasks that user code left behind, however long they take.
    exit_after(_TIME_TO_EXIT, "Exiting without waiting for stray threads.", status)
    return status
