"""The README's operator: each Widget gets a ConfigMap and a status."""

import logging

from standfast import Context, Model, Operator, Resource, Status
from standfast.kinds.core_v1 import ConfigMap


class WidgetSpec(Model):
    text: str


class WidgetStatus(Status):
    length: int = 0


class Widget(Resource, group="example.com", version="v1"):
    spec: WidgetSpec
    status: WidgetStatus


logging.getLogger("standfast.reconcile").setLevel(logging.WARNING)  # no line for each object
operator = Operator("widgets")


@operator.reconcile(Widget, owns=[ConfigMap])
async def widget(widget: Widget, ctx: Context) -> None:
    await ctx.apply(ConfigMap(data={"text": widget.spec.text}))
    widget.status.length = len(widget.spec.text)
