"""A replica as a whole process: signals, probes, the watchdog and the exit."""

import asyncio
import gc
import logging
import signal
import socket
import threading

import uvloop

from standfast.client.config.loading import ClusterConfig
from standfast.leadership.stop import Stop, watch_over
from standfast.operator.declarations import Declarations
from standfast.operator.probes import serve_probes, url_of
from standfast.operator.replica import Replica, ReplicaSettings
from standfast.support.errors import StandfastError, UsageError, describe
from standfast.support.heap import keep_trimming
from standfast.support.process import Echoes, exit_now
from standfast.support.waiting import SideLoop, first_of

log = logging.getLogger("standfast")

_TIME_TO_EXIT = 5.0
_ALLOCATIONS_BETWEEN_COLLECTIONS = 10_000


def serve(
    declared: Declarations, config: ClusterConfig, settings: ReplicaSettings, listener: socket.socket
) -> int:
    """Runs until a signal or a failure, and returns the exit status."""
    # Passes make many short-lived objects and few cycles, and what is loaded by now stays for good.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    return uvloop.run(_serve(declared, config, settings, listener))


async def _serve(
    declared: Declarations, config: ClusterConfig, settings: ReplicaSettings, listener: socket.socket
) -> int:
    replica = Replica(declared, config, settings)
    _stop_on_signals(replica.stop)
    url, identity = url_of(listener), settings.lock.identity
    log.info(
        "Starting %s as %s. Probes and metrics are on %s.",
        declared.name,
        identity,
        url,
        extra={"identity": identity, "listen": url},
    )
    status = 0
    with SideLoop("probes") as side:
        main = asyncio.get_running_loop()
        probes = serve_probes(listener, replica.problems, replica.registry)
        beside = side.start(first_of(probes, watch_over(main, replica.stop), keep_trimming()))
        beside.add_done_callback(_exit_if_failed)
        try:
            await replica.run()
            log.info("Stopped.")
        except Exception as error:
            log.error("%s", describe(error), exc_info=None if isinstance(error, StandfastError) else error)
            status = 2 if isinstance(error, UsageError) else 1
        beside.cancel()
    # Python waits at exit for threads and tasks that user code left behind, however long they take.
    overdue = threading.Timer(_TIME_TO_EXIT, exit_now, ["Exiting without waiting for stray threads.", status])
    overdue.daemon = True
    overdue.start()
    return status


def _stop_on_signals(stop: Stop) -> None:
    """With `signal.signal`, which unlike the loop's own handlers also runs while the loop is blocked."""
    loop, echoes = asyncio.get_running_loop(), Echoes()

    def on_signal(number: int, _: object) -> None:
        if echoes.is_echo(number):
            return
        if stop.is_requested:
            exit_now("Exiting at once on a second signal. A lock that is still held will expire.")
        loop.call_soon_threadsafe(log.info, "Stopping on %s.", signal.Signals(number).name)
        stop.request()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)


def _exit_if_failed(beside: asyncio.Future[None]) -> None:
    if not beside.cancelled() and (error := beside.exception()):
        exit_now(f"Exiting: probes can no longer be served. {describe(error)}")
