"""subjects/widgets.py for cloudcoil. See cloudcoil_settings.py too.

- `ctx.ensure` always reads from the server, so it is called only if the cached child is not right.
- The status is set only if it differs, which spares a copy and a comparison of the whole object.
- Four workers: requests overlap, and more of them only cost more CPU.

It does less than standfast, in cloudcoil's favour: no conditions in the status.
"""

from cloudcoil.crd import custom_resource
from cloudcoil.models.kubernetes.core.v1 import ConfigMap
from cloudcoil.pydantic import BaseModel
from cloudcoil.resources import Resource
from cloudcoil_settings import CONTROLLER, application, run


class WidgetSpec(BaseModel):
    text: str


class WidgetStatus(BaseModel):
    length: int | None = None


@custom_resource(api_version="example.com/v1", plural="widgets")
class Widget(Resource):
    spec: WidgetSpec
    status: WidgetStatus | None = None


app = application("widgets")
widgets = app.controller(Widget, owns=(ConfigMap,), workers=4, **CONTROLLER)


@widgets.reconcile()
async def widget(widget, ctx):
    data = {"text": widget.spec.text}
    child = ctx.cached(ConfigMap).get(widget.name)
    if child is None or child.data != data:
        await ctx.ensure(ConfigMap(data=data))
    if widget.status is None or widget.status.length != len(widget.spec.text):
        ctx.set_status(length=len(widget.spec.text))


run(app)
