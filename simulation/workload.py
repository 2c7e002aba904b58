"""The operator that is simulated: children, pruning, a status, a step, a timer, a daemon and a finalizer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from random import Random

from standfast import Context, Model, Operator, Progress, Resource, TaskContext
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import kind_of
from standfast.kinds.base.wire import Json
from standfast.kinds.core_v1 import ConfigMap

OPERATOR = "crates"
FINALIZER = f"standfast.dev/{OPERATOR}"
NAMES = ("a", "b", "c", "d")
TASK = "task"  # which stands for an object in the checks
RESYNC = 20.0
TICK = 10.0
STEP = "pack"


class CrateSpec(Model):
    edit: int
    parts: int
    layout: int
    """The key of the step."""
    ticks: bool
    listens: bool


class CrateStatus(Progress):
    edit: int | None = None


class Crate(Resource, group="simulation.standfast.dev", version="v1"):
    spec: CrateSpec
    status: CrateStatus


CRATE = kind_of(Crate)

Witness = Callable[[str, Crate | None, int | None], contextlib.AbstractContextManager[None]]
"""Is told of each piece of work: its role, its object and its term."""


def children_of(crate: Json) -> dict[str, Json]:
    """What the stored object wants: the data of each child, by name."""
    name, spec = crate["metadata"]["name"], crate["spec"]
    return {f"{name}.{number}": {"edit": str(spec["edit"])} for number in range(spec["parts"])}


def object_of(name: str) -> str:
    """Children and Events are named after their object."""
    return name.partition(".")[0]


def operator_for(witness: Witness, random: Random) -> Operator[None]:
    operator: Operator[None] = Operator(OPERATOR)

    async def take_time() -> None:
        await asyncio.sleep(random.choices((0.01, 0.5, 4.0), (12, 7, 1))[0] * random.random())

    @contextlib.asynccontextmanager
    async def working(role: str, crate: Crate | None, ctx: TaskContext) -> AsyncIterator[None]:
        with witness(role, crate, ctx.term):
            try:
                yield
            except asyncio.CancelledError:
                # Some work is slow to end, whatever it is told.
                over = asyncio.ensure_future(asyncio.sleep(random.choices((0, 0.3, 8), (12, 7, 1))[0]))
                while not over.done():
                    with contextlib.suppress(asyncio.CancelledError):
                        await asyncio.wait([over])
                raise

    @operator.reconcile(Crate, owns=[ConfigMap], prune=True, resync=RESYNC, workers=3)
    async def fill(crate: Crate, ctx: Context) -> None:
        async with working("pass", crate, ctx):
            await ctx.step(STEP, take_time, key=str(crate.spec.layout))
            await take_time()
            for number in range(crate.spec.parts):
                metadata = ObjectMeta(name=f"{crate.metadata.name}.{number}")
                await ctx.apply(ConfigMap(metadata=metadata, data={"edit": str(crate.spec.edit)}))
            crate.status.edit = crate.spec.edit

    @operator.finalize(Crate)
    async def empty(crate: Crate, ctx: Context) -> None:
        async with working("finalize", crate, ctx):
            await take_time()

    @operator.every(Crate, lambda crate: TICK if crate.spec.ticks else None)
    async def tick(crate: Crate, ctx: Context) -> None:
        async with working("timer", crate, ctx):
            await take_time()

    @operator.daemon(Crate)
    async def listen(crate: Crate, ctx: Context) -> None:
        if crate.spec.listens:
            async with working("daemon", crate, ctx):
                await asyncio.Future()

    @operator.task
    async def watch_over(ctx: TaskContext) -> None:
        async with working("task", None, ctx):
            await asyncio.Future()

    return operator
