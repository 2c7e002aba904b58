"""Replicas of the scripted operator, as real processes."""

import contextlib
import json
import os
from pathlib import Path

from standfast.client import NotFound
from standfast.kinds.coordination_v1 import Lease
from standfast.testing.replica import ReplicaProcess, eventually

ROOT = Path(__file__).parents[2]
DEFAULT_TIMING = []
SHORT_TIMING = ["--lease-duration=3s", "--renew-deadline=2s", "--retry-period=300ms"]


class Fleet:
    def __init__(self, plane, client, namespace, folder):
        self.folder = folder
        self.lock_flags = ["--lock-namespace", namespace]
        self._plane = plane
        self._client = client
        self._namespace = namespace
        self._processes = contextlib.ExitStack()
        self._started = []

    def close(self):
        for process in self._started:
            process.kill()
            print(process.output[-6000:])  # shown if the test failed
        self._processes.close()

    def spawn(self, who, arguments, kubeconfig=None, env=None, **options):
        env = {"TEST_FOLDER": str(self.folder), "TEST_REPLICA": who, **(env or {})}
        env["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(ROOT / "src"), str(ROOT), env.get("PYTHONPATH")])
        )
        log_file = self.folder / f"{who}-{len(self._started)}.log"
        kubeconfig = kubeconfig or self._plane.kubeconfig
        process = ReplicaProcess(arguments, kubeconfig=kubeconfig, log_file=log_file, env=env, **options)
        self._started.append(self._processes.enter_context(process))
        return process

    def start(self, who, *flags, timing=DEFAULT_TIMING, target="tests.harness.scripted", **options):
        scope = ["--identity", who, "--namespace", self._namespace, *self.lock_flags]
        return self.spawn(who, ["run", target, *scope, *timing, *flags], **options)

    async def pair(self, *flags, timing=DEFAULT_TIMING, **options_of_a):
        """ "a" leading, and "b" standing by."""
        a = self.start("a", *flags, timing=timing, **options_of_a)
        await a.logs("Leading")
        b = self.start("b", *flags, timing=timing)
        await b.logs("Standing by")
        return a, b

    def journal(self, who=None, what=None):
        path = self.folder / "journal"
        *lines, _ = (path.read_text() if path.exists() else "").split("\n")
        notes = map(json.loads, lines)
        return [note for note in notes if who in (None, note["who"]) and what in (None, note["what"])]

    async def notes(self, who, what, count=1, timeout=30):
        """Waits for that many such notes, and returns the last of them."""
        found = await eventually(lambda: self.journal(who, what)[count - 1 :], f"{who}: {what}", timeout)
        return found[0]

    def go(self):
        (self.folder / "go").touch()

    async def lease(self, name="widgets"):
        with contextlib.suppress(NotFound):
            return await self._client.get(Lease, name)

    async def holder(self):
        lease = await self.lease()
        return lease and lease.spec.holder_identity.partition("_")[0]

    async def renewals(self, count):
        """Waits until the Lease has changed that often."""
        seen = set()

        async def look():
            seen.add((await self.lease()).spec.renew_time)
            return len(seen) > count

        await eventually(look, f"{count} renewals", timeout=60, pause=0.05)

    def assert_no_overlap(self):
        """One replica's passes and tasks have all ended before another's begin."""
        busy = {}
        for note in self.journal():
            change = {"begin": 1, "task begins": 1, "end": -1, "task ends": -1}.get(note["what"], 0)
            busy[note["who"]] = busy.get(note["who"], 0) + change
            assert sum(count > 0 for count in busy.values()) <= 1, f"overlap at {note}"
