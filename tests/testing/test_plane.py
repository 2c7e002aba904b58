import http.client
import json
import os
import socket
import ssl
import sys
from contextlib import closing

import pytest
import yaml

from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import redact
from standfast.testing import ControlPlane
from standfast.testing.plane import control_plane as _plane
from tests.process.watching import descendants, wait_until
from tests.testing.kubectl import Kubectl


@pytest.fixture
def kubectl(plane):
    return Kubectl(plane.binary("kubectl"), plane.kubeconfig)


def get(plane, path, *, token=None, certificate=None):
    tls = ssl.create_default_context(cafile=plane.ca_file)
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    if certificate:
        tls.load_cert_chain(*certificate)
    address = plane.server.removeprefix("https://")
    with closing(http.client.HTTPSConnection(address, context=tls, timeout=20)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"} if token else {})
        return connection.getresponse().status


def test_only_the_administrator_is_let_in(plane):
    credentials = plane._require_running()
    path = "/api/v1/namespaces/default"
    assert get(plane, path, token=plane.token) == 200
    assert get(plane, path, certificate=(credentials.admin_certificate, credentials.admin_key)) == 200
    assert get(plane, path, token="wrong") == 401
    assert get(plane, path) == 403


def test_a_service_account_gets_a_token_that_rbac_limits(plane, kubectl):
    kubectl.create("ServiceAccount", "plane-test")
    token = kubectl("create", "token", "plane-test")
    assert get(plane, "/apis", token=token) == 200
    assert get(plane, "/api/v1/secrets", token=token) == 403
    kubectl("delete", "serviceaccount", "plane-test")


def test_a_pod_can_be_created_and_the_write_is_audited(kubectl, audit_log):
    pod = kubectl.create("Pod", "plane-test", spec={"containers": [{"name": "main", "image": "none"}]})
    assert pod["metadata"]["namespace"] == "default"
    kubectl("get", "pod", "plane-test")
    kubectl("delete", "pod", "plane-test")

    def verbs():
        lines = audit_log.read_text().split("\n")[:-1]
        targets = [(event, event.get("objectRef", {})) for event in map(json.loads, lines)]
        return [
            e["verb"]
            for e, ref in targets
            if (ref.get("resource"), ref.get("name")) == ("pods", "plane-test")
        ]

    wait_until(lambda: "delete" in verbs())
    assert verbs() == ["create", "delete"]


def test_credentials_are_private(plane):
    assert plane.kubeconfig.stat().st_mode & 0o777 == 0o600
    assert plane.kubeconfig.parent.stat().st_mode & 0o777 == 0o700
    assert yaml.safe_load(plane.kubeconfig.read_text())["contexts"][0]["context"]["namespace"] == "default"
    commands = "\n".join(descendants(os.getpid()).values())
    assert "--token-auth-file" in commands
    assert plane.token not in commands


@pytest.mark.server
def test_a_lost_race_for_the_port_and_a_hostile_environment_are_survived(monkeypatch):
    monkeypatch.setenv("ETCD_DATA_DIR", "elsewhere")  # etcd refuses a variable that a flag shadows
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        taken = squatter.getsockname()[1]
        ports, free_port = [taken], _plane.unused_port
        monkeypatch.setattr(_plane, "unused_port", lambda: ports.pop() if ports else free_port())
        with ControlPlane() as plane:
            assert not ports
            assert plane.token not in redact(f"Bearer {plane.token}")
            assert get(plane, "/api/v1/namespaces/default", token=plane.token) == 200
            with pytest.raises(UsageError, match="already running"):
                plane.start()
            folder = plane.kubeconfig.parent
    assert not folder.exists()
    plane.stop()


@pytest.mark.server
def test_a_component_that_dies_at_start_is_reported_and_nothing_is_left(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = set(descendants(os.getpid()))
    with pytest.raises(
        StandfastError, match=r"(?s)kube-apiserver exited with status 1.*unknown flag: --nonsense"
    ):
        ControlPlane(extra_apiserver_flags=["--nonsense"]).start()
    assert set(descendants(os.getpid())) <= before
    assert not list(tmp_path.iterdir())


def test_a_component_that_hangs_is_given_up_on(monkeypatch, tmp_path):
    for name in ("etcd", "kube-apiserver"):
        (tmp_path / name).write_text("#!/bin/sh\nexec sleep 60\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("STANDFAST_BINARIES", str(tmp_path))
    monkeypatch.setattr(_plane, "_START_TIMEOUT", 0.1)
    with pytest.raises(StandfastError, match=r"etcd was not ready after 0\.1 s"):
        ControlPlane().start()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ControlPlane().kubeconfig, "not running"),
        (lambda: ControlPlane().server, "not running"),
        (lambda: ControlPlane().binary("kubelet"), "has no 'kubelet'. It has: etcd, "),
        (lambda: ControlPlane(version="../1.34"), "not a Kubernetes version"),
        (lambda: ControlPlane(version=1.30), "not a Kubernetes version"),
        (lambda: ControlPlane(extra_apiserver_flags="--v=4"), "a list of flags"),
        (lambda: ControlPlane(extra_apiserver_flags=["--bind-address=::"]), "Leave out --bind-address"),
    ],
)
def test_wrong_calls_name_the_fix(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    with pytest.raises(StandfastError, match=r"missing: cryptography.*pip install '\.\[cluster\]'"):
        ControlPlane().start()
