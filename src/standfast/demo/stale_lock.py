"""The leader-for-life lock whose owner was gone."""

import contextlib
import sys

from standfast.client import NotFound
from standfast.demo.environment import Demo
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Container, Pod, PodSpec
from standfast.support import clock
from standfast.testing.replica import ReplicaProcess, eventually

_LOCK = "upgrade-operator-lock"
_WORK = [sys.executable, "-c", "import time; time.sleep(600)"]


async def replay(demo: Demo) -> None:
    demo.begin(
        "A leader-for-life lock goes stale",
        "managed-upgrade-operator waited for ever on a dead Pod's lock. No garbage collector runs here.",
    )
    client = demo.client

    async def start(name: str) -> ReplicaProcess:
        spec = PodSpec(containers=[Container(name="operator", image="none")])
        await client.create(Pod(metadata=ObjectMeta(name=name), spec=spec))
        flags = ["--name", _LOCK, "--election", "for-life", "--lock-namespace", "default"]
        return demo.start("exec", *flags, "--", *_WORK, env={"POD_NAME": name})

    async def end(replica: ReplicaProcess, name: str) -> None:
        replica.kill()
        await client.delete(Pod, name, grace_period=0)

    async def is_owned_by(name: str) -> bool:
        with contextlib.suppress(NotFound):
            return (await client.get(ConfigMap, _LOCK)).metadata.owner_references[0].name == name
        return False

    first = await start("first")
    await first.logs("Leading")
    demo.show("first", "finds no lock, and takes it")
    demo.promise(await is_owned_by("first"), "With no lock, the first Pod leads.")

    await end(first, "first")
    demo.show("you", "kill first and delete its Pod; the lock stays behind")
    second = await start("second")
    demo.show("second", (await second.logs("Cleared the stale lock"))["message"])
    await second.logs("Leading")
    demo.promise(await is_owned_by("second"), "A lock with a dead owner is recovered.")

    held = (await client.get(ConfigMap, _LOCK)).metadata.resource_version
    third = await start("third")
    demo.show("third", (await third.logs("Standing by"))["message"])
    is_untouched = (await client.get(ConfigMap, _LOCK)).metadata.resource_version == held
    demo.promise(is_untouched and not third.logged("Leading"), "A lock with a live owner is not touched.")

    deleted_at = clock.now()
    await end(second, "second")
    demo.show("you", "kill second and delete its Pod", deleted_at)
    await eventually(lambda: is_owned_by("third"), "third to take the lock", pause=0.002)
    gap = clock.now() - deleted_at
    demo.show("third", "holds the lock")
    demo.promise(
        gap < 1, f"The waiting Pod leads in under a second: {gap * 1000:.0f} ms after its owner's end."
    )
