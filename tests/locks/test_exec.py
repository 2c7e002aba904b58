"""`standfast exec`."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from standfast.kinds.coordination_v1 import Lease
from standfast.kinds.core_v1 import ConfigMap
from standfast.testing.replica import eventually
from tests.harness.fleet import SHORT_TIMING
from tests.harness.proxy import forever
from tests.locks.steps import LOCK, config_maps, make_pod
from tests.process.watching import assert_all_end, descendants, living

# A shell and a child of it, which both ignore SIGTERM. The child says when they are in place.
STUBBORN = """trap '' TERM; sh -c 'echo "pids $PPID $$"; exec sleep 100' & wait"""
# Its child goes on after SIGTERM, until the test says go.
LINGERING = """
(trap 'echo draining; until [ -e "$TEST_FOLDER/go" ]; do sleep 0.02; done; exit' TERM
 echo started; while :; do sleep 0.02; done) &
wait
"""


@pytest.fixture
def start(fleet, namespace):
    def start(who, script, *flags, **options):
        command = ["sh", "-c", script] if isinstance(script, str) else script
        lock = ["--name", LOCK, "--lock-namespace", namespace, "--identity", who]
        return fleet.spawn(who, ["exec", *lock, *flags, "--", *command], **options)

    return start


async def prints(replica, text):
    def find():
        return [line for line in replica.output.split("\n")[:-1] if line.startswith(text)]

    return (await eventually(find, f"the command to print {text!r}"))[0]


async def pids_of(replica):
    return [int(pid) for pid in (await prints(replica, "pids")).split()[1:]]


def reports_survivors(pids):
    return f"for pid in {' '.join(map(str, pids))}; do grep -s State /proc/$pid/status; done; echo looked"


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -USR1 $$", 138)])
async def test_output_and_status_pass_through_and_the_lock_is_released(start, fleet, ending, status):
    script = f'echo "term $STANDFAST_TERM"; echo "arguments $1 $2" >&2; {ending}'
    a = start("a", ["sh", "-c", script, "sh", "--", "--name"])
    assert await a.ends() == status
    assert await prints(a, "term") == f"term {a.logged('Leading')[0]['term']}"
    assert await prints(a, "arguments") == "arguments -- --name"
    assert await fleet.holder() == ""


async def test_sigterm_waits_for_the_whole_group_before_the_release(start, fleet):
    a = start("a", LINGERING, *SHORT_TIMING, "--listen=127.0.0.1:0")
    await prints(a, "started")
    b = start("b", "echo second", *SHORT_TIMING)
    await b.logs("Standing by")
    a.send_signal(signal.SIGTERM)
    await prints(a, "draining")
    await fleet.renewals(2)
    assert await fleet.holder() == "a"
    assert ((await a.fetch("/readyz"))[0], (await a.fetch("/livez"))[0]) == (503, 200)
    assert "second" not in b.output
    fleet.go()
    assert await a.ends() == 0
    await prints(b, "second")


@pytest.mark.parametrize("hurried_by", ["the grace period", "a second signal"])
async def test_a_group_that_will_not_stop_is_killed_and_the_lock_released(start, fleet, hurried_by):
    a = start("a", STUBBORN, "--grace=300ms" if hurried_by == "the grace period" else "--grace=5m")
    pids = await pids_of(a)
    assert {os.getpgid(pid) for pid in pids} == {pids[0]}
    a.send_signal(signal.SIGTERM)
    if hurried_by == "a second signal":
        await a.logs("Stopping on SIGTERM")
        a.send_signal(signal.SIGINT)
    assert await a.ends() == 128 + signal.SIGKILL
    assert not set(pids) & set(living())
    assert await fleet.holder() == ""


async def test_what_a_command_leaves_behind_ends_before_the_release(start, fleet):
    a = start("a", 'sleep 100 & echo "pids $!"')
    assert await a.ends() == 0
    assert not set(await pids_of(a)) & set(living())


async def test_a_standby_stops_at_once_and_has_run_nothing(start, fleet):
    await start("a", "sleep 100").logs("Leading")
    b = start("b", "echo second")
    await b.logs("Standing by")
    b.send_signal(signal.SIGTERM)
    assert await b.ends() == 0
    assert "second" not in b.output
    assert await fleet.holder() == "a"


@pytest.mark.skipif(sys.platform != "linux", reason="it looks into /proc")
@pytest.mark.parametrize("fault", ["cut off", "frozen"])
async def test_the_group_is_dead_before_another_leads(start, proxy, fault):
    a = start("a", STUBBORN, *SHORT_TIMING, kubeconfig=proxy.kubeconfig)
    b = start("b", reports_survivors(await pids_of(a)), *SHORT_TIMING)
    await b.logs("Standing by")
    if fault == "frozen":
        a.send_signal(signal.SIGSTOP)
    else:
        proxy.on_request = lambda request, forward: forever()
    await prints(b, "looked")
    assert all("zombie" in line for line in b.output.splitlines() if line.startswith("State"))

    proxy.on_request = None
    a.send_signal(signal.SIGCONT)
    await eventually(lambda: a.output.count("pids ") == 2, "the command to run again")


async def test_a_lock_that_is_taken_away_kills_the_group_at_once(start, client):
    a = start("a", STUBBORN)
    pids = await pids_of(a)
    await client.patch(Lease, LOCK, {"spec": {"holderIdentity": "usurper"}})
    await a.logs("Standing by: usurper", timeout=5)
    assert not set(pids) & set(living())


async def test_a_lock_for_life_that_goes_to_another_pod_kills_the_group(start, client):
    a = start("a", STUBBORN, "--election=for-life", env={"POD_NAME": "me"})
    pids = await pids_of(a)
    other = await make_pod(client, "other")
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "other", "uid": other.metadata.uid}
    await client.patch(ConfigMap, LOCK, {"metadata": {"ownerReferences": [reference]}})
    await a.logs("the Pod other, is alive")
    assert not set(pids) & set(living())


async def test_the_command_dies_with_the_wrapper(start):
    a = start("a", STUBBORN)
    await pids_of(a)
    processes = descendants(a.pid)
    os.kill(a.pid, signal.SIGKILL)
    assert_all_end(processes)


async def test_a_reload_signal_reaches_the_program(start):
    a = start("a", "trap 'echo reloaded' HUP; echo started; while :; do sleep 0.02; done")
    await prints(a, "started")
    a.send_signal(signal.SIGHUP)
    await prints(a, "reloaded")
    assert a.poll() is None


async def test_as_pid_1_it_reaps_orphans_and_stops_on_sigterm(start, fleet):
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")
    script = """
    orphan=$(setsid sh -c 'sleep 0.1 >/dev/null & echo $!')
    while kill -0 "$orphan" 2>/dev/null; do sleep 0.02; done
    echo "reaped by $PPID"; exec sleep 100
    """
    a = start("a", script, program=[*unshare, sys.executable, "-m", "standfast"])
    assert await prints(a, "reaped") == "reaped by 1"
    [wrapper] = [pid for pid, (parent, _) in living().items() if parent == a.pid]
    os.kill(wrapper, signal.SIGTERM)
    assert await a.ends() == 0
    assert await fleet.holder() == ""


@pytest.mark.parametrize(
    ("command", "flags", "pod", "message"),
    [
        (["true"], ["--election=for-life"], "", "needs the name of its Pod in POD_NAME"),
        (["true"], ["--election=for-life"], "absent", "named in POD_NAME, does not exist"),
        (["true"], ["--name=My Lock"], "", "cannot name a lock"),
        ([], [], "", "There is no command"),
        (["no-such-program"], [], "", "there is no such program"),
        (["plain"], [], "", "write ./plain"),
        (["{}/plain"], [], "", "it is not executable"),
        (["{}/crlf"], [], "", "Windows line ends"),
    ],
)
async def test_bad_input_gets_a_clear_message_and_leaves_no_lock_held(
    start, fleet, client, tmp_path, monkeypatch, command, flags, pod, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain").write_text("true")
    (tmp_path / "crlf").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "crlf").chmod(0o755)
    a = start("a", [word.format(tmp_path) for word in command], *flags, env={"POD_NAME": pod})
    assert await a.ends() == 2
    assert message in a.output.splitlines()[-1]
    assert "Traceback" not in a.output
    assert not await fleet.holder()
    assert not await config_maps(client)
