"""Replicas that divide the objects among them."""

import runpy
import signal
from collections import Counter

from standfast.demo.environment import Demo, example
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import ReplicaProcess, eventually

_SITES = [f"site-{number}" for number in range(18)]
_NAMESPACE = "shared"


async def replay(demo: Demo) -> None:
    demo.begin(
        "Every replica works", "With one leader, the other replicas idle. With --share, each has a part."
    )
    client, target, replicas = demo.client, example("website.py"), dict[str, ReplicaProcess]()
    await install_crds(client, crds_for([runpy.run_path(str(target))["Website"]]))
    await client.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})

    async def join(name: str) -> None:
        scope = ["--namespace", _NAMESPACE, "--lock-namespace", _NAMESPACE]
        replicas[name] = demo.start("run", target, "--share", "--identity", name, *scope)
        await replicas[name].logs("Serving")
        demo.show(name, "joins")

    def page_writes() -> Counter[tuple[str, str]]:
        return Counter(
            (name, line["name"])
            for name, replica in replicas.items()
            for line in replica.logged("ed ConfigMap")
        )

    async def edit_all(html: str) -> Counter[str]:
        """Returns how many pages each replica has written."""

        async def is_served() -> bool:
            pages = await client.list(ConfigMap, namespace=_NAMESPACE)
            are_new = [each.data == {"index.html": html} for each in pages]
            return sum(are_new) == len(_SITES) <= (page_writes() - before).total()

        before = page_writes()
        for name in _SITES:
            manifest = {"apiVersion": "example.com/v1", "kind": "Website", "spec": {"html": html}}
            await client.apply(manifest | {"metadata": {"name": name, "namespace": _NAMESPACE}})
        await eventually(is_served, "every page to be written")
        counts = Counter(name for name, _ in (page_writes() - before).elements())
        demo.show("you", f"set the page of {len(_SITES)} Websites. Served by " + _told(counts))
        return counts

    for name in ("first", "second", "third"):
        await join(name)
    counts = await edit_all("before")
    demo.promise(
        len(counts) > 1 and counts.total() == len(_SITES), "They shared the pages, each written once."
    )

    replicas["first"].send_signal(signal.SIGTERM)
    demo.show("you", "send SIGTERM to first")
    status = await replicas["first"].ends()
    demo.show("first", f"has handed its part on, and exits with status {status}")
    counts = await edit_all("after")
    demo.promise(
        status == 0 and page_writes().total() == 2 * len(_SITES), "Moving them cost no write of a page."
    )


def _told(counts: Counter[str]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))
