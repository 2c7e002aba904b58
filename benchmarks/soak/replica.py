"""One replica, the proxy that it talks through, and the faults that can befall the two."""

import asyncio
import os
import random
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from standfast.kinds.base.wire import Json
from standfast.testing import Exchange, FaultProxy
from standfast.testing.drills.objects import Lock, is_work
from standfast.testing.proxy import Forward
from standfast.testing.replica import ReplicaProcess

from .checks import Edits, Leaders, Usage
from .schedule import Kind

_LOCK = Lock("leases", "default", "tallies")
_FLAGS = ["--lease-duration=6s", "--renew-deadline=4s", "--retry-period=500ms", "--grace=5s", "-n", "default"]
_TERMINATION_GRACE = 10.0
_REFUSALS = [(429, "TooManyRequests"), (500, "InternalError"), (503, "ServiceUnavailable")]
_SHARE_HIT = 0.5  # of events that are dropped, or requests that are refused


@dataclass(frozen=True)
class Record:
    """What all replicas report to."""

    now: Callable[[], float]
    leaders: Leaders
    edits: Edits


class Replica:
    def __init__(
        self, name: str, operator: str, proxy: FaultProxy, log: Path, record: Record, seed: int
    ) -> None:
        self.name = name
        self.own_exits: list[str] = []
        self._command = ["run", operator, f"--identity={name}", *_FLAGS]
        self._proxy, self._log, self._record = proxy, log, record
        self._chance = random.Random(f"{seed} {name}")
        self._until = dict.fromkeys(Kind, 0.0)
        self._turn = asyncio.Lock()  # a process is frozen, cut off or ended by one fault at a time
        proxy.on_request, proxy.on_event = self._on_request, self._on_event
        self.process = self._start()

    async def keep_running(self) -> None:
        """As a kubelet would."""
        while True:
            await asyncio.sleep(0.2)
            async with self._turn:
                if (status := self.process.poll()) is not None:
                    said = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                    self.own_exits.append(f"At {self._record.now():.0f} s, with status {status}: {said}")
                    self.process = self._start()

    def usage(self) -> Usage:
        folder = Path(f"/proc/{self.process.pid}")
        pages = int((folder / "statm").read_text().split()[1])
        return Usage(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, len(list((folder / "fd").iterdir())))

    async def suffer(self, kind: Kind, seconds: float) -> None:
        """Returns when the fault is over."""
        match kind:
            case Kind.SIGTERM | Kind.SIGKILL:
                async with self._turn:
                    if kind is Kind.SIGTERM:
                        await asyncio.to_thread(self.process.stop, _TERMINATION_GRACE)
                    self.process.kill()
                    self.process = self._start()
            case Kind.FREEZE:
                async with self._turn:
                    self.process.send_signal(signal.SIGSTOP)
                    await asyncio.sleep(seconds)
                    self._record.leaders.thawed(self.name, self._record.now())
                    self.process.send_signal(signal.SIGCONT)
            case Kind.CUT_OFF:
                async with self._turn:
                    self._proxy.cut_off()
                    await asyncio.sleep(seconds)
                    self._proxy.reconnect()
            case Kind.SILENT_WATCHES:
                self._proxy.silence_watches()
            case Kind.EXPIRED_WATCHES:
                self._proxy.expire_watches()
            case _:
                self._until[kind] = max(self._until[kind], self._record.now() + seconds)
                if kind is Kind.EMPTY_WATCHES:
                    self._proxy.expire_watches()  # or those that are open might outlast the fault
                await asyncio.sleep(seconds)

    def _start(self) -> ReplicaProcess:
        return ReplicaProcess(self._command, kubeconfig=self._proxy.kubeconfig, log_file=self._log)

    def _has(self, kind: Kind) -> bool:
        return self._record.now() < self._until[kind]

    async def _on_request(self, request: web.Request, forward: Forward) -> web.StreamResponse:
        exchange, arrived = self._proxy.exchange_of(request), self._record.now()
        self._proxy.exchanges.clear()  # each is judged here, so none need be kept
        if is_work(exchange, _LOCK):
            self._record.leaders.wrote(self.name, arrived, str(exchange))
        if self._has(Kind.LEASE_BLOCKED) and exchange.resource == "leases":
            await asyncio.sleep(self._until[Kind.LEASE_BLOCKED] - arrived)
            return self._proxy.hang_up(request)
        if self._has(Kind.EMPTY_WATCHES) and exchange.verb == "watch":
            return web.Response(content_type="application/json")
        if self._has(Kind.ERRORS) and self._chance.random() < _SHARE_HIT:
            code, reason = self._chance.choice(_REFUSALS)
            return self._proxy.refusal(code, reason, headers={"Retry-After": "1"} if code == 429 else None)
        try:
            return await forward()
        finally:
            self._note_outcome(exchange, arrived)

    def _note_outcome(self, exchange: Exchange, arrived: float) -> None:
        if _LOCK.is_held_by(exchange):
            self._record.leaders.held(self.name, arrived)
        elif _LOCK.is_released_by(exchange):
            self._record.leaders.released()
        elif (exchange.verb, exchange.resource) == ("delete", "configmaps") and exchange.status in (200, 404):
            self._record.edits.finalized(exchange.name)

    async def _on_event(self, request: web.Request, event: Json) -> Json | None:
        if self._has(Kind.LEASE_BLOCKED) and request.path.endswith("/leases"):
            return None
        return None if self._has(Kind.DROPPED_EVENTS) and self._chance.random() < _SHARE_HIT else event
