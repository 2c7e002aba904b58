"""An operator that reads one Secret by name, and is told when it changes."""

from standfast import Operator, Ref, metadata_only
from standfast.kinds.core_v1 import Secret
from tests.harness.widgets import Widget

operator = Operator("widgets")


@operator.reconcile(Widget, watches=[Ref(metadata_only(Secret), lambda obj: obj.spec.refs)])
async def widget(obj, ctx):
    secret = await ctx.client.get(Secret, obj.spec.refs[0])
    obj.status.length = len(secret.data["password"])
