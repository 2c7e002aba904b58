"""The lock of `--election none`."""

import asyncio

from standfast.leadership.fence import Fence
from standfast.leadership.lock import Grant, Lost


class NoLock:
    """This process always leads."""

    problem = None

    async def acquire(self) -> Grant:
        return Grant(None, Fence())

    async def hold(self) -> Lost:
        return await asyncio.Future[Lost]()

    async def release(self) -> None:
        """There is nothing to give up."""

    async def let_expire(self) -> None:
        """Nobody is waiting."""

    async def close(self) -> None:
        """There is no connection."""
