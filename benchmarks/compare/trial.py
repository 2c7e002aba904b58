"""One runtime at one work: its namespace, its processes, and ways to watch them from outside."""

import asyncio
import contextlib
import inspect
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.compare.runtimes import Runtime
from benchmarks.work import usage_of
from standfast import Client, Resource
from standfast.client.address import Collection
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.kinds.base.resource import kind_of
from standfast.process import describe_exit
from standfast.support import clock
from standfast.support.errors import StandfastError
from standfast.support.waiting import running
from standfast.testing import ControlPlane
from standfast.testing.replica import ReplicaProcess, eventually

_QUIET_SECONDS = 1.5
_QUIET_CPU = 0.035  # seconds: three clock ticks, enough to renew a lock
_WRITES = {"POST", "PUT", "PATCH", "APPLY", "DELETE"}
_COUNTED = {"widgets", "configmaps", "events"}  # so neither locks nor the server's own housekeeping


@dataclass
class Trial:
    runtime: Runtime
    plane: ControlPlane
    client: Client  # whose namespace is `namespace`
    namespace: str
    folder: Path
    processes: ExitStack
    timeout: float
    _started: int = field(default=0, init=False)

    def start(self, subject: str, **env: str) -> ReplicaProcess:
        self._started += 1
        replica = ReplicaProcess(
            self.runtime.command(subject, self.namespace, self._started - 1),
            program=[str(self.runtime.python)],
            kubeconfig=self.plane.kubeconfig,
            log_file=self.folder / f"{self._started}.log",
            env={**self.runtime.env, **env},
        )
        self.processes.callback(replica.kill)
        return replica

    async def holder(self) -> str:
        return await self.runtime.holder(self.client, self.namespace)

    async def until(
        self, replica: ReplicaProcess, look: Callable[[], object], what: str, pause: float = 0.02
    ) -> None:
        """Waits for `look` to be true, unless the replica ends first."""

        async def look_while_alive() -> object:
            if (status := replica.poll()) is not None:
                last_words = replica.output.strip().rpartition("\n")[2]
                raise StandfastError(f"It {describe_exit(status)}: {last_words}")
            found = look()
            return await found if inspect.isawaitable(found) else found

        await eventually(look_while_alive, what, self.timeout, pause)

    async def until_quiet(
        self, replica: ReplicaProcess, and_also: Callable[[], Awaitable[bool]] | None = None
    ) -> None:
        """`and_also` is asked only of a quiet replica, so that asking does not slow a busy one."""

        async def is_done() -> bool:
            before = usage_of(replica.pid).cpu
            await asyncio.sleep(_QUIET_SECONDS)
            if replica.poll() is not None or usage_of(replica.pid).cpu - before > _QUIET_CPU:
                return False
            return and_also is None or await and_also()

        await self.until(replica, is_done, "its work to be done")

    def servers_cpu(self) -> float:
        return sum(usage_of(each.process.pid).cpu for each in self.plane._components)

    @contextlib.asynccontextmanager
    async def following(self, kind: type[Resource]) -> AsyncIterator[list[float]]:
        """The times of all changes. It decodes nothing, so that it takes little CPU from the others."""
        api, times = Environment(load_config(self.plane.kubeconfig)).connect("benchmark"), list[float]()
        collection = Collection(kind_of(kind), self.namespace)
        version = [page async for page in api.pages(collection)][-1].metadata.resource_version
        stream = await api.watch(collection, version, 3600)

        async def follow() -> None:
            async for line in stream.lines():
                if line.startswith(b'{"type":"MODIFIED"'):
                    times.append(clock.now())

        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(api.transport.close)
            await stack.enter_async_context(running(follow()))
            yield times

    async def writes(self) -> int:
        """How many the server has answered so far, refused ones and those that changed nothing included."""
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60), raise_for_status=True) as session,
            session.get(
                f"{self.plane.server}/metrics",
                headers={"Authorization": f"Bearer {self.plane.token}"},
                ssl=ssl.create_default_context(cafile=self.plane.ca_file),
            ) as response,
        ):
            lines = (await response.text()).splitlines()
        requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
        return sum(
            int(sample.value)
            for family in text_string_to_metric_families(requests)
            for sample in family.samples
            if sample.labels["verb"] in _WRITES and sample.labels["resource"] in _COUNTED
        )
