"""Runs drills, one after another, on a control plane of their own."""

import asyncio
import contextlib
import os
import random
import re
import shutil
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

from standfast.client.api import Api
from standfast.client.config.loading import load_config
from standfast.client.http.transport import Transport
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.support.clock import require_seconds
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import redact
from standfast.testing.drills import convergence, leadership
from standfast.testing.drills.end_state import Expectation, summary
from standfast.testing.drills.inputs import (
    Failed,
    Inputs,
    NotApplicable,
    Outcome,
    TimelineEntry,
    Verdict,
    read_objects,
)
from standfast.testing.drills.objects import Objects
from standfast.testing.drills.trial import Setup, Trial
from standfast.testing.plane.control_plane import ControlPlane

_NO_LATE_WRITE = "no write from it after another leads"
_DRILLS: dict[str, tuple[str, Callable[[Trial], Awaitable[str]] | None]] = {
    "sigterm": ("the lock is released after the last write", leadership.sigterm),
    "sigkill": ("the work is finished, with no duplicates", None),  # a trial for each write
    "freeze": (_NO_LATE_WRITE, leadership.freeze),
    "cut-off": (_NO_LATE_WRITE, leadership.cut_off),
    "stale-lock": ("no deadlock", leadership.stale_lock),
    "dropped-event": ("it converges", convergence.dropped_event),
    "silent-watch": ("it converges", convergence.silent_watch),
    "expired-watch": ("it converges", convergence.expired_watch),
    "server-errors": ("it converges", convergence.server_errors),
    "server-restart": ("it converges", convergence.server_restart),
    "child-edited": ("it is repaired", convergence.child_edited),
    "child-deleted": ("it is repaired", convergence.child_deleted),
    "idle": ("no writes, also after a restart", convergence.idle),
    "probes": ("a standby is ready; a draining leader is live, and not ready", leadership.probes),
}


class Drills:
    """Entering it starts a control plane, and runs the operator twice without faults.

    async with Drills(["./operator"], apply=["crd.yaml", "sample.yaml"]) as drills:
        assert (await drills.run("sigkill")).verdict == "passed"
    """

    names = tuple(_DRILLS)

    def __init__(
        self,
        command: Sequence[str],
        *,
        apply: Sequence[str | os.PathLike[str]],
        probes: str = "",
        seed: int = 0,
        timeout: float = 90.0,
        quiet: float = 2.0,
        most_kills: int = 20,
        controller_manager: bool = False,
    ) -> None:
        if isinstance(command, str) or not command:
            raise UsageError("Give the operator's command after --, as in: -- standfast run widgets.py")
        if shutil.which(command[0]) is None:
            raise UsageError(
                f"Cannot start {command[0]!r}: there is no such program. Check the name and PATH."
            )
        if probes and not re.fullmatch(r"(127\.[0-9.]+|localhost|\[::1\]):\{port\}", probes):
            raise UsageError(
                "Give the probes' address as 127.0.0.1:{port}, and use {port} or PORT in the command."
            )
        if most_kills < 1:
            raise UsageError("The number of kills must be 1 or more.")
        timeout, quiet = require_seconds("timeout", timeout), require_seconds("quiet", quiet)
        self._inputs = Inputs(command, *read_objects(apply), probes, seed, timeout, quiet, most_kills)
        self._plane = ControlPlane(controller_manager=controller_manager)
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._plane.stop)
            await asyncio.to_thread(self._plane.start)
            folder = stack.enter_context(ScratchFolder("standfast-check-")).path
            api = Api.over(Transport(load_config(self._plane.kubeconfig)), field_manager="standfast-check")
            stack.push_async_callback(api.transport.close)
            self._setup = Setup(self._inputs, self._plane, Objects(api), folder, self._inputs.quiet)
            for manifest in self._inputs.prerequisites:
                await self._setup.objects.apply(manifest)
            await self._learn()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    @property
    def baseline(self) -> str:
        """What the runs without faults showed."""
        lock = self._setup.lock
        taken = (
            f"the {'Lease' if lock.is_lease else 'leader-for-life lock'} {lock.namespace}/{lock.name}"
            if lock
            else "no lock"
        )
        count = sum(map(len, self._setup.expected.state.values()))
        work = f"makes {self._setup.writes} write(s), and leaves {count} object(s)"
        return f"Without faults it takes {taken}, {work}."

    async def run(self, name: str) -> Outcome:
        check_names([name])
        promise, drill = _DRILLS[name]
        timeline: list[TimelineEntry] = []
        began = clock.now()
        verdict: Verdict = "passed"
        try:
            if drill is None:
                detail = await self._kill_after_each_write(timeline)
            else:
                async with Trial(self._setup, timeline).running() as trial:
                    detail = await drill(trial)
        except Failed as failure:
            verdict, detail = "failed", str(failure)
        except NotApplicable as reason:
            verdict, detail = "not applicable", str(reason)
        return Outcome(name, promise, verdict, redact(detail), clock.now() - began, sorted(timeline))

    async def _learn(self) -> None:
        states = []
        try:
            for _ in range(2):
                async with Trial(self._setup, []).running() as trial:
                    states.append(await convergence.run_undisturbed(trial))
        except Failed as failure:
            raise StandfastError(f"The run without faults failed. {failure}") from None
        self._setup.expected, self._setup.is_known = Expectation.learned_from(*states), True
        if differences := self._setup.expected.differences(states[1]):
            raise StandfastError(
                f"Two runs without faults ended differently: {summary(differences)}. Try a longer --quiet."
            )

    async def _kill_after_each_write(self, timeline: list[TimelineEntry]) -> str:
        every = range(1, self._setup.writes + 1)
        counts = sorted(
            random.Random(self._inputs.seed).sample(every, min(len(every), self._inputs.most_kills))
        )
        for count in counts:
            try:
                async with Trial(self._setup, timeline).running() as trial:
                    await convergence.kill_after(trial, count)
            except Failed as failure:
                raise Failed(f"Killed after write {count} of {len(every)}: {failure}") from None
        return f"Killed after each of {len(counts)} write(s), out of {len(every)}."


def check_names(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in _DRILLS]:
        raise UsageError(f"There is no drill called {unknown[0]!r}. Choose from: {', '.join(_DRILLS)}.")
