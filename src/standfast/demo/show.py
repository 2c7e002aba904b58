"""Runs the replays on a control plane of their own."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from standfast import Client, StandfastError
from standfast.demo import handover, lost_event, node_shutdown, stale_lock, version_skew
from standfast.demo.stage import Stage
from standfast.process import ScratchFolder
from standfast.support.process import SIGNALS
from standfast.testing import ControlPlane

Replay = Callable[[Stage], Awaitable[None]]

REPLAYS: dict[str, Replay] = {
    "handover": handover.replay,
    "stale-lock": stale_lock.replay,
    "lost-event": lost_event.replay,
    "version-skew": version_skew.replay,
    "node-shutdown": node_shutdown.replay,
}


def show(replays: Sequence[Replay]) -> int:
    """The exit status: 1 if a promise was broken."""
    SIGNALS.interrupt()
    console = Console(highlight=False, soft_wrap=True)
    console.print("Starting a real etcd and kube-apiserver on loopback. Your own cluster is not touched.")
    with ControlPlane() as plane, ScratchFolder("standfast-demo-") as folder:
        stage = asyncio.run(_perform(replays, plane, folder.path, console))
    if stage.broken:
        console.print(Text(f"\n{stage.broken} of {stage.promises} promises were broken.", "bold red"))
        return 1
    console.print(Text(f"\nAll {stage.promises} promises were kept.", "bold green"))
    return 0


async def _perform(replays: Sequence[Replay], plane: ControlPlane, folder: Path, console: Console) -> Stage:
    async with Client(plane.kubeconfig, namespace="default") as client:
        stage = Stage(plane, client, folder, console)
        for replay in replays:
            try:
                await replay(stage)
            except StandfastError as error:
                stage.promise(False, str(error))
            finally:
                stage.end()
    return stage
