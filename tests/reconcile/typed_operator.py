"""User code for mypy. Strict mode reports an ignore that is not needed, so each marks a required error."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, assert_type

from standfast import (
    BlockingContext,
    BlockingTaskContext,
    Context,
    Model,
    Operator,
    Progress,
    Ref,
    Resource,
    Status,
    TaskContext,
)
from standfast.kinds.core_v1 import ConfigMap, Pod, Secret


class WidgetSpec(Model):
    text: str


class WidgetStatus(Status):
    length: int = 0


class Widget(Resource, group="example.com", version="v1"):
    spec: WidgetSpec
    status: WidgetStatus


operator = Operator("widgets")


@operator.reconcile(Widget, owns=[ConfigMap])
async def widget(widget: Widget, ctx: Context) -> None:
    await ctx.apply(ConfigMap(data={"text": widget.spec.text}))
    widget.status.length = len(widget.spec.text)


@dataclass
class MyState:
    url: str


@operator.lifespan
@contextlib.asynccontextmanager
async def decorated_lifespan() -> AsyncIterator[MyState]:
    yield MyState("")


@operator.finalize(Widget)
async def state_of_an_untyped_operator(widget: Widget, ctx: Context[MyState]) -> None:
    assert_type(ctx.state.url, str)


typed = Operator[MyState]("typed")


@typed.lifespan
async def lifespan() -> AsyncIterator[MyState]:
    yield MyState("")


@typed.task
async def plain_task() -> None: ...


@typed.task
async def task_with_context(ctx: TaskContext[MyState]) -> None:
    assert_type(ctx.state, MyState)


def widgets_of(config: ConfigMap) -> list[str]:
    return [config.metadata.name]


@typed.reconcile(
    Widget,
    owns=[ConfigMap, Secret],
    watches=[Ref(Secret, lambda widget: [widget.spec.text]), widgets_of, (Pod, lambda pod: None)],
    labels={"app": "web"},
)
@typed.finalize(Widget)
async def both_roles(widget: Widget, ctx: Context[MyState]) -> None:
    assert_type(ctx.get(Secret, widget.metadata.name), Secret | None)
    assert_type(ctx.list(Secret), list[Secret])
    assert_type(await ctx.create_once(Secret()), Secret)
    assert_type(await ctx.apply({"kind": "Pod"}), dict[str, Any])
    assert_type(await ctx.blocking(len, "text"), int)


@typed.reconcile(ConfigMap)
@typed.reconcile(Secret)
async def two_kinds(obj: ConfigMap | Secret, ctx: Context) -> None: ...


@typed.finalize(ConfigMap)
@typed.finalize(Secret)
async def any_kind(obj: Resource, ctx: Context) -> None: ...


async def call_directly(obj: Widget, ctx: Context[MyState]) -> None:
    await asyncio.create_task(widget(obj, ctx))
    await both_roles(obj, ctx)
    await two_kinds(Secret(), ctx)
    await plain_task()
    await task_with_context(ctx)
    assert_type(await anext(lifespan()), MyState)
    await widget(Secret(), ctx)  # type: ignore[arg-type]


@operator.reconcile(Secret)  # type: ignore[arg-type]
async def wrong_kind(obj: Widget, ctx: Context) -> None: ...


@typed.reconcile(Pod)  # type: ignore[arg-type]
async def wrong_state(obj: Pod, ctx: Context[int]) -> None: ...


@typed.task  # type: ignore[arg-type]
async def wrong_task_state(ctx: TaskContext[int]) -> None: ...


@typed.lifespan  # type: ignore[arg-type]
async def wrong_lifespan() -> AsyncIterator[int]:
    yield 1


@operator.reconcile(Widget, watches=[Ref(Secret, lambda widget: widget.spec.txet)])  # type: ignore[attr-defined]
async def typo_in_names(obj: Widget, ctx: Context) -> None: ...


@operator.reconcile(
    Widget,
    watches=[widgets_of, Ref(Pod, labels=lambda widget: widget.metadata.lables)],  # type: ignore[attr-defined]
)
async def typo_in_labels(obj: Widget, ctx: Context) -> None: ...


SHARED = Ref(Secret, lambda obj: obj.spec.text)
ALL_SHARED = [SHARED, Ref(ConfigMap, lambda obj: obj.spec.text)]
operator.reconcile(Widget, watches=[SHARED])
operator.reconcile(Widget, watches=ALL_SHARED)


def names_in(obj: Resource) -> str:
    return obj.metadata.name


FOR_ANY_KIND = Ref(Secret, names_in)
operator.reconcile(Widget, watches=[FOR_ANY_KIND, Ref(ConfigMap, names_in)])


class Database(Resource, group="example.com", version="v1"):
    spec: WidgetSpec
    status: Progress


async def count_rows(table: str) -> int:
    return 0


@typed.every(Database, lambda db: len(db.spec.text))
async def timer(db: Database, ctx: Context[MyState]) -> None:
    assert_type(await ctx.step("count", count_rows, "users", key="1"), int)
    assert_type(await ctx.step("count", names_in, db), str)
    await ctx.step("count", count_rows, 1)  # type: ignore[arg-type]


@typed.every(Database, lambda db: db.spec.secnods)  # type: ignore[attr-defined]
async def typo_in_period(db: Database, ctx: Context[MyState]) -> None: ...


@typed.daemon(Database)
@typed.reconcile(Database)
def plain(db: Database, ctx: BlockingContext[MyState]) -> None:
    assert_type(ctx.state, MyState)
    assert_type(ctx.apply(Secret()), Secret)
    assert_type(ctx.client.list(Secret), list[Secret])
    assert_type(ctx.step("name", names_in, db), str)
    for change in ctx.client.watch(Secret):
        assert_type(change.object, Secret)
    ctx.aply(Secret())  # type: ignore[attr-defined]


@typed.task
def blocking_task(ctx: BlockingTaskContext[MyState]) -> None:
    ctx.sleep(1)


@typed.reconcile(Database)  # type: ignore[arg-type]
def plain_with_async_context(db: Database, ctx: Context[MyState]) -> None: ...


@operator.reconcile(Secret, watches=[SHARED])  # type: ignore[arg-type]
async def wrong_kind_beside_a_ref(obj: Widget, ctx: Context) -> None: ...
