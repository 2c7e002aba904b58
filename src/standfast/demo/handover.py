"""The Lease that was not released on exit."""

import runpy
import signal
from dataclasses import dataclass, field

from standfast import Client
from standfast.demo.environment import Demo, example
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap, Service
from standfast.support import clock
from standfast.support.waiting import running
from standfast.testing.replica import eventually


@dataclass
class _Seen:
    """When a watch first showed each holder of the Lease, and each page in the ConfigMap."""

    holders: dict[str, float] = field(default_factory=dict)
    pages: dict[str, float] = field(default_factory=dict)

    async def watch_lease(self, client: Client) -> None:
        async for change in client.watch(Lease, fields="metadata.name=websites"):
            self.holders.setdefault((change.object.spec.holder_identity or "").partition("_")[0], clock.now())

    async def watch_page(self, client: Client) -> None:
        async for change in client.watch(ConfigMap, fields="metadata.name=hello"):
            self.pages.setdefault((change.object.data or {}).get("index.html", ""), clock.now())


async def replay(demo: Demo) -> None:
    demo.begin(
        "A leader gets SIGTERM",
        "Cilium's operator exited without releasing its Lease, so nobody led until the Lease ran out.",
    )
    client, target, seen = demo.client, example("website.py"), _Seen()
    website = runpy.run_path(str(target))["Website"]
    await install_crds(client, crds_for([website]))

    async def set_page(html: str) -> None:
        manifest = {"apiVersion": "example.com/v1", "kind": "Website", "metadata": {"name": "hello"}}
        await client.apply(manifest | {"spec": {"html": html}})

    async def has_all_children() -> bool:
        return all(
            [
                await client.list(kind, fields="metadata.name=hello")
                for kind in (ConfigMap, Deployment, Service)
            ]
        )

    async with running(seen.watch_lease(client)), running(seen.watch_page(client)):
        leader = demo.start("run", target, "--identity", "first", "--lock-namespace", "default")
        await leader.logs("Leading")
        demo.show("first", "leads, with a Lease of 15 s")
        standby = demo.start("run", target, "--identity", "second", "--lock-namespace", "default")
        await standby.logs("Standing by")
        await standby.becomes_ready()
        demo.show("second", "stands by, ready and with warm caches")

        await set_page("before")
        demo.show("you", "create the Website hello")
        await eventually(has_all_children, "the Website's children")
        demo.show("first", "has made its ConfigMap, Deployment and Service")
        only_one_led = not standby.logged("Leading")

        signalled = clock.now()
        leader.send_signal(signal.SIGTERM)
        timeline = [(signalled, "you", "send SIGTERM to first")]
        await eventually(lambda: len(seen.holders) > 1, "the Lease to change hands", pause=0.001)
        await set_page("after")
        timeline.append((clock.now(), "you", "edit the Website"))
        status = await leader.ends()
        timeline.append((clock.now(), "first", f"exits with status {status}"))
        served = await eventually(lambda: seen.pages.get("after"), "the edit to be served")
        timeline.append((served, "second", "has served the edit"))
        timeline.append((await eventually(lambda: seen.holders.get("second")), "second", "holds the Lease"))
        if "" in seen.holders:
            timeline.append((seen.holders[""], "first", "has released the Lease"))

    for at, who, what in sorted(timeline):
        demo.show(who, what, at)
    demo.promise(only_one_led, "The standby did no work while the other led.")
    demo.promise(
        status == 0 and list(seen.holders) == ["first", "", "second"], "The leader released, and exited 0."
    )
    gap = served - signalled
    demo.promise(gap < 1, f"Handover in under a second: {gap * 1000:.0f} ms from SIGTERM to an edit served.")
