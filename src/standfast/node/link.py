"""Whether the API server is worth waiting for."""

import logging
from collections.abc import Callable

from standfast.support import clock
from standfast.support.waiting import Pulse

log = logging.getLogger("standfast.node")

_SILENCE = 1.0


class Link:
    def __init__(self) -> None:
        self.problem = ""
        self._answers = 0
        self._changed = Pulse()

    def answered(self) -> None:
        self._answers += 1
        self.problem = ""
        self._changed.notify()

    def failed(self, problem: str) -> None:
        if not self.problem:
            log.warning("%s Retrying.", problem)
        self.problem = problem
        self._changed.notify()

    async def wait_for(self, is_done: Callable[[], bool], give_up: float) -> None:
        """Only while answers keep coming. After one silence, nobody waits until the next answer."""
        while not (is_done() or self.problem) and (left := give_up - clock.now()) > 0:
            if not await self._stirs(min(left, _SILENCE)) and left > _SILENCE:
                self.failed("The API server is slow to answer.")

    async def _stirs(self, timeout: float) -> bool:
        answers = self._answers
        return await self._changed.until(lambda: self.problem or self._answers != answers, timeout)
