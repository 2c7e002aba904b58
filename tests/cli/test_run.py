"""`standfast run`: bad input, and `--dev`."""

import signal
import socket
import subprocess
import sys

import pytest

from standfast import Client
from standfast.cli.target import load_target
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import ConfigMap, Service
from standfast.operator.probes import parse_address
from tests.harness.fleet import ROOT
from tests.process.watching import assert_all_end, descendants

WEBSITE = str(ROOT / "examples" / "website.py")
HEAD = "from standfast import Operator\nfrom standfast.kinds.core_v1 import Pod\noperator = Operator('x')\n"
GOOD = HEAD + "@operator.reconcile(Pod)\nasync def pod(pod, ctx): pass\n"


def refusal(folder, *arguments):
    """What the command says, on a machine with no kubeconfig. It must be one line, with exit status 2."""
    command = [sys.executable, "-m", "standfast", "run", *arguments]
    env = {"HOME": str(folder), "PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([WEBSITE], "kubeconfig"),
        ([WEBSITE, "--kubeconfig=absent"], "absent"),
        ([WEBSITE, "--dev", "--kubeconfig=x"], "--dev starts a cluster of its own"),
        ([WEBSITE, "--lease-duration=5s"], "must be longer than the renew deadline"),
        ([WEBSITE, "--grace=soon"], "--grace: 'soon' is not a duration"),
        ([WEBSITE, "--selector=a=b=c"], "is not a label selector"),
        ([WEBSITE, "--namespace=My_Space"], "cannot name a namespace"),
        ([WEBSITE, "--lock-name=a/b"], "cannot name a lock"),
        ([WEBSITE, "--listen=8080"], "Write HOST:PORT"),
        (["absent.py"], "does not exist"),
        (["absent.module"], "no file or module"),
        (["."], "has no operator.yaml"),
    ],
)
@pytest.mark.slow  # each case starts an interpreter
def test_a_wrong_call_gets_one_clear_line(tmp_path, arguments, message):
    assert message in refusal(tmp_path, *arguments)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "has no Operator"),
        (HEAD, "has nothing to do"),
        (GOOD + "other = Operator('y')", "as in mine.py:operator"),
        (GOOD.replace("pass", "yield"), "mine.py:4: The reconcile handler 'pod' is not"),
        ("def broken(:", "mine.py:1: "),
        ("\nimport not_installed", "mine.py:2: ModuleNotFoundError: No module named 'not_installed'"),
    ],
)
def test_a_wrong_target_gets_one_clear_line(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    assert message in refusal(tmp_path, "mine.py")


def test_a_port_in_use_gets_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "the port is in use" in refusal(
            tmp_path, WEBSITE, f"--listen=127.0.0.1:{taken.getsockname()[1]}"
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_called_operator_with_windows_line_ends_loads(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "operator.py").write_text(GOOD + "other = Operator('y')", encoding, newline="\r\n")
    assert load_target(f"{tmp_path}/operator.py:operator").name == "x"
    assert hasattr(sys.modules["operator"], "itemgetter")


def test_listen_addresses():
    assert [parse_address(text) for text in (":8080", "localhost:0", "[::1]:9")] == [
        ("", 8080),
        ("localhost", 0),
        ("::1", 9),
    ]


async def test_dev_serves_the_example_on_a_cluster_of_its_own(fleet, plane, tmp_path):
    replica = fleet.spawn("dev", ["run", WEBSITE, "--dev"], kubeconfig=tmp_path / "never-read")
    kubeconfig = (await replica.logs("export KUBECONFIG", timeout=90))["kubeconfig"]

    def kubectl(*arguments):
        command = [plane.binary("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", tmp_path, *arguments]
        return subprocess.check_output(command, text=True, timeout=60)

    kubectl("apply", "-f", ROOT / "examples" / "website.yaml")
    await replica.logs("PodsStarting: 0 of 1")
    assert kubectl("get", "site", "--no-headers").split()[:3] == ["hello", "False", "PodsStarting"]
    kubectl("patch", "site", "hello", "--type=merge", "-p", '{"spec": {"replicas": 0}}')
    kubectl("wait", "site/hello", "--for=condition=Ready")

    async with Client(kubeconfig, namespace="default") as client:

        async def children():
            kinds = (ConfigMap, Deployment, Service)
            return sum([len(await client.list(kind, fields="metadata.name=hello")) for kind in kinds])

        assert await children() == 3

    processes = descendants(replica.pid)
    replica.send_signal(signal.SIGINT)
    assert await replica.ends() == 0
    assert_all_end(processes)
