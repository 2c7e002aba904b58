"""The node shuts down, on SIGTERM and on the word of a stand-in logind."""

import os
import signal
import time

from standfast.testing.replica import eventually
from tests.node.logind import StandInLogind
from tests.node.pods import CRITICAL, condition, cpu_seconds, end_of, gone, is_alive, is_ready, pod


async def test_liveness_never_kills_and_readiness_turns_false_first(node, fleet):
    probes = ["liveness", "readiness"]
    node.put(
        pod(node.service("web", probes=probes), terminationGracePeriodSeconds=4),
        pod(node.service("dns", probes=probes), priority=CRITICAL),
        pod(node.service("crasher"), priority=CRITICAL),
    )
    for name in ("web.drains", "dns.drains"):
        node.flag(name).touch()
    agent = node.start()
    for name in ("web", "dns"):
        await node.until(name, is_ready)

    # A liveness probe of dns is in flight as the shutdown begins, and then fails.
    node.flag("dns.live.hangs").touch()
    asked = len(fleet.journal("dns", "/live"))
    await fleet.notes("dns", "/live", asked + 1)
    began = time.monotonic()
    agent.send_signal(signal.SIGTERM)
    signalled = await fleet.notes("web", "SIGTERM")
    asked = len(fleet.journal("dns", "/live"))
    node.flag("dns.live").touch()
    node.flag("dns.live.hangs").unlink()
    node.put(pod(node.service("late")))
    crasher = await fleet.notes("crasher", "started")
    os.kill(crasher["pid"], signal.SIGKILL)
    spent = cpu_seconds(agent.pid)

    statuses = await node.statuses()
    assert (is_ready(statuses["web"]), is_ready(statuses["dns"])) == (False, True)
    assert [(await agent.fetch(path))[0] for path in ("/readyz", "/livez")] == [503, 200]
    assert await gone(signalled["pid"]) >= began + 4
    turn = await fleet.notes("dns", "SIGTERM")
    assert turn["at"] >= began + 4
    assert cpu_seconds(agent.pid) - spent < 1  # crasher waits, and does not spin
    assert len(fleet.journal("dns", "/live")) == asked
    assert sum(note["at"] > signalled["at"] for note in fleet.journal("dns", "/ready")) >= 2
    assert [len(fleet.journal(name, "started")) for name in ("web", "dns", "crasher", "late")] == [1, 1, 1, 0]

    assert (await node.until("late", bool))["reason"] == "NodeShutdown"
    web = (await node.statuses())["web"]
    assert (web["phase"], web["reason"], end_of(web)["exitCode"]) == ("Failed", "Terminated", 137)
    assert web["message"] == "Pod was terminated in response to imminent node shutdown."
    assert condition(web, "DisruptionTarget")["reason"] == "TerminationByKubelet"
    node.flag("dns.drains").unlink()
    assert await agent.ends() == 0


async def test_a_container_that_was_waiting_to_start_does_not_during_a_shutdown(node, fleet):
    env_from = [{"configMapRef": {"name": "settings"}}]
    node.put(pod(node.service("web")), pod(node.service("dns", envFrom=env_from), priority=CRITICAL))
    node.flag("web.drains").touch()
    agent = node.start("--priority-grace", f"0=4s,{CRITICAL}=1s")  # outlasts the next look for the ConfigMap
    await fleet.notes("web", "started")
    await agent.logs("dns cannot start")
    agent.send_signal(signal.SIGTERM)
    await fleet.notes("web", "SIGTERM")
    node.put({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}})
    assert (await agent.ends(), fleet.journal("dns")) == (0, [])


async def test_unused_time_goes_to_later_groups_and_sigkill_reaches_the_whole_group(node, fleet):
    child = node.service("child")["command"]
    parent = {"name": "parent", "command": ["sh", "-c", '"$0" "$@" & wait', *child]}
    node.put(pod(node.service("quick")), pod(parent, priority=10))
    node.flag("child.drains").touch()
    agent = node.start("--priority-grace", "0=2s,10=1s")
    pid = (await fleet.notes("child", "started"))["pid"]
    await fleet.notes("quick", "started")
    began = time.monotonic()
    agent.send_signal(signal.SIGTERM)
    assert await gone(pid) >= began + 3
    assert fleet.journal("quick", "drained")[0]["at"] < fleet.journal("child", "SIGTERM")[0]["at"]
    assert await agent.ends(timeout=10) == 0


async def test_the_logind_lock_goes_last_and_a_cancelled_shutdown_resumes(node, fleet, tmp_path):
    node.put(pod(node.service("web")), pod(node.service("dns", probes=["liveness"]), priority=CRITICAL))
    async with StandInLogind(tmp_path, longest_delay=60) as logind:
        agent = node.start(logind=logind)
        await agent.becomes_ready()
        await node.until("dns", is_ready)
        assert (logind.locks_held, agent.logged("InhibitDelayMaxSec")) == (1, [])

        node.flag("web.drains").touch()
        logind.announce(True)
        await fleet.notes("web", "SIGTERM")
        logind.announce(False)
        await eventually(lambda: logind.locks_taken == 2, "a new lock")
        await agent.becomes_ready()
        node.flag("web.drains").unlink()
        again = await fleet.notes("web", "started", count=2)
        await fleet.notes("dns", "/live", len(fleet.journal("dns", "/live")) + 1)
        assert fleet.journal("dns", "SIGTERM") == []
        assert len(again["descriptors"]) == len(fleet.journal("web", "started")[0]["descriptors"]) == 4

        node.flag("dns.drains").touch()
        logind.announce(True)
        dns = await fleet.notes("dns", "SIGTERM")
        assert logind.locks_held == 1
        node.flag("dns.drains").unlink()
        await eventually(lambda: logind.locks_held == 0, "the lock's release")
        assert (is_alive(dns["pid"]), agent.poll()) == (False, None)
        agent.send_signal(signal.SIGTERM)
        assert await agent.ends() == 0


async def test_the_plan_is_fitted_to_logind(node, fleet, tmp_path):
    node.put(pod(node.service("web"), terminationGracePeriodSeconds=600))
    node.flag("web.drains").touch()
    async with StandInLogind(tmp_path, longest_delay=1) as logind:
        agent = node.start("--shutdown-grace", "10m", logind=logind)
        await agent.logs("Set InhibitDelayMaxSec=602")
        await fleet.notes("web", "started")
        logind.announce(True)
        await eventually(lambda: logind.locks_held == 0, "the lock's release")
        assert end_of((await node.statuses())["web"])["exitCode"] == 137


async def test_without_logind_it_says_so(node, fleet):
    agent = node.start(logind=False)
    await agent.logs("relying on SIGTERM")
    await agent.becomes_ready()
