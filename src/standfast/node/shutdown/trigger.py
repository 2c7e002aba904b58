"""When the node shuts down: on SIGTERM, or on logind's word, which logind can take back."""

import asyncio
import contextlib
import logging
import math

from standfast.node.agent import Agent
from standfast.node.shutdown.logind import Logind, LogindUnavailable
from standfast.node.shutdown.plan import ShutdownPlan
from standfast.support.waiting import Notifier, first_of, running

log = logging.getLogger("standfast.node")

_RECONNECT_PAUSE = 10.0


class Shutdown:
    def __init__(self, plan: ShutdownPlan, *, uses_logind: bool) -> None:
        self.is_terminated = False
        self.is_armed = not uses_logind  # once it is known whether logind is there
        self._plan = plan
        self._logind = Logind()
        self._uses_logind = uses_logind
        self._logind_limit = math.inf
        self._is_announced = False
        self._changed = Notifier()

    def terminate(self) -> None:
        self.is_terminated = True
        self._changed.notify()

    async def run(self, agent: Agent) -> None:
        """Returns after SIGTERM, once every Pod has stopped."""
        with contextlib.closing(self._logind):
            async with running(self._follow_logind()):
                while not await self._shut_down_once(agent):
                    log.info("The shutdown was cancelled. Resuming.")
                    agent.set_shutting_down(False)

    async def _shut_down_once(self, agent: Agent) -> bool:
        """False if it was cancelled."""
        is_done = False

        async def carry_out() -> None:
            nonlocal is_done
            await agent.stop_pods(plan)
            log.info("Every Pod has stopped.")
            if self._is_wanted():  # else the lock is already the next shutdown's
                self._logind.release()
            await self._changed.until(lambda: self.is_terminated)
            is_done = True

        await self._changed.until(self._is_wanted)
        plan = self._plan.fitted_to(self._logind_limit if self._is_announced else math.inf)
        log.info(
            "Shutting down on %s, within %gs.",
            "logind's word" if self._is_announced else "a signal",
            plan.total,
        )
        agent.set_shutting_down(True)
        await first_of(carry_out(), self._changed.until(lambda: not self._is_wanted()))
        return is_done

    def _is_wanted(self) -> bool:
        return self.is_terminated or self._is_announced

    async def _follow_logind(self) -> None:
        problem = ""
        while self._uses_logind:
            try:
                await self._logind.connect()
                while True:
                    if not self._is_wanted():
                        await self._arm()
                    self.is_armed, problem = True, ""
                    self._is_announced = await self._logind.next_announcement()
                    self._changed.notify()
            except LogindUnavailable as error:
                if str(error) != problem:
                    log.warning("Without logind, so relying on SIGTERM. %s", error)
                self.is_armed, problem = True, str(error)
            await asyncio.sleep(_RECONNECT_PAUSE)

    async def _arm(self) -> None:
        self._logind_limit = await self._logind.longest_delay()
        try:
            await self._logind.inhibit()
        except LogindUnavailable as error:  # as when a shutdown is already under way, which it will now say
            log.warning("logind will not wait for this node. %s", error)
            return
        log.info("Holding a delay lock of logind's.")
        if self._logind_limit < self._plan.total:
            log.warning(
                "logind delays a shutdown by %gs at most, so the plan of %gs is cut to fit. "
                "Set InhibitDelayMaxSec=%d in a file in /etc/systemd/logind.conf.d.",
                self._logind_limit,
                self._plan.total,
                math.ceil(self._plan.total) + 2,
            )
