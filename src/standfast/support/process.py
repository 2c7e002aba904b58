"""The one owner of the process's signals, and the one place where the process is ended at once."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterable
from contextvars import ContextVar
from types import FrameType
from typing import Any, NoReturn

from standfast.support import clock

log = logging.getLogger("standfast")

STOPPING = (signal.SIGTERM, signal.SIGINT)
# GNU timeout signals its child and then its whole group, and wrappers pass on what a terminal sent to both.
ECHO_SECONDS = 0.25

_Handler = Callable[[int, FrameType | None], object]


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


def exit_after(seconds: float, reason: str, status: int = 1) -> threading.Timer:
    timer = threading.Timer(seconds, exit_now, [reason, status])
    timer.daemon = True
    timer.start()
    return timer


class _Signals:
    def __init__(self) -> None:
        self._last = (0, -math.inf)
        self._graces: dict[Callable[[], None], float] = {}  # of the open blocks, by what stops each
        self._is_inside_block: ContextVar[bool] = ContextVar("is_inside_block", default=False)
        self._replaced: dict[
            signal.Signals, tuple[Any, Any]
        ] = {}  # for those blocks: ours, and the program's
        self._overdue: threading.Timer | None = None  # set by SIGTERM
        self._exit_status = 0
        # A forked child holds no lock, and `multiprocessing` ends its workers with SIGTERM.
        os.register_at_fork(after_in_child=self._give_back)

    def handle(self, numbers: Iterable[signal.Signals], handler: Callable[[signal.Signals], object]) -> None:
        """For a command of ours. Unlike an event loop's handlers, it also runs while that loop is blocked."""
        for number in numbers:
            signal.signal(number, self._without_echoes(lambda number, _: handler(signal.Signals(number))))

    def interrupt(self) -> None:
        """Has SIGTERM and SIGINT raise `KeyboardInterrupt`, but no echo cut the unwinding short."""
        self.handle(STOPPING, lambda number: signal.default_int_handler(number, None))

    @contextlib.asynccontextmanager
    async def exiting_after(self, stop: Callable[[], None], grace: float) -> AsyncIterator[None]:
        """For a block in someone else's program, which SIGTERM would end on the spot with every lock held.

        Unless the program handles that signal itself, it calls `stop`. The last block's end is the exit.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._borrow()
        self._graces[stop] = grace
        if self._overdue:
            stop()
        inside = self._is_inside_block.set(True)
        try:
            yield
        except Exception:
            if not self._overdue:
                raise
            log.exception("The stop on SIGTERM failed.")  # no code after the block will run to hear of it
            self._exit_status = 1
        finally:
            self._is_inside_block.reset(inside)
            del self._graces[stop]
            if not self._graces and self._overdue:
                self._overdue.cancel()
                # From the loop itself: an exit that leaves a task is logged as that task's failure.
                asyncio.get_running_loop().call_soon(sys.exit, self._exit_status)
            elif not self._graces:
                self._give_back()
        if self._overdue:  # the code after the block must not run while others are still releasing
            if self._is_inside_block.get():
                raise asyncio.CancelledError
            await asyncio.Future()

    def _borrow(self) -> None:
        wanted = (
            {signal.SIGTERM: self._on_sigterm} if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL else {}
        )
        # `asyncio.run` cancels on a first SIGINT, and takes a second as leave to abandon the release.
        if callable(on_sigint := signal.getsignal(signal.SIGINT)) and not self._graces:
            wanted[signal.SIGINT] = on_sigint
        for number, handler in wanted.items():
            ours = self._without_echoes(handler)
            self._replaced[number] = (ours, signal.signal(number, ours))

    def _give_back(self) -> None:
        while self._replaced:
            number, (ours, theirs) = self._replaced.popitem()
            if signal.getsignal(number) is ours:
                signal.signal(number, theirs)

    def _on_sigterm(self, *_: Any) -> None:
        if self._overdue:
            exit_now("Exiting at once on a second signal. The lock will expire.")
        reason = "Exiting: work outlasted the grace period. The lock will expire."
        self._overdue = exit_after(max(self._graces.values(), default=0), reason)
        for stop in self._graces:
            stop()

    def _without_echoes(self, handler: _Handler) -> _Handler:
        def on_signal(number: int, frame: FrameType | None) -> None:
            last, at = self._last
            if number != last or number not in STOPPING or clock.now() - at >= ECHO_SECONDS:
                self._last = (number, clock.now())
                handler(number, frame)

        return on_signal


SIGNALS = _Signals()
