"""One soak, from the first replica to the verdict."""

import asyncio
import collections
import contextlib
import shutil
import statistics
from dataclasses import dataclass
from pathlib import Path

from standfast import Client
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.support import clock
from standfast.testing import ControlPlane, FaultProxy

from .checks import Edits, Leaders, Usage, growth, warm_and_last
from .replica import Record, Replica
from .schedule import REPLICAS, Fault, Kind, schedule
from .tallies import Tally
from .workload import Workload

_SHORTEST_FOR_FLATNESS = 300.0  # before that, a replica is still warming up
_SAMPLE_PAUSE = 1.0


@dataclass(frozen=True)
class Options:
    seed: int
    seconds: float
    faults_per_minute: float
    patience: float
    operator: str
    logs: Path
    shares: bool = False


class Soak:
    def __init__(self, plane: ControlPlane, client: Client, options: Options) -> None:
        self._plane, self._client, self._options = plane, client, options
        self._began = clock.now()
        self._record = Record(lambda: clock.now() - self._began, Leaders(), Edits(), options.shares)
        self._workload = Workload(client, self._record, options.seed)
        self._replicas: list[Replica] = []
        self._faults: collections.Counter[Kind] = collections.Counter()
        self._restarting = asyncio.Lock()
        self._samples: list[Usage] = []
        self._samples_leading = 0

    @property
    def _survivor(self) -> Replica:
        """Never ended, so that what it leaks adds up."""
        return self._replicas[0]

    async def run(self, scratch: Path) -> list[str]:
        """Prints the figures, and returns the broken promises."""
        await install_crds(self._client, crds_for([Tally]))
        async with contextlib.AsyncExitStack() as stack:
            for number in range(REPLICAS):
                folder = scratch / f"replica-{number}"
                folder.mkdir()
                await self._add_replica(stack, folder)
            await self._workload.populate()
            await self._settle()
            if not self._record.edits.problems:
                self._record.edits.waits.clear()
                await self._disturb()
        self._print_figures()
        return self._failures()

    async def _add_replica(self, stack: contextlib.AsyncExitStack, folder: Path) -> None:
        options, proxy = self._options, await stack.enter_async_context(FaultProxy(self._plane, folder))
        log = options.logs / f"{folder.name}.log"
        log.write_text("")
        replica = Replica(folder.name, options.operator, proxy, log, self._record, options.seed)
        stack.callback(lambda: replica.process.kill())
        self._replicas.append(replica)
        started = "Serving" if options.shares else "Leading" if replica is self._survivor else "Standing by"
        await replica.process.logs(started, timeout=60)

    async def _disturb(self) -> None:
        options, start = self._options, self._record.now()
        async with asyncio.TaskGroup() as background:
            chores = [background.create_task(each.keep_running()) for each in self._replicas]
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._workload.work(until=start + options.seconds))
                tasks.create_task(self._sample(until=start + options.seconds))
                for fault in schedule(options.seed, options.seconds, options.faults_per_minute):
                    await asyncio.sleep(start + fault.at - self._record.now())
                    tasks.create_task(self._inject(fault))
            await self._settle()
            for chore in chores:
                chore.cancel()

    async def _inject(self, fault: Fault) -> None:
        self._faults[fault.kind] += 1
        match fault.kind:
            case Kind.SERVER_RESTART:
                self._announce(fault.kind)
                async with self._restarting:
                    await asyncio.to_thread(self._plane.restart_apiserver)
            case Kind.CHILD_EDITED | Kind.CHILD_DELETED:
                self._announce(fault.kind)
                await self._workload.damage_a_child(delete=fault.kind is Kind.CHILD_DELETED)
            case Kind.HISTORIES:
                self._announce(fault.kind)
                await self._workload.give_children_a_history()
            case Kind.ORPHANING:
                self._announce(fault.kind)
                await self._workload.orphan_children()
            case Kind.RESTORE:
                async with self._restarting:
                    await self._lose_history(fault.seconds)
            case _:
                replica = self._victim(fault)
                role = "leader" if replica.name == self._record.leaders.holder else "standby"
                self._announce(f"{fault.kind}: {replica.name}, {role}")
                await replica.suffer(fault.kind, fault.seconds)

    async def _lose_history(self, seconds: float) -> None:
        leaders = self._record.leaders
        term = leaders.holder, leaders.changes, leaders.moves
        self._announce("etcd snapshot")
        snapshot, wanted = await self._workload.back_up(self._plane._snapshot_etcd)
        await asyncio.sleep(seconds)
        async with self._workload.going_back(wanted):
            self._announce(Kind.RESTORE)
            if term != (leaders.holder, leaders.changes, leaders.moves):
                leaders.term_erased(self._record.now())
            await asyncio.to_thread(self._plane._restore_etcd, snapshot)
        await asyncio.to_thread(shutil.rmtree, snapshot)

    def _victim(self, fault: Fault) -> Replica:
        is_fatal = fault.kind in (Kind.SIGTERM, Kind.SIGKILL)
        eligible = [each for each in self._replicas if not (is_fatal and each is self._survivor)]
        leader = next((each for each in eligible if each.name == self._record.leaders.holder), None)
        return leader if leader and fault.prefers_leader else eligible[fault.replica % len(eligible)]

    def _announce(self, what: str) -> None:
        print(f"{self._record.now():7.1f} s  {what}", flush=True)

    async def _sample(self, until: float) -> None:
        while self._record.now() < until:
            with contextlib.suppress(OSError):  # it has exited, which is a failure of its own
                self._samples.append(self._survivor.usage())
                self._samples_leading += self._record.leaders.holder == self._survivor.name
            await asyncio.sleep(_SAMPLE_PAUSE)

    async def _settle(self) -> None:
        give_up = clock.now() + self._options.patience
        await self._workload.look()
        while self._record.edits.problems and clock.now() < give_up:
            await asyncio.sleep(0.2)
            await self._workload.look()

    def _print_figures(self) -> None:
        leaders, waits = self._record.leaders, self._record.edits.waits
        print(f"\nFaults: {self._faults.total()} ({_counted(self._faults)})")
        print(f"Changes: {self._workload.done.total()} ({_counted(self._workload.done)})")
        print(f"Writes: {leaders.writes.total()} ({_counted(leaders.writes)})")
        print(f"Changes of leader: {leaders.changes - 1}")
        if self._options.shares:
            print(f"Moves of a bucket: {leaders.moves}")
        tolerated = f"{leaders.tolerated} tolerated at a thaw and {leaders.tolerated_at_restores} at restores"
        print(f"Writes out of turn: {leaders.overlaps}, besides {tolerated}")
        print(f"Wanted children that were deleted: {self._record.edits.destroyed}")
        print(f"Objects not as last edited: {len(self._record.edits.problems)}")
        if waits:
            median = statistics.median(waits.elements())
            print(f"From a change to its being served: median {median:.1f} s, worst {max(waits):.1f} s")
        for replica in self._replicas:
            for own_exit in replica.own_exits:
                print(f"{replica.name} exited by itself. {own_exit}")
        if self._samples:
            (warm, last), name = warm_and_last(self._samples), self._survivor.name
            print(f"{name} held the lock {self._samples_leading / len(self._samples):.0%} of the time")
            print(f"{name} memory: {warm.mebibytes:.1f} MiB when warm, {last.mebibytes:.1f} MiB at the end")
            curve = self._samples[:: max(len(self._samples) // 10, 1)]
            print(f"{name} memory over the run: {' '.join(f'{each.mebibytes:.1f}' for each in curve)}")
            print(f"{name} descriptors: {warm.descriptors} when warm, {last.descriptors} at the end")
        if self._options.seconds < _SHORTEST_FOR_FLATNESS:
            print(f"Growth is judged only in runs of {_SHORTEST_FOR_FLATNESS / 60:g} minutes or more.")

    def _failures(self) -> list[str]:
        edits, patience = self._record.edits, self._options.patience
        failures = [f"Overlap of leaders. {each}" for each in self._record.leaders.first_overlaps]
        failures += [f"Lost edit. {each}" for each in edits.problems]
        failures += [f"Lost child. {each}" for each in edits.first_destroyed]
        if max(edits.waits, default=0) > patience:
            failures.append(f"Late edit. One waited for more than {patience:g} s.")
        if self._survivor.own_exits:
            failures.append(f"{self._survivor.name} exited, so its memory and descriptors prove nothing.")
        elif self._samples and self._options.seconds >= _SHORTEST_FOR_FLATNESS:
            failures += growth(*warm_and_last(self._samples))
        return failures


def _counted(counts: collections.Counter[str] | collections.Counter[Kind]) -> str:
    return ", ".join(f"{what}: {count}" for what, count in sorted(counts.items()))
