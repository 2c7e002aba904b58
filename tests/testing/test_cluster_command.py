"""`standfast cluster`, as a real process."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from standfast.testing import ControlPlane
from tests.process.watching import assert_all_end, descendants, read_line, wait_until
from tests.testing.kubectl import Kubectl


@contextmanager
def cluster(scratch, *flags, **environment):
    """A plain subprocess, so that no keeper of the test's own can clean up in its place."""
    ControlPlane().binary("etcd")  # installs, if this is the first test to run
    environment = os.environ | {"TMPDIR": str(scratch)} | environment
    environment.pop("PYTHONUNBUFFERED", None)
    command = [sys.executable, "-m", "standfast", "cluster", *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def pid_of(program, process):
    family = descendants(process.pid)
    return next((pid for pid, command in family.items() if f"/{program} --" in command), None)


@pytest.fixture(scope="module")
def full_cluster(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), "--controller-manager", "--scheduler") as process:
        yield process, Path(read_line(process.stdout))


@pytest.fixture
def kubectl(full_cluster):
    return Kubectl(ControlPlane().binary("kubectl"), full_cluster[1])


@pytest.mark.server
def test_the_controller_manager_collects_garbage(kubectl):
    uid = kubectl.create("ConfigMap", "owner")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    kubectl.create("ConfigMap", "child", metadata={"ownerReferences": [owner]})
    kubectl("delete", "configmap", "owner")
    wait_until(lambda: not kubectl("get", "configmap", "child", "--ignore-not-found"))


@pytest.mark.server
def test_the_scheduler_binds_a_pod(kubectl):
    kubectl.create("Node", "only", status={"capacity": {"pods": "10"}})
    spec = {"containers": [{"name": "main", "image": "none"}], "tolerations": [{"operator": "Exists"}]}
    kubectl.create("Pod", "placed", spec=spec)
    wait_until(lambda: kubectl("get", "pod", "placed", "-ojsonpath={.spec.nodeName}") == "only")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.server
def test_the_only_port_is_the_api_servers_on_loopback(full_cluster):
    process, kubeconfig = full_cluster
    family = descendants(process.pid)
    assert all(pid_of(name, process) for name in ("etcd", "kube-controller-manager", "kube-scheduler"))
    port = yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"].rpartition(":")[2]
    assert listening(family) == [f"0100007F:{int(port):04X}"]


def listening(pids):
    """The addresses that these processes listen on, in the kernel's hexadecimal."""
    descriptors = set()
    for pid in pids:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                descriptors.add(str(descriptor.readlink()))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    tcp_listen, udp_unconnected = "0A", "07"
    return sorted(
        {r[1] for r in rows if r[3] in (tcp_listen, udp_unconnected) and f"socket:[{r[9]}]" in descriptors}
    )


@pytest.mark.server
def test_sigterm_stops_it_cleanly_and_the_users_kubeconfig_is_untouched(tmp_path):
    users_own = tmp_path / "config"
    users_own.write_text("mine")
    with cluster(tmp_path, KUBECONFIG=str(users_own)) as process:
        kubeconfig = Path(read_line(process.stdout))
        token = yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["token"]
        hints = "\n".join(read_line(process.stderr) for _ in range(3))
        family = descendants(process.pid)
        process.terminate()
        assert process.communicate(timeout=20) == (b"", b"")
    assert process.returncode == 0
    assert f"export KUBECONFIG={kubeconfig}" in hints
    assert str(ControlPlane().binary("kubectl")) in hints
    assert token not in hints
    assert_all_end(family, timeout=0)
    assert list(tmp_path.iterdir()) == [users_own]
    assert users_own.read_text() == "mine"


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)])
@pytest.mark.server
def test_a_signal_during_the_start_leaves_no_process_and_no_data(tmp_path, sent, status):
    with cluster(tmp_path) as process:
        wait_until(lambda: pid_of("kube-apiserver", process))
        family = descendants(process.pid)
        assert list(tmp_path.glob("*/etcd"))
        process.send_signal(sent)
        assert process.communicate(timeout=20)[1] == b""
    assert process.returncode == status
    assert_all_end(family)
    assert not list(tmp_path.iterdir())


@pytest.mark.server
def test_the_death_of_a_component_ends_it_with_the_log(tmp_path):
    with cluster(tmp_path) as process:
        read_line(process.stdout)
        family = descendants(process.pid)
        os.kill(pid_of("etcd", process), signal.SIGKILL)
        errors = process.communicate(timeout=20)[1].decode()
    assert process.returncode == 1
    _, _, log = errors.partition("standfast: etcd was killed by SIGKILL. The end of its log:\n")
    assert "etcd" in log
    assert "Traceback" not in errors
    assert_all_end(family, timeout=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.server
def test_a_bad_version_is_a_wrong_call(tmp_path):
    with cluster(tmp_path, "--kubernetes-version", "latest") as process:
        output, errors = process.communicate(timeout=20)
    assert (process.returncode, output) == (2, b"")
    assert errors.decode().startswith("standfast: 'latest' is not a Kubernetes version.")
