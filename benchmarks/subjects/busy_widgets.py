"""Passes that take 10 ms of CPU, write nothing, and never end."""

import time

from standfast import Context, Operator, Resource


class Widget(Resource, group="example.com", version="v1"):
    spec: dict[str, str]


operator = Operator("busy")


@operator.reconcile(Widget)
async def widget(widget: Widget, ctx: Context) -> None:
    done = time.thread_time() + 0.01
    while time.thread_time() < done:
        pass
    ctx.requeue()
