"""An operator that notes who works on which Widget. A Widget's script says what else its pass does."""

import asyncio
import contextlib
import json
import os
import time
from pathlib import Path

from standfast import Operator
from standfast.kinds.core_v1 import ConfigMap
from tests.harness.widgets import Widget

FOLDER, WHO = Path(os.environ["TEST_FOLDER"]), os.environ["TEST_REPLICA"]
operator = Operator("widgets")
stray = set()


def note(what, name="", **more):
    with (FOLDER / "journal").open("a") as journal:
        at = time.clock_gettime(time.CLOCK_BOOTTIME)
        journal.write(json.dumps({"who": WHO, "what": what, "name": name, "at": at, **more}) + "\n")


@contextlib.contextmanager
def noted(name, ctx):
    note("begin", name, term=ctx.term)
    try:
        yield
    finally:
        note("end", name)


async def told(name):
    while not (FOLDER / name).exists():
        await asyncio.sleep(0.02)


def block():
    while not (FOLDER / "go").exists():
        time.sleep(0.02)


async def write_later(name, ctx):
    await told("write")
    try:
        await ctx.client.patch(ConfigMap, name, {"data": {"late": WHO}})
    except Exception as error:
        note("late write", name, error=type(error).__name__)
    else:
        note("late write", name, error=None)


@operator.reconcile(Widget, owns=[ConfigMap], resync=3600)
async def serve(widget, ctx):
    name, script, refs = widget.metadata.name, widget.spec.script, widget.spec.refs or ()
    with noted(name, ctx):
        if script == "hold":
            await told("go")
        elif script == "block":
            await ctx.blocking(block)
        elif script == "leak":
            stray.add(asyncio.create_task(write_later(name, ctx)))
        elif script == "list":
            note("read", name, found=[each.metadata.name for each in ctx.list(Widget)])
        elif script == "get":
            found = await ctx.blocking(lambda: [ctx.get(ConfigMap, each) for each in refs])
            note("read", name, found=[each and each.data["text"] for each in found])
        elif script == "take":
            await ctx.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": refs[0]}})
        await ctx.apply(ConfigMap(data={"text": widget.spec.text}))


@operator.task
async def listen(ctx):
    with noted("task", ctx):
        await told("wake")
        for each in json.loads((FOLDER / "wake").read_text()):
            ctx.wake(Widget, each[1], namespace=each[0])
        await asyncio.Future()
