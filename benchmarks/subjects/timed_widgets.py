"""Widgets that store progress. With TIMER=1 each has a daily timer."""

import logging
import os

from standfast import Context, Operator, Progress, Resource


class Widget(Resource, group="example.com", version="v1"):
    spec: dict[str, str]
    status: Progress


logging.getLogger("standfast.reconcile").setLevel(logging.WARNING)
operator = Operator("widgets")


@operator.reconcile(Widget)
async def widget(widget: Widget, ctx: Context) -> None: ...


if os.environ.get("TIMER") == "1":

    @operator.every(Widget, lambda widget: 86400)
    async def back_up(widget: Widget, ctx: Context) -> None: ...
