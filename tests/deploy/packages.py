"""Helm and kustomize, as programs."""

import os
import subprocess

from standfast.testing.plane.binaries import tool


class Helm:
    """With no kubeconfig it has no cluster. It keeps out of the user's own folders."""

    def __init__(self, folder, kubeconfig=None):
        self.version = os.environ.get("HELM_VERSION", "4")
        self._program = tool("helm", package="kubernetes-helm", version=self.version)
        self._env = {"HOME": str(folder), "KUBECONFIG": str(kubeconfig or folder / "no-kubeconfig")}

    def attempt(self, *arguments):
        command = [self._program, *map(str, arguments)]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=150)

    def __call__(self, *arguments):
        done = self.attempt(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def kustomized(folder):
    done = subprocess.run([tool("kustomize"), "build", folder], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
