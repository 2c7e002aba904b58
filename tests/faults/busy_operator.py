"""An operator with a finalizer, idle connections, and objects that call the server on a timer."""

import asyncio
import time

from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import Widget

operator = Operator("widgets")


@operator.reconcile(Widget, owns=[ConfigMap])
async def widget(obj, ctx):
    await asyncio.gather(*(ctx.client.list(ConfigMap) for _ in range(8 if obj.spec.script == "" else 0)))
    if obj.spec.script == "heartbeat":
        await ctx.client.patch(ConfigMap, "heartbeat", {"data": {obj.metadata.name: str(time.time())}})
        ctx.requeue(after=0.2)
    await ctx.apply(ConfigMap(data={"text": obj.spec.text}))


@operator.finalize(Widget)
async def finalize(obj, ctx):
    pass
