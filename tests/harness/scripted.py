"""An operator whose passes misbehave as a Widget's `script` says, and that keeps a journal of its work.

Only the replica named "a" follows scripts. They end when the test makes the file `go`.
"""

import asyncio
import contextlib
import json
import os
import signal
import time
from pathlib import Path

from standfast import Client, Operator
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.leadership import stop
from standfast.support import clock
from tests.harness.widgets import Widget

FOLDER = Path(os.environ["TEST_FOLDER"])
WHO = os.environ["TEST_REPLICA"]
stop.STUCK_AFTER = float(os.environ.get("TEST_STUCK_AFTER", stop.STUCK_AFTER))

operator = Operator("widgets")


def note(what, **details):
    with (FOLDER / "journal").open("a") as journal:
        journal.write(json.dumps({"who": WHO, "what": what, "at": clock.now(), **details}) + "\n")


def block_until_go():
    while not (FOLDER / "go").exists():
        time.sleep(0.01)
    note("unblocked")


async def wait_for_go():
    while not (FOLDER / "go").exists():
        await asyncio.sleep(0.01)


async def follow(script, obj, ctx):
    match script:
        case "wait":
            await wait_for_go()
        case "thread":
            await asyncio.to_thread(block_until_go)
        case "block":
            block_until_go()
        case "stubborn":
            while True:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(1)
        case "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
            # With no await before the write, no cancellation can get in first: only the fence stands there.
            with contextlib.suppress(asyncio.CancelledError):
                async with Client(field_manager="stale") as own:
                    stale = ConfigMap(metadata=ObjectMeta(name="stale", namespace=obj.metadata.namespace))
                    writes = asyncio.gather(
                        own.create(stale), ctx.client.apply(stale), return_exceptions=True
                    )
                    while not writes.done():
                        with contextlib.suppress(asyncio.CancelledError):
                            await asyncio.shield(writes)
                    note("tried", outcomes=[type(outcome).__name__ for outcome in writes.result()])
        case "flood":
            while not (FOLDER / "go").exists():
                await asyncio.gather(
                    *(ctx.client.list(ConfigMap) for _ in range(2000)), return_exceptions=True
                )
        case "leak":
            raise ValueError(f"cannot log in with {os.environ['TEST_TOKEN']}\nforged line")


@operator.reconcile(Widget, owns=[ConfigMap])
async def widget(obj, ctx):
    child = ctx.get(ConfigMap, obj.metadata.name)
    note("begin", name=obj.metadata.name, term=ctx.term, state=ctx.state, child=child and child.data)
    try:
        await ctx.apply(ConfigMap(data={"text": obj.spec.text}))
        if obj.spec.script:
            if WHO == "a":
                note("midway")
                await follow(obj.spec.script, obj, ctx)
            await ctx.apply(ConfigMap(metadata=ObjectMeta(name="second-half"), data={"by": WHO}))
        obj.status.length = len(obj.spec.text)
    finally:
        note("end", name=obj.metadata.name)


@operator.task
async def background(ctx):
    note("task begins", term=ctx.term)
    if os.environ.pop("TEST_TASK_FAILS_ONCE", None):
        raise RuntimeError("the first run fails")
    try:
        await asyncio.Future()
    finally:
        note("task ends")


@operator.lifespan
async def lifespan():
    note("set-up")
    if os.environ.get("TEST_SET_UP") == "hangs":
        await asyncio.Future()
    if os.environ.get("TEST_SET_UP") == "fails":
        raise ConnectionError("the database is down")
    yield f"state of {WHO}"
    note("tear-down")
