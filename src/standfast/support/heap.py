"""Giving free memory back to the system."""

import asyncio
import sys

_PERIOD = 30.0


async def keep_trimming() -> None:
    """Until cancelled. Large buffers come and go, and glibc would keep the gaps that they leave for good."""
    trim = None
    while True:
        await asyncio.sleep(_PERIOD)
        if sys.platform == "linux" and trim is None:
            import ctypes

            trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # musl has none, and needs none
        if trim:
            trim(0)
