"""Ending the process when waiting is no longer safe."""

import contextlib
import logging
import os
import sys
import threading
from typing import NoReturn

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
