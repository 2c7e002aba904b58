"""The etcd member that was never added."""

import contextlib

from standfast.controllers.etcd import EtcdMembership
from standfast.demo.environment import Demo
from standfast.deploy.crd.definition import crds_for
from standfast.deploy.install import install_crds
from standfast.support.waiting import running
from standfast.testing.etcd import EtcdMembers
from standfast.testing.replica import ReplicaProcess, eventually

_SHORT_LEASE = ["--lease-duration=3s", "--renew-deadline=2s", "--retry-period=300ms"]


async def replay(demo: Demo) -> None:
    demo.begin(
        "A leader is lost while etcd grows",
        "cluster-etcd-operator lost its election, missed one event, and never added the third member.",
    )
    client = demo.client
    await install_crds(client, crds_for([EtcdMembership]))

    def start(name: str) -> ReplicaProcess:
        flags = ["--identity", name, "--lock-namespace", "default", *_SHORT_LEASE]
        return demo.start("run", "standfast.controllers.etcd", *flags)

    async def is_ready() -> bool:
        status = (await client.get(EtcdMembership, "main")).status
        return status.voters == 3 and any(each.status == "True" for each in status.conditions)

    with contextlib.closing(EtcdMembers(demo.plane.binary("etcd"), demo.folder / "etcd")) as etcd:
        leader = start("first")
        await etcd.bootstrap("a")
        demo.show("you", "start the etcd member a")
        await leader.logs("Leading")
        standby = start("second")
        await standby.logs("Standing by")
        manifest = {
            "apiVersion": "standfast.dev/v1alpha1",
            "kind": "EtcdMembership",
            "metadata": {"name": "main"},
        }
        await client.apply(manifest | {"spec": {"members": [etcd.entry(name) for name in "abc"]}})
        demo.show("you", "ask for a, b and c; each starts when its ConfigMap appears")

        async with running(etcd.start_when_published(client, "main")):
            await leader.logs("Had etcd make b a voter")
            leader.kill()
            demo.show("first", "has made b a voter, and is killed")
            was_unfinished = "c" not in await etcd.roles("a")
            await standby.logs("Leading")
            demo.show("second", "leads once the 3 s Lease has run out; no event tells it what is left")
            await eventually(is_ready, "three voters")
            demo.show("second", "has added c as a learner, and made it a voter")
        roles = await etcd.roles("c")
    demo.promise(
        was_unfinished and roles == dict.fromkeys("abc", "voter"), "The next leader finishes: 3 voters."
    )
