"""A small, sound operator, and one defect for each drill. The file named by DEFECT_FILE says which it has."""

import asyncio
import math
import os
import time
from pathlib import Path

from standfast import Operator
from standfast.cache.informer import Informer
from standfast.client import follow
from standfast.client import follow as watch
from standfast.client.errors import Expired, KindNotServed, Unavailable
from standfast.client.http.transport import Transport
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap
from standfast.leadership.fence import Fence
from standfast.leadership.for_life import rules as for_life_rules
from standfast.leadership.lease.lock import LeaseLock
from standfast.operator.replica import Replica
from standfast.reconcile import queue
from tests.harness.widgets import Widget

DEFECT = Path(os.environ["DEFECT_FILE"]).read_text()
watch._LIFETIME, watch._SILENCE = 2, 3.0
operator = Operator("small")


async def nothing(*_):
    pass


async def for_ever(*_):
    await asyncio.Future()


@operator.reconcile(
    Widget, owns=[] if DEFECT == "unwatched children" else [ConfigMap], resync=600 if DEFECT else 1
)
async def handle(widget, ctx):
    data = {"text": widget.spec.text}
    if DEFECT == "progress in status":
        if not widget.status.length:
            await ctx.client.create(ConfigMap(metadata=ObjectMeta(name=f"copy-{time.time_ns()}"), data=data))
    elif DEFECT == "blind writes":
        await ctx.client.apply(await ctx.apply(ConfigMap(data=data)))
    else:
        await ctx.apply(ConfigMap(data=data))
    widget.status.length = len(widget.spec.text)


def stops_watching_at(error_type):
    async def fragile(*arguments):
        async for update in follow.follow(*arguments):
            yield update
            if isinstance(update, follow.Failed) and isinstance(update.error, error_type):
                await for_ever()

    from standfast.cache import informer

    informer.follow = fragile


match DEFECT:
    case "no release":
        LeaseLock.release = nothing
    case "early release":
        run = Replica.run

        async def release_at_once(self):
            async def release():
                await self.stop.wait()
                election = self.election
                await election._side.start(election._give_up(election._lock.release))

            await asyncio.gather(run(self), release())

        Replica.run = release_at_once
    case "no fence":
        Fence._has_expired = lambda _: False
        Fence.close = lambda _: None
        hold = LeaseLock.hold

        async def lead_on(self):
            await hold(self)
            await for_ever()

        LeaseLock.hold = lead_on
    case "waits for the dead":
        for_life_rules.finished_phase = lambda _: ""
    case "no audit":
        Informer.audit = nothing
    case "no watch deadline":
        watch._SILENCE = math.ldexp(1, 20)
    case "no relist":
        follow.Expired = KindNotServed
        stops_watching_at(Expired)
    case "no retries":
        send = Transport.send
        Transport.send = lambda self, request: setattr(request, "attempts", 1) or send(self, request)
        queue.backoff = lambda *_, **__: 600
    case "no reconnect":
        stops_watching_at(Unavailable)
    case "ready while draining":
        Replica.problems = lambda _: []
