"""One run of the operator, from an empty cluster to an empty cluster. Drills are written in its steps."""

import asyncio
import base64
import contextlib
import functools
import inspect
import itertools
import math
import os
import signal
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal

from aiohttp import web

from standfast.client.address import Key
from standfast.kinds.base.wire import Json
from standfast.process import ChildProcess, describe_exit
from standfast.support import clock
from standfast.support.redaction import note_secret, redact
from standfast.support.waiting import running
from standfast.testing.drills.end_state import Expectation, Run, is_starting, needs_a_node, summary
from standfast.testing.drills.garbage import collectable, finishable
from standfast.testing.drills.inputs import Failed, TimelineEntry, serves_webhooks
from standfast.testing.drills.objects import Address, Lock, is_of_a_member, is_work
from standfast.testing.drills.replica import Replica, own_environment
from standfast.testing.drills.setup import Evidence, Setup
from standfast.testing.proxy import Exchange, FaultProxy, Forward

_LEAST_TIME_TO_START = 30.0
_TIME_TO_WATCH = 3.0  # an operator that polls never does
_TIME_FOR_PODS = 30.0
_LULL = 0.3
_RESTART_PAUSE = 1.0
_MOST_ROUNDS = 20  # of collecting, since an operator may make its garbage again as fast
_TIME_TO_SEE_WEBHOOKS = 0.5  # the server reads their configurations from a cache


OnRequest = Callable[[Replica, web.Request, Forward], Awaitable[web.StreamResponse]]


class Trials:
    """Those of one drill."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.evidence = Evidence()

    def new(self) -> contextlib.AbstractAsyncContextManager["Trial"]:
        return Trial(self.setup, self.evidence).running()


class Trial:
    def __init__(self, setup: Setup, evidence: Evidence) -> None:
        evidence.timeline = []
        self.setup = setup
        self.replicas: list[Replica] = []
        self.samples: list[Address] = []
        self.applied: list[Json] = []  # the samples, as the server answered
        self.applied_at = math.inf  # when they first were
        self.changed_at = 0.0  # the last change that `settles` saw
        self.is_collecting = False
        # Which random values may get new ones. With "secrets", all but those in Secrets.
        self.rotation: Literal["none", "secrets", "any"] = "none"
        self._evidence = evidence
        self._began = clock.now()
        self._proxies = contextlib.AsyncExitStack()
        self._pods: list[Address] = []
        self._webhooks: list[Address] = []
        self._old: Replica | None = None
        self._seen: dict[str, Json] = {}
        self._last_exit = ""
        self._writes_seen = 0
        if setup.webhooks:
            setup.webhooks.ports = lambda: [each.webhook_port for each in reversed(self.replicas)]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Trial"]:
        try:
            async with running(self._restart_the_dead()):
                yield self
        finally:
            self._record()
            try:
                for replica in self.replicas:  # it lives on for now, since reading may take its webhook
                    replica.proxy.cut_off()
                await self._clear()
            finally:
                for replica in self.replicas:
                    replica.kill()
                await self._proxies.aclose()
            await self._clear()  # what was on its way

    @property
    def subjects(self) -> list[Address]:
        return [self.samples[place] for place in self.setup.subjects]

    def note(self, what: str, who: str = "drill") -> None:
        self._evidence.timeline.append(TimelineEntry(clock.now() - self._began, who, what, True))

    def work_of(self, *replicas: Replica, since: float = 0.0) -> list[Exchange]:
        """Their writes, or everyone's, other than to the lock and Events."""
        locks = self._locks
        return [
            each
            for each in self.exchanges(*replicas)
            if each.at >= since and all(is_work(each, lock) for lock in locks)
        ]

    @property
    def _locks(self) -> list[Lock | None]:
        return [self.lock, *([Lock.first_taken(self._old.proxy.exchanges)] if self._old else [])]

    @property
    def lock(self) -> Lock | None:
        if not self.setup.is_known:
            self.setup.lock = self.setup.lock or Lock.first_taken(self.exchanges())
        return self.setup.lock

    def led_since(self, replica: Replica) -> float | None:
        lock = self.lock
        return next((each.at for each in replica.proxy.exchanges if lock and lock.is_held_by(each)), None)

    @property
    def shares(self) -> bool:
        return any(map(is_of_a_member, self.exchanges()))

    def dropped_at(self, replica: Replica) -> float | None:
        """When it last ceased to be among the replicas that share."""
        lock, dropped_at, was_member = self.lock, None, False
        for each in self.exchanges():
            if lock and (members := lock.members_in(each)) is not None:
                dropped_at = each.at if was_member and replica.name not in members else dropped_at
                was_member = replica.name in members
        return dropped_at

    async def until(
        self, look: Callable[[], object], failure: str, timeout: float | None = None, pause: float = 0.02
    ) -> None:
        timeout = self.setup.inputs.timeout if timeout is None else timeout
        give_up = clock.now() + timeout
        while True:
            found = look()
            if await found if inspect.isawaitable(found) else found:
                return
            if clock.now() >= give_up:
                raise Failed(f"{failure} within {timeout:g} s.{self._last_exit}")
            await asyncio.sleep(pause)

    async def add_pod(self, name: str) -> Address:
        spec = {"containers": [{"name": "operator", "image": "none"}], "schedulerName": "none"}
        metadata = {"name": name, "namespace": self.setup.inputs.namespace}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self._pods.append(await self.setup.objects.apply(pod))
        return self._pods[-1]

    async def start(self, command: Sequence[str] = (), on_request: OnRequest | None = None) -> Replica:
        """Returns once it has reached the server, and has loaded what it loads."""
        name = f"replica-{len(self.replicas) + 1}"
        await self.add_pod(name)
        folder = Path(tempfile.mkdtemp(dir=self.setup.folder))
        proxy = await self._proxies.enter_async_context(FaultProxy(self.setup.plane, folder))
        inputs, webhooks = self.setup.inputs, self.setup.webhooks
        certificates = str(webhooks.certificates) if webhooks else ""
        if inputs.account:
            proxy.act_as(f"system:serviceaccount:{inputs.account.namespace}:{inputs.account.name}")
        self.replicas.append(
            replica := Replica(name, inputs, proxy, folder, command or inputs.command, certificates)
        )
        if on_request:
            proxy.on_request = functools.partial(on_request, replica)
        self.note("starts", name)

        def has_called() -> bool:
            if (command or not self.setup.is_known) and (status := replica.process.poll()) is not None:
                raise Failed(f"The command {describe_exit(status)}:\n{replica.log_tail}")
            return bool(proxy.exchanges)

        patience = max(self.setup.inputs.timeout, _LEAST_TIME_TO_START)
        await self.until(has_called, "The command did not use its KUBECONFIG", patience)
        return replica

    async def start_leader(self, on_request: OnRequest | None = None) -> Replica:
        replica = await self.start(on_request=on_request)
        await self.takes_over(replica)
        if self.setup.webhooks and not self._webhooks:
            await self.switch_webhooks_on(self.setup.inputs.webhooks)
        return replica

    async def start_converged(self) -> Replica:
        replica = await self.start_leader()
        await self.apply_samples()
        await self.converges()
        return replica

    async def start_old(self, command: Sequence[str], webhooks: Sequence[Json]) -> Replica:
        """It may take another lock, or none."""
        self._old = replica = await self.start(command)
        await self._loads(replica)
        if self.setup.webhooks and serves_webhooks(command):
            await self.switch_webhooks_on(webhooks)
        return replica

    @contextlib.asynccontextmanager
    async def down(self, leader: Replica) -> AsyncIterator[None]:
        """It hears nothing of the block, and is then replaced. Until then its webhooks answer."""
        leader.proxy.cut_off()
        self.note("cuts the leader off")
        yield
        leader.kill()
        self.note("kills it")
        await self.remove_lock()
        await self.start_leader()

    async def switch_webhooks_on(self, webhooks: Sequence[Json]) -> None:
        objects = self.setup.objects
        await objects.remove(self._webhooks)
        self._webhooks = [await objects.apply(objects.prepare(each)) for each in webhooks]
        await asyncio.sleep(_TIME_TO_SEE_WEBHOOKS if self._webhooks else 0)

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
        await self._loads(replica)

    async def _loads(self, replica: Replica) -> None:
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
        for lock in filter(None, self._locks):
            group = "coordination.k8s.io" if lock.is_lease else ""
            names = {lock.name, *(each.name for each in self.exchanges() if is_of_a_member(each))}
            await self.setup.objects.remove(
                [Address.of(group, "v1", lock.resource, Key(lock.namespace, name)) for name in names]
            )

    async def apply_samples(
        self, samples: list[Json] | None = None, note: str = "applies the samples"
    ) -> None:
        """Raises `UsageError` if the server refuses one."""
        self.note(note)
        self.applied_at, self.applied = min(self.applied_at, clock.now()), []
        addresses = []
        for manifest in samples or self.setup.inputs.samples:
            address, answer = await self.setup.objects.store(manifest)
            addresses.append(address)
            self.applied.append(answer)
            self.samples = list(dict.fromkeys([*addresses, *self.samples]))

    async def state(self) -> list[Json]:
        """While `is_collecting`, what the garbage collector would remove is removed first."""
        objects = self.setup.objects
        self.setup.written |= {
            Address.written_by(each) for each in self.work_of() if each.answer and each.name
        }
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            found = await objects.locate_all({*self.samples, *self.setup.written} - set(self._pods))
            state = [obj for _, obj in found.values()]
            _note_secrets(state)
            self._seen |= {uid: obj for uid, (_, obj) in found.items()}
            doomed = collectable(state, self._seen) if self.is_collecting else []
            finished = finishable(state) if self.is_collecting else []
            if not (rounds_left and (doomed or finished)):
                break
            for address in (found[each["metadata"]["uid"]][0] for each in doomed):
                self.note(f"collects {address.kind.plural} {address.key}, as the garbage collector would")
                await objects.delete(address)
            await objects.remove([found[each["metadata"]["uid"]][0] for each in finished])
        return self.judged_part(state) if self.setup.is_known else state

    def judged_part(self, state: list[Json]) -> list[Json]:
        uids = self._bystanders
        return [each | {"status": None} if each["metadata"]["uid"] in uids else each for each in state]

    @property
    def _bystanders(self) -> set[str]:
        """The UIDs of workloads among the samples that the operator does not serve, such as its database."""
        return {
            each["metadata"]["uid"]
            for place, each in enumerate(self.applied)
            if needs_a_node(each) and place not in self.setup.subjects
        }

    @property
    def history(self) -> list[Json]:
        answers = (each.answer for each in self.work_of() if each.answer and each.verb != "delete")
        return [each for each in answers if "kind" in each and "uid" in each.get("metadata", ())]

    async def settles(self) -> Run:
        """Waits until nothing has changed for a while."""
        began, state = clock.now(), await self.state()
        self.changed_at = clock.now()
        while clock.now() < self.changed_at + self._patience_with(state):
            await self._next_look()
            last, state = state, await self.state()
            if changes := Expectation.learned_from(last, last).differences(state):
                self.changed_at = clock.now()
                if self.changed_at > began + self.setup.inputs.timeout:
                    raise Failed(f"It never settles, even without faults: {changes[0]}.", changes)
        return Run(state, self.history)

    def _patience_with(self, state: list[Json]) -> float:
        """Nothing changes while Pods start, which takes long on a busy machine. Some never do."""
        awaits_pods = self.setup.inputs.has_node and any(map(is_starting, state))
        return max(self.setup.quiet, _TIME_FOR_PODS if awaits_pods else 0)

    async def converges(
        self, wanted: Expectation | None = None, unless: Callable[[list[Json]], bool] | None = None
    ) -> float:
        """How many seconds it took to reach the end state, in which it must then stay for a while.

        A state for which `unless` holds for that long also ends the wait.
        """
        began, since, expected = clock.now(), None, wanted or self.setup.expected
        while True:
            differences, now = expected.differences(state := await self.state()), clock.now()
            since = None if differences and not (unless and unless(state)) else since or now
            if since and now >= since + self.setup.quiet:
                break
            if not since and now >= began + self.setup.inputs.timeout:
                raise self.failure(differences)
            await self._next_look()
        if self.rotation != "any":
            only_secrets = self.rotation == "secrets"
            if rotated := expected.rotations(self.history, only_secrets=only_secrets):
                raise Failed(f"{summary(rotated)}.", rotated)
        if wanted is None:
            await self.check_assertion()
        return since - began

    async def _next_look(self) -> None:
        """Soon after a write of the operator's. Otherwise seldom, since looking is most of a drill's cost."""
        for _ in range(5):
            await asyncio.sleep(0.1)
            writes = sum(bool(each.answer) for one in self.replicas for each in one.proxy.exchanges)
            if writes != self._writes_seen:
                self._writes_seen = writes
                return

    def failure(self, differences: Sequence[str]) -> Failed:
        return Failed(
            f"After {self.setup.inputs.timeout:g} s, {summary(differences)}.{self._last_exit}", differences
        )

    async def check_assertion(self) -> None:
        if not (command := self.setup.inputs.assertion):
            return
        # It may ask a bystander, for whose start no drill waits.
        give_up = clock.now() + (self.setup.inputs.timeout if self._bystanders else 0)
        while failure := await self._failure_of(command):
            if clock.now() >= give_up:
                raise Failed(failure)
            await asyncio.sleep(_RESTART_PAUSE)

    async def _failure_of(self, command: str) -> str | None:
        output, kubeconfig = self.setup.folder / "assertion.log", str(self.setup.plane.kubeconfig)
        path = os.pathsep.join([str(self.setup.plane.binary("kubectl").parent), os.environ.get("PATH", "")])
        output.write_bytes(b"")
        env = own_environment() | {"KUBECONFIG": kubeconfig, "PATH": path}
        with ChildProcess(["sh", "-c", command], stdout=output, stderr=output, env=env) as process:
            await self.until(lambda: process.poll() is not None, "The --assert command did not end")
            if status := process.poll():
                said = redact(output.read_text(errors="replace"))[-500:].strip()
                return f"The --assert command {describe_exit(status)}. {said}".strip()
        return None

    def children(self, since: float = 0.0) -> list[Address]:
        made = [each for each in self.work_of(since=since) if each.status == 201 and not each.subresource]
        return [
            each
            for each in dict.fromkeys(map(Address.written_by, made))
            if each.kind.plural != "customresourcedefinitions"
        ]

    def exchanges(self, *replicas: Replica) -> list[Exchange]:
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
        _note_secrets(self.history)
        logs = [f"{each.name}:\n{tail}" for each in self.replicas[-2:] if (tail := each.log_tail)]
        self._evidence.log = "\n".join(logs)
        if self.setup.inputs.account:
            self._evidence.refusals |= dict.fromkeys(refusals_in(self.exchanges()))
        for replica in self.replicas:
            took_lock_at = self.led_since(replica)
            for each in replica.proxy.exchanges:
                text, is_notable = _told(each, self.lock, each.at == took_lock_at)
                self._evidence.timeline.append(
                    TimelineEntry(each.at - self._began, replica.name, text, is_notable)
                )

    async def _clear(self) -> None:
        await self.setup.objects.remove(self._webhooks)
        await self.remove_lock()
        await self.setup.objects.remove([*self.samples, *self.children(), *self._pods])


def refusals_in(exchanges: Sequence[Exchange]) -> list[str]:
    """Not what was granted at another time: a server that has just started refuses everything."""

    def asked(exchange: Exchange) -> tuple[str, str]:
        # A new object's name is known only from the answer, and no rule can name it.
        is_new = exchange.verb == "create" and not exchange.subresource
        return _right_for(exchange), "" if is_new else exchange.name

    granted = {asked(each) for each in exchanges if 0 < each.status < 400}
    return [_right_for(each) for each in exchanges if each.status == 403 and asked(each) not in granted]


def _note_secrets(objects: Sequence[Json]) -> None:
    """The operator's log may hold them, and so may its other objects."""
    for secret in (each for each in objects if each["kind"] == "Secret"):
        for encoded in (secret.get("data") or {}).values():
            note_secret(base64.b64decode(encoded))


def _right_for(exchange: Exchange) -> str:
    resource = f"{exchange.resource}.{exchange.group}" if exchange.group else exchange.resource
    what = "/".join(filter(None, (resource, exchange.subresource))) or exchange.path
    return f"{exchange.verb} {what}" + (f" in namespace {exchange.namespace}" if exchange.namespace else "")


def _told(exchange: Exchange, lock: Lock | None, takes_lock: bool) -> tuple[str, bool]:
    result = ", ".join(filter(None, (str(exchange.status or ""), exchange.fault))) or "no answer"
    text = f"{exchange} → {result}"
    if takes_lock or (lock and lock.is_released_by(exchange)):
        return f"{'takes' if takes_lock else 'releases'} the lock: {text}", True
    is_routine = (lock and lock.is_touched_by(exchange)) or (exchange.verb == "get" and not exchange.fault)
    return text, not is_routine
