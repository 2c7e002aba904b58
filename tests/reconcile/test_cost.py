"""Cost grows with the work alone. It is counted in function calls, which do not depend on the machine."""

import asyncio
import contextlib
import sys

from standfast import Ref
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget
from tests.reconcile.steps import config_map, edit, until


@contextlib.contextmanager
def counting_calls():
    calls = [0]

    def count(frame, event, argument):
        calls[0] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


async def test_a_pass_costs_in_proportion_to_its_unowned_children_and_lets_others_run(client, run, operator):
    costs, turns = {}, {}

    @operator.reconcile(Widget, owns=[ConfigMap])
    async def handle(obj, ctx):
        count, had_turn = int(obj.spec.text), []
        asyncio.get_running_loop().call_soon(had_turn.append, True)
        with counting_calls() as calls:
            for number in range(count):
                await ctx.apply(config_map(f"copy-{number}"), owned=False)
        costs[count], turns[count] = calls[0], had_turn.copy()

    await client.create(widget(text="300"))
    async with run(operator) as replica:
        await settled(client)
        await replica.cluster.cache.catch_up()
        for script in "ab":
            await edit(client, script=script)
        await edit(client, text="75")
    assert costs[300] < 4.5 * costs[75]
    assert turns[300]


async def test_selecting_costs_the_same_however_many_others_there_are(client, run, operator):
    costs, passes = [], []

    def own(obj):
        return {"app": "all", "owner": obj.metadata.name}

    @operator.reconcile(Widget, watches=[Ref(ConfigMap, labels=own)])
    async def handle(obj, ctx):
        ctx.list(ConfigMap, labels=own(obj))  # the first one builds the index
        with counting_calls() as calls:
            obj.status.length = len(ctx.list(ConfigMap, labels=own(obj)))
        passes.append(calls[0])

    async def add_owners(numbers):
        for owner in (widget(f"w{number}") for number in numbers):
            await client.create(ConfigMap(metadata=ObjectMeta(name=owner.metadata.name, labels=own(owner))))
            await client.create(owner)
        assert (await settled(client, owner.metadata.name)).status.length == 1
        await until(lambda: len(passes) > numbers[-1])
        [store] = replica.cluster.related[ConfigMap.__kind__]._stores.values()
        key, entry = next(store.items())
        with counting_calls() as calls:
            for listener in store.listeners:
                listener(key, entry, entry)
        costs.append((passes[-1], calls[0]))

    async with run(operator) as replica:
        await add_owners(range(10))
        await add_owners(range(10, 80))
    few, many = costs
    assert many[0] < 1.5 * few[0]
    assert many[1] < 1.5 * few[1]
