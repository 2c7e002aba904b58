"""All that a replica takes from the world around it. A simulation hands in its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from standfast.client.api import Api
from standfast.client.config.loading import ClusterConfig
from standfast.client.http.route import Route
from standfast.client.http.transport import Transport
from standfast.support.clock import SYSTEM_CLOCK, Clock
from standfast.support.process import exit_now
from standfast.support.waiting import SideLoop


@dataclass(frozen=True)
class Environment:
    config: ClusterConfig
    on_fatal: Callable[[str], object] = exit_now  # is called on any thread
    clock: Clock = SYSTEM_CLOCK
    random: Random = field(default_factory=Random)
    route: Callable[[ClusterConfig], Route] = Route  # opens the connections
    side_loop: Callable[[str], SideLoop] = SideLoop

    def connect(self, user_agent: str = "standfast", field_manager: str = "standfast") -> Api:
        """Each call gives connections of its own."""
        transport = Transport(self.config, user_agent, self.route, self.clock, self.random)
        return Api.over(transport, field_manager=field_manager, clock=self.clock, random=self.random)
