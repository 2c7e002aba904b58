"""One run of the operator, from an empty cluster to an empty cluster. Drills are written in its steps."""

import asyncio
import contextlib
import inspect
import itertools
import math
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path

from standfast.client.address import Key
from standfast.kinds.base.wire import Json
from standfast.process import describe_exit
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing.drills.end_state import Expectation, summary
from standfast.testing.drills.inputs import Failed, Inputs, TimelineEntry
from standfast.testing.drills.objects import Address, Lock, Objects, is_work
from standfast.testing.drills.replica import Replica
from standfast.testing.plane.control_plane import ControlPlane
from standfast.testing.proxy import Exchange, FaultProxy

_LEAST_TIME_TO_START = 30.0
_TIME_TO_WATCH = 3.0  # an operator that polls never does
_LULL = 0.3
_RESTART_PAUSE = 1.0


@dataclass
class Setup:
    """What all trials of one check share, and what the first ones have shown."""

    inputs: Inputs
    plane: ControlPlane
    objects: Objects
    folder: Path
    quiet: float
    expected: Expectation = field(default_factory=Expectation)
    lock: Lock | None = None
    lease_seconds: float = 0.0
    writes: int = 0
    is_known: bool = False
    written: set[Address] = field(default_factory=set)


class Trial:
    def __init__(self, setup: Setup, timeline: list[TimelineEntry]) -> None:
        timeline.clear()  # of several trials in a drill, the last is shown
        self.setup = setup
        self.replicas: list[Replica] = []
        self.samples: list[Address] = []
        self._timeline = timeline
        self._began = clock.now()
        self._proxies = contextlib.AsyncExitStack()
        self._pods: list[Address] = []
        self._last_exit = ""

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Trial"]:
        try:
            async with running(self._restart_the_dead()):
                yield self
        finally:
            for replica in self.replicas:
                replica.kill()
            self._record()
            await self._proxies.aclose()
            await self._clear()

    def note(self, what: str, who: str = "drill") -> None:
        self._timeline.append(TimelineEntry(clock.now() - self._began, who, what, True))

    def work_of(self, *replicas: Replica, since: float = 0.0) -> list[Exchange]:
        """Their writes, or everyone's, other than to the lock and Events."""
        return [each for each in self._exchanges(*replicas) if each.at >= since and is_work(each, self.lock)]

    @property
    def lock(self) -> Lock | None:
        if not self.setup.is_known:
            self.setup.lock = self.setup.lock or Lock.first_taken(self._exchanges())
        return self.setup.lock

    def led_since(self, replica: Replica) -> float | None:
        lock = self.lock
        return next((each.at for each in replica.proxy.exchanges if lock and lock.is_held_by(each)), None)

    async def until(self, look: Callable[[], object], failure: str, timeout: float | None = None) -> None:
        timeout = self.setup.inputs.timeout if timeout is None else timeout
        give_up = clock.now() + timeout
        while True:
            found = look()
            if await found if inspect.isawaitable(found) else found:
                return
            if clock.now() >= give_up:
                raise Failed(f"{failure} within {timeout:g} s.{self._last_exit}")
            await asyncio.sleep(0.02)

    async def add_pod(self, name: str) -> Address:
        spec = {"containers": [{"name": "operator", "image": "none"}]}
        self._pods.append(
            await self.setup.objects.apply(
                {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
            )
        )
        return self._pods[-1]

    async def start(self) -> Replica:
        """Returns once it has reached the server, and has loaded what it loads."""
        name = f"replica-{len(self.replicas) + 1}"
        await self.add_pod(name)
        folder = Path(tempfile.mkdtemp(dir=self.setup.folder))
        proxy = await self._proxies.enter_async_context(FaultProxy(self.setup.plane, folder))
        self.replicas.append(replica := Replica(name, self.setup.inputs, proxy, folder))
        self.note("starts", name)

        def has_called() -> bool:
            if not self.setup.is_known and (status := replica.process.poll()) is not None:
                raise Failed(f"The command {describe_exit(status)}:\n{replica.log_tail}")
            return bool(proxy.exchanges)

        patience = max(self.setup.inputs.timeout, _LEAST_TIME_TO_START)
        await self.until(has_called, "The command did not use its KUBECONFIG", patience)
        return replica

    async def start_leader(self) -> Replica:
        replica = await self.start()
        await self.takes_over(replica)
        return replica

    async def start_standby(self) -> Replica | None:
        """`None` for an operator that takes no lock."""
        if (lock := self.lock) is None:
            return None
        replica = await self.start()
        await self.until(
            lambda: any(map(lock.is_touched_by, replica.proxy.exchanges)),
            "The standby did not look at the lock",
        )
        return replica

    async def takes_over(self, replica: Replica, timeout: float | None = None) -> None:
        """Waits until it leads, and has started watching."""
        if self.lock:
            await self.until(
                lambda: self.led_since(replica), f"{replica.name} did not take the lock", timeout
            )
        began = clock.now()

        def has_settled() -> bool:
            """A list that is still to come would hide a fault in the watches."""
            lock, now = self.lock, clock.now()
            others = [each for each in replica.proxy.exchanges if not (lock and lock.is_touched_by(each))]
            if not any(each.verb == "watch" and each.resource != "leases" for each in others):
                return now > began + _TIME_TO_WATCH
            lull = max(_LULL, self.setup.inputs.quiet / 2)
            return now > min(max(others[-1].at, began) + lull, began + _TIME_TO_WATCH + 4 * lull)

        await self.until(has_settled, "It did not settle", math.inf)

    def terminate(self, replica: Replica) -> None:
        replica.is_wanted = False
        replica.process.send_signal(signal.SIGTERM)
        self.note(f"sends SIGTERM to {replica.name}")

    async def remove_lock(self) -> None:
        if lock := self.lock:
            group = "coordination.k8s.io" if lock.is_lease else ""
            await self.setup.objects.remove(
                [Address.of(group, "v1", lock.resource, Key(lock.namespace, lock.name))]
            )

    async def apply_samples(self) -> None:
        self.note("applies the samples")
        for manifest in self.setup.inputs.samples:
            self.samples.append(await self.setup.objects.apply(manifest))

    async def state(self) -> list[Json]:
        self.setup.written |= {
            Address.written_by(each) for each in self.work_of() if each.answer and each.name
        }
        return await self.setup.objects.read_all({*self.samples, *self.setup.written} - set(self._pods))

    async def converges(self) -> float:
        """How many seconds it took to reach the end state, in which it must then stay for a while."""
        began, since = clock.now(), None
        while True:
            differences, now = self.setup.expected.differences(await self.state()), clock.now()
            since = None if differences else since or now
            if since and now >= since + self.setup.quiet:
                return since - began
            if differences and now >= began + self.setup.inputs.timeout:
                took = self.setup.inputs.timeout
                raise Failed(f"After {took:g} s, {summary(differences)}.{self._last_exit}")
            await asyncio.sleep(0.1)

    def children(self) -> list[Address]:
        made = [each for each in self.work_of() if each.status == 201 and not each.subresource]
        return [
            each
            for each in dict.fromkeys(map(Address.written_by, made))
            if each.kind.plural != "customresourcedefinitions"
        ]

    def _exchanges(self, *replicas: Replica) -> list[Exchange]:
        chained = itertools.chain.from_iterable(each.proxy.exchanges for each in replicas or self.replicas)
        return sorted(chained, key=lambda each: each.at)

    async def _restart_the_dead(self) -> None:
        while True:
            await asyncio.sleep(_RESTART_PAUSE)
            for replica in self.replicas:
                if (
                    self.setup.is_known
                    and replica.is_wanted
                    and (status := replica.process.poll()) is not None
                ):
                    self.note(f"{describe_exit(status)}, and is started again", replica.name)
                    self._last_exit = f" {replica.name} {describe_exit(status)}: {replica.log_tail[-300:]}"
                    replica.start()

    def _record(self) -> None:
        for replica in self.replicas:
            took_lock_at = self.led_since(replica)
            for each in replica.proxy.exchanges:
                text, is_notable = _told(each, self.lock, each.at == took_lock_at)
                self._timeline.append(TimelineEntry(each.at - self._began, replica.name, text, is_notable))

    async def _clear(self) -> None:
        await self.remove_lock()
        await self.setup.objects.remove([*self.samples, *self.children(), *self._pods])


def _told(exchange: Exchange, lock: Lock | None, takes_lock: bool) -> tuple[str, bool]:
    result = ", ".join(filter(None, (str(exchange.status or ""), exchange.fault))) or "no answer"
    text = f"{exchange} → {result}"
    if takes_lock or (lock and lock.is_released_by(exchange)):
        return f"{'takes' if takes_lock else 'releases'} the lock: {text}", True
    is_routine = (lock and lock.is_touched_by(exchange)) or (exchange.verb == "get" and not exchange.fault)
    return text, not is_routine
