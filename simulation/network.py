"""Connections between processes and the server. The client's own code runs down to `transport.write`."""

import asyncio
import math
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, cast

from standfast.client.config.auth import Authenticator, Credentials
from standfast.client.config.loading import ClusterConfig
from standfast.client.environment import Environment
from standfast.client.http.connection import Connection
from standfast.client.http.route import Route

from .calls import STREAM_BEGINS, STREAM_ENDS, Answer, Call, event_in_stream
from .scheduler import Loop, Process, Scheduler
from .server import ApiServer, Watch

NAMESPACE = "default"

_CONFIG = ClusterConfig(
    "http://simulated.invalid", NAMESPACE, None, None, False, Authenticator(Credentials((), None))
)


class Fate(NamedTuple):
    """What happens to one request. A delay of infinity loses it."""

    request_delay: float = 0.0
    answer_delay: float = 0.0
    refusal: Answer | None = None  # comes at once, in place of the server's answer
    arrives: bool = True
    resets: bool = False  # the connection, in place of the answer


@dataclass(eq=False, slots=True)
class Exchange:
    process: Process
    call: Call
    sent_at: float  # by the sender's clock
    answer: Answer | None = None  # as its sender has got it
    was_read_late: bool = False  # its loop was paused, so a timeout may have come first


class Tap:
    """Hears of each exchange."""

    def sent(self, exchange: Exchange) -> None: ...
    def answered(self, exchange: Exchange) -> None: ...


class Network:
    def __init__(self, scheduler: Scheduler, server: ApiServer, random: Random) -> None:
        self.scheduler = scheduler
        self.server = server
        self.random = random
        self.links: dict[Link, None] = {}
        self.taps: list[Tap] = []
        self.fate_of: Callable[[Exchange], Fate] = lambda exchange: Fate()
        self.serving: Exchange | None = None  # the request that the server is working on
        self.cut_until: dict[Loop, float] = {}
        self.down_until = -math.inf
        self.overtaken = 0  # requests that arrived after one which their process had sent later
        self._latest_sent: dict[Process, float] = {}

    def environment(self, process: Process, on_fatal: Callable[[str], object]) -> Environment:
        return Environment(
            _CONFIG, on_fatal, process, process.random, lambda config: _Route(config, self), process.side_loop
        )

    def note_arrival(self, exchange: Exchange) -> None:
        if exchange.sent_at < self._latest_sent.get(exchange.process, -math.inf):
            self.overtaken += 1
        else:
            self._latest_sent[exchange.process] = exchange.sent_at

    def latency(self) -> float:
        return 0.001 + 0.03 * self.random.random() ** 3

    def cut(self, loop: Loop, seconds: float, *, for_good: bool) -> None:
        """Afterwards the connections that were open deliver what they have held, or are dead `for_good`."""
        until = self.cut_until[loop] = max(self.cut_until.get(loop, 0.0), self.scheduler.now + seconds)
        for link in self.links:
            if link.loop is loop:
                link.stall(math.inf if for_good else until)

    def restart_server(self, seconds: float) -> None:
        self.down_until = self.scheduler.now + seconds
        self.server.compact()
        for link in list(self.links):
            link.reset()

    def forget(self, process: Process) -> None:
        for link in [link for link in self.links if link.loop.process is process]:
            link.hang_up()


class _Route(Route):
    def __init__(self, config: ClusterConfig, network: Network) -> None:
        super().__init__(config)
        self._network = network

    async def connect(self, tls: ssl.SSLContext | None) -> Connection:
        network, loop = self._network, cast(Loop, asyncio.get_running_loop())
        # Now and then a handshake is slow, which leaves room between a write's start and its socket.
        await asyncio.sleep(
            network.random.uniform(0, 3) if network.random.random() < 0.03 else network.latency()
        )
        if (wait := network.cut_until.get(loop, 0.0) - network.scheduler.now) > 0:
            await asyncio.sleep(min(wait * loop.process.rate, 10.0))
            if network.scheduler.now < network.cut_until[loop]:
                raise TimeoutError
        if network.scheduler.now < network.down_until:
            raise ConnectionRefusedError("the server is restarting")
        connection = Connection()
        connection.connection_made(Link(network, loop, connection))
        return connection


class Link(asyncio.Transport):
    """One connection. It keeps the order of what it carries, so messages overtake only on different ones."""

    def __init__(self, network: Network, loop: Loop, connection: Connection) -> None:
        super().__init__()
        self.loop = loop
        self.watch: Watch | None = None
        self.loses_event: Callable[[], bool] = bool  # is asked about the next one
        self._network = network
        self._scheduler = network.scheduler
        self._connection = connection
        self._free_at = 0.0
        self._is_closed = self._is_hung_up = False  # by the client, and by the server
        network.links[self] = None

    # The client's end

    def write(self, data: Any) -> None:
        network, process = self._network, self.loop.process
        if not process.is_alive or self._is_hung_up:
            return
        exchange = Exchange(process, Call.parse(data), process.now())
        for tap in network.taps:
            tap.sent(exchange)
        fate = network.fate_of(exchange)
        if fate.arrives:  # also if the client hangs up meanwhile
            self._scheduler.at(self._arrival() + fate.request_delay, self._serve, exchange, fate)
        if fate.refusal:
            self._send(fate.refusal.message, exchange, fate.refusal)

    def is_closing(self) -> bool:
        return self._is_closed

    def abort(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self.hang_up()
            self.loop.call_soon(self._connection.connection_lost, None)

    def pause_reading(self) -> None:
        """Nothing here is large."""

    resume_reading = pause_reading

    # What happens to it

    def stall(self, until: float) -> None:
        self._free_at = max(self._free_at, until)

    def reset(self) -> None:
        self.hang_up()
        self._scheduler.at(self._arrival(), self.abort, loop=self.loop)

    def hang_up(self) -> None:
        self._is_hung_up = True
        self._network.links.pop(self, None)
        if self.watch:
            self._network.server.end(self.watch)

    # The server's end

    def _serve(self, exchange: Exchange, fate: Fate) -> None:
        network, call = self._network, exchange.call
        if self._scheduler.now < network.down_until or (self._is_hung_up and not call.is_write):
            return
        network.note_arrival(exchange)
        self.stall(self._scheduler.now + fate.answer_delay)
        if call.is_watch:
            self._send(STREAM_BEGINS)
            self.watch = network.server.watch(call, self._tell)
        else:
            network.serving = exchange
            answer = network.server.answer(call)
            network.serving = None
            if not (fate.refusal or fate.resets):
                self._send(answer.message, exchange, answer)
        if fate.resets:
            self.reset()

    def _tell(self, change: str, obj: bytes) -> None:
        if change == "ERROR":
            self._send(event_in_stream(change, obj) + STREAM_ENDS)
        elif change != "BOOKMARK" and self.loses_event():
            self.loses_event = bool
        else:
            self._send(event_in_stream(change, obj))

    def _arrival(self) -> float:
        self.stall(self._scheduler.now + self._network.latency())
        return self._free_at

    def _send(self, data: bytes, exchange: Exchange | None = None, answer: Answer | None = None) -> None:
        if not self._is_hung_up:
            when = self._arrival()
            self._scheduler.at(when, self._deliver, when, data, exchange, answer, loop=self.loop)

    def _deliver(self, when: float, data: bytes, exchange: Exchange | None, answer: Answer | None) -> None:
        if self._is_closed:
            return
        if exchange:
            exchange.answer, exchange.was_read_late = answer, self._scheduler.now > when
            for tap in self._network.taps:
                tap.answered(exchange)
        self._connection.data_received(data)
