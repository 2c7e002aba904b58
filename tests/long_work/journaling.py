"""An operator with steps, a timer and a daemon, in which replica "a" hangs where a Store's script says."""

from standfast import Operator
from tests.harness.scripted import WHO, note, wait_for_go
from tests.long_work.kinds import Store

operator = Operator("widgets")


async def work(obj, name):
    note("begin", name=name)
    try:
        if (WHO, obj.spec.script) == ("a", name):
            note("hangs")
            await wait_for_go()
    finally:
        note("end", name=name)


@operator.reconcile(Store)
async def upgrade(obj, ctx):
    await ctx.step("first", work, obj, "first")
    await work(obj, "between")
    await ctx.step("second", work, obj, "second")


@operator.every(Store, 3600)
async def tick(obj, ctx):
    await work(obj, "tick")


@operator.daemon(Store)
def listen(obj, ctx):
    note("task begins")
    try:
        ctx.sleep(600)
    finally:
        note("task ends")
