"""Talks to a control plane through kubectl, independently of standfast's own client."""

import json
import subprocess
from pathlib import Path


class Kubectl:
    def __init__(self, program, kubeconfig):
        cache = Path(kubeconfig).with_name("kubectl-cache")
        self._command = [program, f"--kubeconfig={kubeconfig}", f"--cache-dir={cache}"]

    def __call__(self, *arguments, stdin=None):
        done = subprocess.run(
            [*self._command, *arguments], input=stdin, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def create(self, kind, name, *, metadata=None, **fields):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **(metadata or {})}, **fields}
        return json.loads(self("create", "--validate=false", "-ojson", "-f-", stdin=json.dumps(body)))
