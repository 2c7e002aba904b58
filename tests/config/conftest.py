"""Keeps these tests away from the developer's own cluster, and builds kubeconfigs for them."""

import json
import os

import pytest
import yaml

from standfast.support import clock

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KUBE", "POD_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("STANDFAST_SERVICE_ACCOUNT_DIR", str(tmp_path / "serviceaccount"))


@pytest.fixture
def kubeconfig(tmp_path):
    """Writes a kubeconfig with one context, and returns its path."""

    def write(cluster=None, user=None, *, at="config", name="dev", **context):
        path = tmp_path / at
        path.parent.mkdir(parents=True, exist_ok=True)
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
            "clusters": [
                {"name": name, "cluster": {"server": "https://cluster.test:6443", **(cluster or {})}}
            ],
            "users": [{"name": name, "user": user}],
        }
        path.write_text(yaml.safe_dump(config))
        return path

    return write


@pytest.fixture
def pod(monkeypatch, tmp_path):
    """Makes this process look like a Pod, and returns its service account folder."""
    folder = tmp_path / "serviceaccount"
    folder.mkdir()
    (folder / "token").write_text("pod-token")
    (folder / "namespace").write_text("pod-namespace")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "192.0.2.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    return folder


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves the clock that credentials expire by."""

    def skip(seconds):
        before = clock.now
        monkeypatch.setattr(clock, "now", lambda: before() + seconds)

    return skip


class Plugin:
    """A stand-in exec plugin, which keeps its records in its own folder."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.path = folder / "login"
        self.run_script('cat "$here/answer"')

    def run_script(self, script):
        record = 'here=$(dirname "$0"); printf "%s\\n" "$KUBERNETES_EXEC_INFO" >>"$here/calls"'
        self.path.write_text(f"#!/bin/sh\n{record}\n{script}\n")
        self.path.chmod(0o755)

    def answer(self, version=V1, **status):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        (self.folder / "answer").write_text(json.dumps(answer))

    def user(self, **settings):
        return {"exec": {"command": str(self.path), "apiVersion": V1, "interactiveMode": "Never", **settings}}

    @property
    def calls(self):
        log = self.folder / "calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "plugin")
