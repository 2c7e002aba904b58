from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget


async def test_a_new_object_costs_two_writes(client, run, writes, proxy):
    operator = Operator("widgets")

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        await ctx.apply(ConfigMap(data={"text": obj.spec.text}))
        obj.status.length = len(obj.spec.text)

    async with run(operator, proxy.kubeconfig):
        await client.create(widget(text="hello"))
        assert (await settled(client)).status.length == 5
    assert await writes.take() == ["patch configmaps one 201", "patch widgets/status one 200"]
