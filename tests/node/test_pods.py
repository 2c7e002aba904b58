"""Pods from a folder, as real processes."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from standfast.node.pods.output import MOST_LOG_BYTES
from standfast.node.state import StateFolder
from standfast.testing.replica import eventually
from tests.node.pods import end_of, gone, is_alive, is_ready, pod, runs_as_root


def shell(name, script, **more):
    return {"name": name, "command": ["sh", "-c", script], **more}


def has_phase(phase):
    return lambda status: status["phase"] == phase


async def test_a_pod_gets_its_environment_and_starts_and_stops_in_order(node, fleet, tmp_path):
    def hook(what):
        return {
            "exec": {
                "command": ["sh", "-c", f"""echo '{json.dumps({"who": "main", "what": what})}' >> journal"""]
            }
        }

    env = [
        {"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "login", "key": "key"}}},
        {"name": "BOTH", "value": "$(WHO):$(KEY)"},
    ]
    lifecycle = {"postStart": hook("postStart"), "preStop": hook("preStop")}
    main = node.service(
        "main", "arg=$(BOTH) $(NONE); `x`", env=env, workingDir=str(tmp_path), lifecycle=lifecycle
    )
    sidecar = node.service("sidecar", restartPolicy="Always", probes=["startup"])
    node.put(pod(main, initContainers=[node.service("first", "exit=0"), sidecar]))
    node.start()
    await node.until("main", lambda status: "login" in json.dumps(status["containerStatuses"]))
    node.put(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "login"},
            "stringData": {"key": "hunter-two"},
        }
    )
    await node.until("main", is_ready)
    started = await fleet.notes("main", "started")
    assert (started["options"], started["cwd"]) == ({"arg": "main:hunter-two $(NONE); `x`"}, str(tmp_path))
    assert "KUBECONFIG" not in started["env"]  # the agent's own

    (node.folder / "main.json").unlink()
    await fleet.notes("sidecar", "drained")
    story = [f"{note['who']} {note['what']}" for note in fleet.journal() if note["what"] != "/up"]
    assert story[:2] == ["first started", "sidecar started"]
    assert set(story[2:4]) == {"main started", "main postStart"}
    assert story[4:] == ["main preStop", "main SIGTERM", "main drained", "sidecar SIGTERM", "sidecar drained"]
    assert "hunter" not in node.agent.output + (await node.agent.fetch("/pods"))[1]


async def test_how_pods_end(node):
    failing_hook = {"postStart": {"exec": {"command": ["false"]}}}
    node.put(
        pod(shell("done", "exit 0"), restartPolicy="OnFailure"),
        pod(shell("failed", "exit 3"), restartPolicy="Never"),
        pod(shell("looping", "exit 0")),
        pod({"name": "absent", "command": ["no-such-program"]}, restartPolicy="Never"),
        pod(shell("blocked", "exit 0"), initContainers=[shell("init", "exit 1")], restartPolicy="Never"),
        pod(shell("hooked", "sleep 600", lifecycle=failing_hook), restartPolicy="Never"),
        pod(shell("late", "sleep 600"), activeDeadlineSeconds=2),
        pod(
            shell("chatty", f"head -c {3 * MOST_LOG_BYTES} /dev/zero; echo the end >&2"),
            restartPolicy="Never",
        ),
    )
    node.start()
    assert end_of(await node.until("done", has_phase("Succeeded")))["reason"] == "Completed"
    assert end_of(await node.until("failed", has_phase("Failed")))["exitCode"] == 3
    assert "does not exist" in end_of(await node.until("absent", has_phase("Failed")))["message"]
    assert not end_of(await node.until("blocked", has_phase("Failed")))
    assert end_of(await node.until("hooked", has_phase("Failed")))["exitCode"] == 143
    assert (await node.until("late", has_phase("Failed")))["reason"] == "DeadlineExceeded"
    looping = await node.until("looping", lambda status: "CrashLoopBackOff" in json.dumps(status))
    assert (looping["phase"], looping["containerStatuses"][0]["restartCount"]) == ("Running", 1)

    await node.until("chatty", has_phase("Succeeded"))
    logs = sorted((node.state / "logs" / "default_chatty").iterdir())
    assert b"".join(each.read_bytes() for each in reversed(logs)).endswith(b"the end\n")
    assert sum(each.stat().st_size for each in logs) < 2.1 * MOST_LOG_BYTES
    assert 'standfast_node_pods{phase="Succeeded"} 2' in (await node.agent.fetch("/metrics"))[1]


async def test_probes_decide_readiness_and_restarts(node, fleet):
    by_command = {"exec": {"command": ["test", "-e", str(node.flag("there"))]}, "periodSeconds": 1}
    too_slow = {"exec": {"command": ["sleep", "600"]}, "failureThreshold": 1}
    node.put(
        pod(node.service("web", probes=["startup", "liveness", "readiness"])),
        pod(shell("command", "sleep 600", readinessProbe=by_command)),
        pod(shell("slow", "sleep 600", livenessProbe=too_slow), restartPolicy="Never"),
    )
    node.flag("web.up").touch()
    node.start()
    await fleet.notes("web", "/up", count=2)
    assert {note["what"] for note in fleet.journal("web")} == {"started", "/up"}
    assert not is_ready((await node.statuses())["command"])
    node.flag("there").touch()
    node.flag("web.up").unlink()
    await node.until("command", is_ready)
    await node.until("web", is_ready)
    node.flag("web.ready").touch()
    assert (await node.until("web", lambda status: not is_ready(status)))["containerStatuses"][0][
        "restartCount"
    ] == 0
    node.flag("web.drains").touch()
    node.flag("web.live").touch()
    await fleet.notes("web", "started", count=2)
    assert end_of((await node.statuses())["web"], "lastState")["exitCode"] == 137
    await node.until("slow", has_phase("Failed"))
    assert node.agent.logged("the command timed out after 1s")


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
@pytest.mark.parametrize("free", [0, 4])  # too few for a probe's output, and too few to start it
async def test_an_agent_that_is_short_of_descriptors_kills_nothing_and_probes_on(node, fleet, free):
    probe = {"exec": {"command": ["test", "!", "-e", str(node.flag("ill"))]}, "periodSeconds": 1}
    node.put(pod(node.service("web", livenessProbe=probe | {"failureThreshold": 1})))
    agent = node.start()
    await fleet.notes("web", "started")
    looks = []
    for _ in range(3):  # a probe under way holds some for a moment
        looks.append({int(each.name) for each in Path(f"/proc/{agent.pid}/fd").iterdir()})
        await node.statuses()
    used = set.intersection(*looks)
    limits = resource.prlimit(agent.pid, resource.RLIMIT_NOFILE)
    most = sorted(set(range(len(used) + 5)) - used)[free]
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, (most, limits[1]))
    assert "Stopping" not in (await agent.logs("Its liveness probe"))["message"]
    resource.prlimit(agent.pid, resource.RLIMIT_NOFILE, limits)
    assert fleet.journal("web", "SIGTERM") == []
    node.flag("ill").touch()
    await agent.logs("Stopping web. Its liveness probe failed: the command exited")


async def test_a_bad_edit_leaves_the_pod_and_a_good_one_replaces_it(node, fleet):
    node.put(pod(node.service("web")))
    (node.folder / "junk.yaml").write_text("a: [")
    node.start()
    first = await fleet.notes("web", "started")
    node.put(
        pod(
            node.service("web", volumeMounts=[{"name": "v", "mountPath": "/v"}]),
            volumes=[{"name": "v", "emptyDir": {}}],
        )
    )
    await node.agent.logs("volumeMounts")
    metrics = (await node.agent.fetch("/metrics"))[1].splitlines()
    assert {
        "standfast_node_broken_manifests 2.0",
        "standfast_node_ready 1.0",
        'standfast_node_pod_ready{namespace="default",pod="web"} 1.0',
    } <= set(metrics)
    node.put(pod(node.service("other")))
    await fleet.notes("other", "started")
    assert (is_alive(first["pid"]), fleet.journal("web", "SIGTERM")) == (True, [])
    node.put(pod(node.service("web", "version=2")))
    second = await fleet.notes("web", "started", count=2)
    assert (second["options"], second["at"] > fleet.journal("web", "drained")[0]["at"]) == (
        {"version": "2"},
        True,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_a_restart_after_sigkill_leaves_no_second_copy(node, fleet):
    plain = node.service("plain")
    bare = node.service("bare")
    bare["command"] = ["env", "-i", *bare["command"]]
    escaped = shell("escaped", 'setsid "$0" "$@" & wait', args=node.service("escaped")["command"])
    node.put(pod(plain), pod(bare), pod(escaped))

    async def copies(count):
        return [(await fleet.notes(name, "started", count))["pid"] for name in ("plain", "bare", "escaped")]

    node.start()
    first = await copies(1)
    rival = node.agent, node.start()
    assert await rival[1].ends() == 2
    assert "Another agent is using" in rival[1].output
    rival[0].kill()
    await gone(first[0])

    agent = node.start()
    second = await copies(2)
    assert not any(map(is_alive, first))
    children = Path(f"/proc/{agent.pid}/task/{agent.pid}/children").read_text().split()
    (warden,) = [pid for pid in children if "warden.py" in Path(f"/proc/{pid}/cmdline").read_text()]
    agent.send_signal(signal.SIGSTOP)
    os.kill(int(warden), signal.SIGKILL)
    agent.kill()
    assert all(map(is_alive, second))

    agent = node.start()
    third = await copies(3)
    assert not any(map(is_alive, second))
    agent.send_signal(signal.SIGTERM)
    assert (await agent.ends(), any(map(is_alive, third))) == (0, False)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stranger_that_has_a_recorded_id_by_now_is_left_alone(tmp_path):
    with StateFolder(tmp_path):
        pass
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        (tmp_path / "groups").mkdir()
        (tmp_path / "groups" / str(stranger.pid)).write_text("an-earlier-boot 1234")
        with StateFolder(tmp_path):
            assert stranger.poll() is None


@pytest.mark.skipif(not runs_as_root(), reason="only root can become another user")
async def test_a_pod_runs_as_its_user(node):
    context = {"runAsUser": 4321, "runAsGroup": 4322, "supplementalGroups": [4323]}
    node.put(pod(shell("who", "id -u; id -G"), securityContext=context, restartPolicy="Never"))
    node.start()
    await eventually(lambda: node.agent.logged("Ended"))
    assert (node.state / "logs/default_who/who.log").read_text() == "4321\n4322 4323\n"


async def test_check_runs_nothing(node, fleet):
    node.put(pod(node.service("good")), pod({"name": "bad", "image": "nginx"}))
    check = node.start("--check")
    assert await check.ends() == 2
    assert ["command" in line for line in check.output.splitlines()] == [True, False]
    (node.folder / "bad.json").unlink()
    assert (await node.start("--check").ends(), fleet.journal(), node.state.exists()) == (0, [], False)
