"""One replica, the proxy that it talks through, and the faults that can befall the two."""

import asyncio
import random
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from benchmarks.work import memory_of
from standfast.client.address import Key
from standfast.kinds.base.wire import Json, parse
from standfast.leadership.lease import record as lease_record
from standfast.leadership.sharing.buckets import COUNT, bucket_of
from standfast.leadership.sharing.records import assignment_in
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


@dataclass
class Record:
    """What all replicas report to."""

    now: Callable[[], float]
    leaders: Leaders
    edits: Edits
    shares: bool = False
    lock_version: int = 0  # the latest that any proxy has seen
    lock_seen_at: float = 0.0


class Replica:
    def __init__(
        self, name: str, operator: str, proxy: FaultProxy, log: Path, record: Record, seed: int
    ) -> None:
        self.name = name
        self.own_exits: list[str] = []
        self._command = ["run", operator, f"--identity={name}", *_FLAGS, *["--share"] * record.shares]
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
        pid = self.process.pid
        return Usage(memory_of(pid), len(list(Path(f"/proc/{pid}/fd").iterdir())))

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
            self._record.leaders.wrote(self.name, arrived, str(exchange), self._bucket_of(exchange))
        if self._has(Kind.LEASE_BLOCKED) and exchange.resource == "leases":
            await asyncio.sleep(self._until[Kind.LEASE_BLOCKED] - arrived)
            return self._proxy.hang_up(request)
        if self._has(Kind.EMPTY_WATCHES) and exchange.verb == "watch":
            return web.Response(content_type="application/json")
        if self._has(Kind.ERRORS) and self._chance.random() < _SHARE_HIT:
            code, reason = self._chance.choice(_REFUSALS)
            return self._proxy.refusal(code, reason, headers={"Retry-After": "1"} if code == 429 else None)
        try:
            response = await forward()
        finally:
            self._note_outcome(exchange, arrived)
        # The answer to a holder that is cut off may be seen late, but a member reads before it acts.
        is_read = (exchange.verb, exchange.name, exchange.status) == ("get", _LOCK.name, 200)
        if is_read and isinstance(response, web.Response) and isinstance(response.body, bytes):
            self._note_assignment(parse(response.body), arrived, since=self._record.now())
        return response

    def _bucket_of(self, exchange: Exchange) -> int | None:
        """A child is named after its object."""
        if not self._record.shares:
            return None
        name = exchange.name or parse(exchange.body)["metadata"]["name"]
        return bucket_of(Key(exchange.namespace, name.partition(".")[0]))

    def _note_assignment(self, lease: Json, arrived: float, since: float) -> None:
        record, lock = self._record, lease_record.Record.parse(lease)
        # Answers come in any order, and a restore takes versions back.
        if record.shares and (int(lock.version) > record.lock_version or arrived > record.lock_seen_at):
            record.lock_version, record.lock_seen_at = int(lock.version), record.now()
            assignment = assignment_in(lock)
            for bucket in range(COUNT):
                if owner := assignment and assignment.owner_of(bucket):
                    record.leaders.held(owner.partition("_")[0], since, bucket)
                else:
                    record.leaders.released(bucket)

    def _note_outcome(self, exchange: Exchange, arrived: float) -> None:
        if exchange.answer and (exchange.resource, exchange.name) == (_LOCK.resource, _LOCK.name):
            self._note_assignment(exchange.answer, arrived, since=arrived)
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
