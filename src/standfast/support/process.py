"""The one owner of the signals that stop the process, and the one place where it is ended at once."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import NoReturn

from standfast.support import clock

log = logging.getLogger("standfast")


def exit_now(reason: str, status: int = 1) -> NoReturn:
    """Works from any thread, and waits for no other."""

    def last_words() -> None:
        log.log(logging.ERROR if status else logging.WARNING, "%s", reason)
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            sys.stdout.flush()

    # Writing blocks for ever if a stuck thread holds the log, or nobody reads it.
    speaker = threading.Thread(target=last_words, daemon=True)
    try:
        speaker.start()
        speaker.join(timeout=0.1)
    finally:
        os._exit(status)


# GNU timeout signals its child and then its whole group, and wrappers pass on what a terminal sent to both.
ECHO_SECONDS = 0.25


class Echoes:
    def __init__(self) -> None:
        self._number, self._at = 0, -math.inf

    def is_echo(self, number: int) -> bool:
        """To be asked once for each signal that arrives."""
        if number == self._number and clock.now() - self._at < ECHO_SECONDS:
            return True
        self._number, self._at = number, clock.now()
        return False


def interrupt_on_signals() -> None:
    """Has SIGTERM and SIGINT raise `KeyboardInterrupt`, but no echo cut the unwinding short."""
    echoes = Echoes()

    def interrupt(number: int, _: object) -> None:
        if not echoes.is_echo(number):
            raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, interrupt)


log = logging.getLogger("standfast.leadership")

_graces: dict[Callable[[], None], float] = {}  # of the blocks that are open, by what stops each
_is_inside_block: ContextVar[bool] = ContextVar("is_inside_block", default=False)
_overdue: threading.Timer | None = None  # set by the signal
_exit_status = 0
_echoes = Echoes()
_sigint_blocks = 0
_sigint_handler: Callable[[int, FrameType | None], object] = signal.default_int_handler


@contextlib.contextmanager
def stopping(stop: Callable[[], None], grace: float) -> Iterator[None]:
    """Has SIGTERM call `stop`, unless the program handles that signal itself."""
    global _exit_status
    if not _is_main_thread() or signal.getsignal(signal.SIGTERM) not in (signal.SIG_DFL, _on_sigterm):
        yield
        return
    loop = asyncio.get_running_loop()

    def stop_soon() -> None:
        loop.call_soon_threadsafe(stop)

    _graces[stop_soon] = grace
    signal.signal(signal.SIGTERM, _on_sigterm)
    if _overdue:
        stop_soon()
    inside = _is_inside_block.set(True)
    try:
        yield
    except Exception:
        if not _overdue:
            raise
        log.exception("The stop on SIGTERM failed.")  # no code after the block will run to hear of it
        _exit_status = 1
    finally:
        _is_inside_block.reset(inside)
        del _graces[stop_soon]
        if not _graces and _overdue:
            _overdue.cancel()
            # From the loop itself: an exit that leaves a task is logged as that task's failure.
            loop.call_soon(sys.exit, _exit_status)
        elif not _graces:
            _restore_default()


@contextlib.contextmanager
def ignoring_sigint_echoes() -> Iterator[None]:
    """`asyncio.run` cancels on a first SIGINT, and takes a second as leave to abandon the release."""
    global _sigint_blocks, _sigint_handler
    if not _is_main_thread():
        yield
        return
    if callable(handler := signal.getsignal(signal.SIGINT)) and not _sigint_blocks:
        _sigint_handler = handler
        signal.signal(signal.SIGINT, _on_sigint)
    _sigint_blocks += 1
    try:
        yield
    finally:
        _sigint_blocks -= 1
        if not _sigint_blocks and signal.getsignal(signal.SIGINT) is _on_sigint:
            signal.signal(signal.SIGINT, _sigint_handler)


def _on_sigint(number: int, frame: FrameType | None) -> None:
    if not _echoes.is_echo(number):
        _sigint_handler(number, frame)


async def exit_if_received() -> None:
    """Keeps the code after a block from running while other blocks are still releasing."""
    if _overdue and _is_main_thread():
        if _is_inside_block.get():
            raise asyncio.CancelledError  # the block around it has yet to release
        await asyncio.Future()


def _on_sigterm(number: int, _: object) -> None:
    global _overdue
    if _echoes.is_echo(number):
        return
    if _overdue:
        exit_now("Exiting at once on a second signal. The lock will expire.")
    reason = "Exiting: work outlasted the grace period. The lock will expire."
    _overdue = threading.Timer(max(_graces.values(), default=0), exit_now, [reason])
    _overdue.daemon = True
    _overdue.start()
    for stop in _graces:
        stop()


def _restore_default() -> None:
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


# A forked child holds no lock, and `multiprocessing` ends its workers with SIGTERM.
os.register_at_fork(after_in_child=_restore_default)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
