"""Runs the replays on a control plane of their own."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from rich.console import Console
from rich.text import Text

from standfast import Client, StandfastError
from standfast.demo import bad_upgrade, handover, lost_event, node_shutdown, sharing, stale_lock, version_skew
from standfast.demo.environment import Demo
from standfast.process import ScratchFolder
from standfast.support.process import SIGNALS
from standfast.testing import ControlPlane

Replay = Callable[[Demo], Awaitable[None]]

REPLAYS: dict[str, Replay] = {
    "handover": handover.replay,
    "stale-lock": stale_lock.replay,
    "lost-event": lost_event.replay,
    "version-skew": version_skew.replay,
    "bad-upgrade": bad_upgrade.replay,
    "node-shutdown": node_shutdown.replay,
    "sharing": sharing.replay,
}


def show(replays: Sequence[Replay]) -> int:
    """The exit status: 1 if a promise was broken."""
    SIGNALS.interrupt()
    console = Console(highlight=False, soft_wrap=True)
    console.print("Starting a real etcd and kube-apiserver on loopback. Your own cluster is not touched.")
    with ControlPlane() as plane, ScratchFolder("standfast-demo-") as folder:
        demo = Demo(plane, Client(plane.kubeconfig, namespace="default"), folder.path, console)
        asyncio.run(_perform(replays, demo))
    if demo.broken:
        console.print(Text(f"\n{demo.broken} of {demo.promises} promises were broken.", "bold red"))
        return 1
    console.print(Text(f"\nAll {demo.promises} promises were kept.", "bold green"))
    return 0


async def _perform(replays: Sequence[Replay], demo: Demo) -> None:
    async with demo.client:
        for replay in replays:
            try:
                await replay(demo)
            except StandfastError as error:
                demo.promise(False, str(error))
            finally:
                demo.end()
