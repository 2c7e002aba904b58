"""Real etcd members grow, shrink and are replaced."""

import asyncio
import signal
import subprocess

from standfast.controllers.etcd import EtcdMembership, operator
from standfast.controllers.etcd.gateway import Gateway
from standfast.kinds.core_v1 import ConfigMap
from standfast.support.waiting import running
from standfast.testing.replica import eventually
from tests.etcd.steps import voters
from tests.harness.fleet import SHORT_TIMING


async def both(sites, story):
    """Plain and with mutual TLS, side by side, since most of the time goes on waiting for etcd."""

    async def tell(site):
        await site.etcd.bootstrap("a")
        if site.authority:
            await site.store_certificate()
        async with site.starting_members():
            await story(site)

    async with asyncio.TaskGroup() as tasks:
        for site in (sites("plain"), sites("secure", tls=True)):
            tasks.create_task(tell(site))


async def test_growing_shrinking_and_replacing_lose_no_write(sites, fleet, client):
    async def story(site):
        async with running(site.keep_writing()):
            for names in ("abc", "abcde"):
                written = len(site.acknowledged)
                status = await site.scale_to(names)
                assert len(site.acknowledged) > written
            assert (status.voters, status.desired) == (5, 5)
            assert {(each.role, each.health) for each in status.members} == {("Voter", "Healthy")}

            leader = next(each.name for each in status.members if each.leader)
            dead, *rest = staying = [name for name in "abcde" if name != leader][:3]
            await site.scale_to(staying)
            site.etcd.running[dead].kill()
            await site.scale_to([*rest, "f"])
        assert site.acknowledged <= await site.keys("f")

        events = await site.events()
        assert events[:4] == [
            "add b as a learner.",
            "make b a voter.",
            "add c as a learner.",
            "make c a voter.",
        ]
        assert events[-5].startswith(f"move its leadership from {leader} to ")
        assert events[-4:] == [
            f"remove {leader}.",
            f"remove {dead}.",
            "add f as a learner.",
            "make f a voter.",
        ]
        published = {each.metadata.name for each in await client.list(ConfigMap)}
        assert {name for name in published if name.startswith(site.name)} == {
            f"{site.name}-{each}" for each in (*rest, "f")
        }

    fleet.start("one", target="standfast.controllers.etcd")
    await both(sites, story)


async def test_killing_the_leader_after_each_step_still_gives_three_voters(sites, fleet):
    async def story(site):
        await site.ask_for("abc")
        await site.shows(lambda status: status.voters == 3, "three voters", timeout=150)
        assert await site.etcd.roles("c") == voters("abc")

    async def keep_two_replicas():
        replicas = []
        while True:
            replicas = [each for each in replicas if each.poll() != -signal.SIGKILL]
            while len(replicas) < 2:
                replicas.append(fleet.start("mortal", target="tests.etcd.mortal", timing=timing))
            await eventually(lambda all_of=replicas: any(each.poll() for each in all_of), timeout=150)

    timing = [*SHORT_TIMING, "--lease-duration=2s", "--renew-deadline=1s"]
    async with running(keep_two_replicas()):
        await both(sites, story)
    steps = (fleet.folder / "steps").read_text().splitlines()
    for name in ("plain", "secure"):
        for step in ("pin", "add", "publish b", "promote", "publish c"):
            assert steps.count(f"{name} {step}") == (2 if step in ("add", "promote") else 1)


async def test_a_member_removed_by_hand_is_noticed_with_no_event(sites, fleet, plane):
    async def story(site):
        status = await site.scale_to("ab")
        files = site.etcd.tls_flags
        tls = (
            [
                f"--cacert={files['TRUSTED_CA_FILE']}",
                f"--cert={files['CERT_FILE']}",
                f"--key={files['KEY_FILE']}",
            ]
            if files
            else []
        )
        etcdctl = [plane.binary("etcdctl"), f"--endpoints={site.etcd.entry('a')['clientURL']}", *tls]

        async def is_removed():
            command = [*etcdctl, "member", "remove", status.members[1].id]
            return (await asyncio.to_thread(subprocess.run, command, capture_output=True)).returncode == 0

        await eventually(is_removed, "etcd to allow the removal", pause=0.3)
        assert "empty data directory" in await site.says("LearnerNotStarted")
        assert await site.etcd.put("a", "a learner that never starts costs no quorum")
        shown = await site.shows(lambda now: now.voters == 1)
        assert [(each.role, each.health) for each in shown.members][1] == ("Learner", "NotStarted")
        assert shown.members[1].id != status.members[1].id

    fleet.start("one", target="tests.etcd.quick_resync")
    await both(sites, story)


async def test_a_change_that_would_cost_quorum_is_refused(site, run, client, plane, namespace):
    async with run(operator), site.starting_members():
        await site.scale_to("abc")
        kubectl = [plane.binary("kubectl"), "--kubeconfig", plane.kubeconfig, "-n", namespace]
        table = subprocess.check_output([*kubectl, "get", "etcdmemberships"], text=True, timeout=30).split()
        assert table[:11] == [
            "NAME",
            "VOTERS",
            "DESIRED",
            "READY",
            "REASON",
            "AGE",
            "main",
            "3",
            "3",
            "True",
            "Reconciled",
        ]

        site.etcd.running["c"].kill()
        await site.ask_for("ac")
        assert "Removing b would cost the cluster its quorum. c: " in await site.says("WouldLoseQuorum")
        await site.ask_for("abcd")
        assert "d can join only while every voter is healthy" in await site.says("MemberUnhealthy")
        site.etcd.running["b"].kill()
        await site.ask_for("a")
        await site.becomes("NoQuorum")
        await client.delete(EtcdMembership, "main")
    assert await site.etcd.roles("a") == voters("abc")


async def test_a_thawed_leader_changes_nothing(site, fleet):
    frozen = fleet.start("frozen", target="tests.etcd.freezing", timing=SHORT_TIMING)
    await site.ask_for("ab")
    await eventually((fleet.folder / "freezing").exists, "the leader to freeze")
    await fleet.spawn(
        "next", ["exec", "--name=etcd-membership", *fleet.lock_flags, "--", "sleep", "600"]
    ).logs("Leading")
    frozen.send_signal(signal.SIGCONT)
    outcome = await eventually(lambda: (fleet.folder / "freezing").read_text())
    assert (outcome, await site.etcd.roles("a")) == ("LeadershipLost", voters("a"))


async def test_a_plan_names_the_next_change_and_does_not_make_it(site, run, fleet, namespace):
    async with run(operator):
        await site.ask_for("a")
        await site.becomes("Reconciled")
    await site.ask_for("ab")
    plan = fleet.spawn("plan", ["plan", "standfast.controllers.etcd", "-n", namespace, "--exit-code"])
    assert await plan.ends() == 1
    assert "etcd would be asked to add b as a learner." in plan.output
    assert await site.etcd.roles("a") == voters("a")


async def test_a_paused_membership_is_left_alone(site, run, client):
    async def pause(text):
        await client.patch(
            EtcdMembership, "main", {"metadata": {"annotations": {"standfast.dev/paused": text}}}
        )

    async with run(operator):
        await site.ask_for("a")
        await site.becomes("Reconciled")
        await pause("by hand")
        await client.patch(
            EtcdMembership, "main", {"spec": {"members": [site.etcd.entry(each) for each in "ab"]}}
        )
        await site.becomes("Paused")
        assert await site.etcd.roles("a") == voters("a")
        await pause(None)
        await site.becomes("LearnerNotStarted")


async def test_the_cluster_id_is_stored_before_the_first_change(site, run, client, monkeypatch):
    add_learner, stored = Gateway.add_learner, []

    async def noting(*arguments):
        stored.append((await client.get(EtcdMembership, "main")).status.cluster_id)
        await add_learner(*arguments)

    monkeypatch.setattr(Gateway, "add_learner", noting)
    async with run(operator):
        await site.ask_for("ab")
        pinned = (await site.becomes("LearnerNotStarted")).status.cluster_id
    assert pinned
    assert stored[0] == pinned
