"""Giving free memory back to the system."""

import asyncio
import gc
import sys
import time

_PERIOD = 30.0
_LARGEST_SHARE_OF_CPU = 0.001  # a program with a huge heap is tidied less often


async def keep_trimming() -> None:
    """Until cancelled."""
    took = 0.0
    while True:
        await asyncio.sleep(max(_PERIOD, took / _LARGEST_SHARE_OF_CPU))
        began = time.thread_time()
        # Errors leave cycles that hold much. Python collects by the count of new objects, so it may never.
        gc.collect()
        _trim()
        took = time.thread_time() - began


def _trim() -> None:
    """Large buffers come and go, and glibc would keep the gaps that they leave for good."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none, and needs none
            trim(0)
