"""GNU timeout signals its child, and then the child's group. That is one request to stop."""

import json
import signal
import subprocess
import sys

import pytest

from standfast.testing.replica import eventually
from tests.harness.widgets import widget
from tests.node.pods import pod

# Signals that are pending together count as one, and from outside nobody can be sure to come later than
# the first and sooner than the limit. So the process sends the echo itself, as it takes the first.
ECHOING = """
import signal, sys
from standfast.cli.main import main
from standfast.node.shutdown.trigger import Shutdown
from standfast.leadership.stop import Stop

def echoing(stop):
    def stop_and_echo(self):
        stop(self)
        signal.raise_signal(signal.SIGTERM)
    return stop_and_echo

Stop.request, Shutdown.terminate = echoing(Stop.request), echoing(Shutdown.terminate)
sys.exit(main())
"""
PROGRAM = [sys.executable, "-c", ECHOING]
SLOW_TO_STOP = 'trap "sleep 0.3; exit 0" TERM; touch "$0/started"; while :; do sleep 0.02; done'


async def test_an_operator_drains_and_releases(fleet, client):
    a = fleet.start("a", program=PROGRAM)
    await client.create(widget(script="wait"))
    await fleet.notes("a", "midway")
    a.send_signal(signal.SIGTERM)
    await a.logs("Waiting for 1 running pass")
    fleet.go()
    assert (await a.ends(), await fleet.holder()) == (0, "")


@pytest.mark.parametrize("flag", ["--lock-namespace", "-n"])
async def test_a_command_gets_its_grace(fleet, namespace, flag):
    command = ["sh", "-c", SLOW_TO_STOP, fleet.folder]
    a = fleet.spawn("a", ["exec", "--name=widgets", flag, namespace, "--", *command], program=PROGRAM)
    await eventually((fleet.folder / "started").exists)
    a.send_signal(signal.SIGTERM)
    assert (await a.ends(), await fleet.holder()) == (0, "")


async def test_a_node_stops_its_pods_in_order(fleet):
    container = {"name": "a", "image": "none", "command": ["sh", "-c", SLOW_TO_STOP, str(fleet.folder)]}
    (pods := fleet.folder / "pods").mkdir()
    (pods / "a.json").write_text(json.dumps(pod(container)))
    flags = ["--pods", pods, "--state", fleet.folder / "state", "--no-logind"]
    node = fleet.spawn("node", ["node", *flags], program=PROGRAM)
    await eventually((fleet.folder / "started").exists)
    node.send_signal(signal.SIGTERM)
    assert await node.ends() == 0


def test_an_echo_does_not_cut_the_unwinding_of_a_start_short():
    program = """
import signal
from standfast.support.process import SIGNALS
SIGNALS.interrupt()
try:
    signal.raise_signal(signal.SIGTERM)
except KeyboardInterrupt:
    signal.raise_signal(signal.SIGTERM)
else:
    raise SystemExit(1)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
