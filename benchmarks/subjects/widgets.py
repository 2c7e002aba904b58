"""The README's operator: each Widget gets a ConfigMap and a status."""

from standfast import Context, Model, Operator, Resource, Status
from standfast.kinds.core_v1 import ConfigMap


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
