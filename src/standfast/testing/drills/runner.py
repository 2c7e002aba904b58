"""Runs drills, on control planes of their own."""

import asyncio
import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Sequence
from typing import Self, TypeVar, cast

from standfast.client.api import Api
from standfast.client.config.loading import load_config
from standfast.client.errors import ApiError
from standfast.client.http.transport import Transport
from standfast.process import ScratchFolder
from standfast.support import clock
from standfast.support.clock import require_seconds
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import redact
from standfast.testing.drills import basics, convergence, leadership, life_cycle, upgrade
from standfast.testing.drills.end_state import Expectation, Run, summary
from standfast.testing.drills.inputs import (
    Doubted,
    Failed,
    Inputs,
    NotApplicable,
    Outcome,
    Paths,
    Verdict,
    read_edit,
    read_objects,
    read_old_version,
    serves_webhooks,
)
from standfast.testing.drills.objects import Objects
from standfast.testing.drills.setup import Evidence, Setup
from standfast.testing.drills.trial import Trial, Trials
from standfast.testing.plane.control_plane import ControlPlane

T = TypeVar("T")
Drill = Callable[[Trials], Awaitable[str]]


def _once(steps: Callable[[Trial], Awaitable[str]]) -> Drill:
    async def drill(trials: Trials) -> str:
        async with trials.new() as trial:
            return await steps(trial)

    return drill


_NO_LATE_WRITE = "no write from it after another leads"
_DRILLS: dict[str, tuple[str, Drill]] = {
    "works": ("without faults, it does its work", basics.works),
    "sigterm": ("the lock is released after the last write", _once(leadership.sigterm)),
    "sigkill": ("the work is finished, with no duplicates", convergence.sigkill),
    "freeze": (_NO_LATE_WRITE, _once(leadership.freeze)),
    "cut-off": (_NO_LATE_WRITE, _once(leadership.cut_off)),
    "stale-lock": ("no deadlock", _once(leadership.stale_lock)),
    "dropped-event": ("it converges", _once(convergence.dropped_event)),
    "silent-watch": ("it converges", _once(convergence.silent_watch)),
    "expired-watch": ("it converges", _once(convergence.expired_watch)),
    "server-errors": ("it converges", _once(convergence.server_errors)),
    "server-restart": ("it converges", _once(convergence.server_restart)),
    "child-edited": ("it is repaired", _once(convergence.child_edited)),
    "child-deleted": ("it is repaired", _once(convergence.child_deleted)),
    "edit": ("an edited sample ends as it does when it is made so", life_cycle.edit),
    "delete": ("finalizers go, and nothing that it made is left", life_cycle.delete),
    "recreate": ("a new object is served, whatever its namesake had", life_cycle.recreate),
    "stale": ("an older view destroys nothing newer", life_cycle.stale),
    "upgrade": ("an upgrade ends as a new installation does", upgrade.upgrade),
    "idle": ("no writes, also after a restart", _once(convergence.idle)),
    "probes": ("a standby is ready; a draining leader is live, and not ready", _once(leadership.probes)),
    "rbac": ("its ServiceAccount is refused nothing", basics.rbac),
}


class NoEndState(StandfastError):
    """The runs without faults gave nothing to judge the drills by."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


class Drills:
    """Entering it starts a control plane for each job, and runs the operator twice without faults.

    async with Drills(["./operator"], apply=["crd.yaml", "sample.yaml"]) as drills:
        assert (await drills.run("sigkill")).verdict == "passed"
    """

    names = tuple(_DRILLS)

    def __init__(
        self,
        command: Sequence[str],
        *,
        apply: Paths,
        probes: str = "",
        seed: int = 0,
        timeout: float = 90.0,
        quiet: float = 2.0,
        most_kills: int = 20,
        controller_manager: bool = False,
        edit: Paths = (),
        from_command: Sequence[str] | None = None,
        from_apply: Paths = (),
        assertion: str = "",
        rbac: bool = False,
        node: bool = False,
        jobs: int = 1,
    ) -> None:
        _check_command(command, "Give the operator's command after --, as in: -- standfast run widgets.py")
        if probes and not re.fullmatch(r"(127\.[0-9.]+|localhost|\[::1\]):\{port\}", probes):
            raise UsageError(
                "Give the probes' address as 127.0.0.1:{port}, and use {port} or PORT in the command."
            )
        if most_kills < 1 or jobs < 1:
            raise UsageError(f"The number of {'kills' if most_kills < 1 else 'jobs'} must be 1 or more.")
        timeout, quiet = require_seconds("timeout", timeout), require_seconds("quiet", quiet)
        files, old = read_objects(apply, rbac=rbac, has_webhooks=serves_webhooks(command)), None
        if from_command is not None or from_apply:
            _check_command(
                from_command, "Give the old version's command, as in --from 'standfast run old.py'."
            )
            old = read_old_version(from_command or (), from_apply, files)
        edits = [read_edit(path, files) for path in ([edit] if isinstance(edit, str | os.PathLike) else edit)]
        self._inputs = Inputs(
            *(command, files.prerequisites, files.samples, files.webhooks, probes, seed, timeout, quiet),
            *(most_kills, edits, old, assertion, files.account, node),
        )
        self._planes = [ControlPlane(controller_manager=controller_manager, node=node) for _ in range(jobs)]
        self._idle: asyncio.Queue[Setup] = asyncio.Queue()
        self._stack = contextlib.AsyncExitStack()
        self.jobs = jobs
        """How many calls of `run` work at once. It is 1 if two runs get in each other's way."""

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            for plane in self._planes:
                stack.callback(plane.stop)
            await _all([asyncio.to_thread(plane.start) for plane in self._planes])
            setups = [await self._set_up(plane, stack) for plane in self._planes]
            self._setup = learned = await self._learn(setups)
            for each in setups[: self.jobs]:
                own = {name: getattr(each, name) for name in ("plane", "objects", "folder", "webhooks")}
                self._idle.put_nowait(dataclasses.replace(learned, **own, written=set(learned.written)))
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
        is_unserved = self._inputs.webhooks and not serves_webhooks(self._inputs.command)
        unserved = (
            " Its webhooks are not called, as the command has no {webhook_port}." if is_unserved else ""
        )
        is_alone = self.jobs < len(self._planes)
        alone = " Two runs side by side failed, so the drills run one at a time." if is_alone else ""
        return f"Without faults it takes {taken}, {work}.{unserved}{alone}"

    async def run(self, name: str, *, strict: bool = True) -> Outcome:
        """Unless `strict`, what some sound operators do too gives the verdict "warned"."""
        check_names([name])
        trials, began = Trials(await self._idle.get()), clock.now()
        try:
            return _outcome(name, "passed", await _DRILLS[name][1](trials), began, trials.evidence)
        except Failed as failure:
            verdict: Verdict = "warned" if isinstance(failure, Doubted) and not strict else "failed"
            return _outcome(name, verdict, str(failure), began, trials.evidence, failure.differences)
        except NotApplicable as reason:
            return _outcome(name, "not applicable", str(reason), began, trials.evidence)
        except (ApiError, UsageError) as error:  # such as a webhook's refusal; the other verdicts still count
            return _outcome(name, "failed", f"A step of the drill failed: {error}", began, trials.evidence)
        finally:
            self._idle.put_nowait(trials.setup)

    async def _set_up(self, plane: ControlPlane, stack: contextlib.AsyncExitStack) -> Setup:
        from standfast.testing.drills.webhooks import WebhookService  # needs the `cluster` extra

        folder, webhooks = stack.enter_context(ScratchFolder("standfast-check-")).path, None
        api = Api.over(Transport(load_config(plane.kubeconfig)), field_manager="standfast-check")
        stack.push_async_callback(api.transport.close)
        objects = Objects(api)
        if serves_webhooks(self._inputs.command):
            webhooks = await stack.enter_async_context(WebhookService(folder).serving())
            objects.prepare = webhooks.pointed_here
        await objects.install(self._inputs.prerequisites)
        return Setup(self._inputs, plane, objects, folder, webhooks, self._inputs.quiet)

    async def _learn(self, setups: list[Setup]) -> Setup:
        """Side by side if it can, which shows whether the drills can run so."""
        if self.jobs > 1:
            try:
                return await _learn_from(*setups[:2])
            except NoEndState:
                self.jobs = 1
        return await _learn_from(setups[0], setups[0])


async def _learn_from(first: Setup, second: Setup) -> Setup:
    began = clock.now()

    async def undisturbed(setup: Setup) -> Run:
        trials = Trials(setup)
        try:
            async with trials.new() as trial:
                run = await convergence.run_undisturbed(trial)
        except Failed as failure:
            detail = f"The run without faults failed. {failure}"
            raise NoEndState(
                _outcome("works", "failed", detail, began, trials.evidence, failure.differences)
            ) from None
        setup.first_evidence = trials.evidence
        return run

    if first is second:
        runs = [await undisturbed(first), await undisturbed(first)]
    else:
        runs = await _all([undisturbed(first), undisturbed(second)])
    expected = Expectation.learned_from_runs(*runs)
    if differences := expected.differences(runs[1].end):
        detail = f"Two runs without faults ended differently: {summary(differences)}. Try a longer --quiet."
        raise NoEndState(_outcome("works", "failed", detail, began, second.first_evidence, differences))
    writes, quiet = max(first.writes, second.writes), max(first.quiet, second.quiet)
    return dataclasses.replace(
        second, expected=expected, first_run=runs[1], is_known=True, writes=writes, quiet=quiet
    )


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """Lets each come to its end, since each has something to clear away."""
    results = await asyncio.gather(*work, return_exceptions=True)
    if errors := [each for each in results if isinstance(each, BaseException)]:
        raise errors[0]
    return cast(list[T], results)


def _outcome(
    name: str,
    verdict: Verdict,
    detail: str,
    began: float,
    evidence: Evidence,
    differences: Sequence[str] = (),
) -> Outcome:
    if evidence.refusals:
        detail += f" Refused: {'; '.join(evidence.refusals)}."
    log = redact(evidence.log) if verdict in ("failed", "warned") else ""
    return Outcome(
        *(name, _DRILLS[name][0], verdict, redact(detail), clock.now() - began, sorted(evidence.timeline)),
        *([redact(each) for each in differences], log),
    )


def _check_command(command: Sequence[str] | None, advice: str) -> None:
    if isinstance(command, str) or not command:
        raise UsageError(advice)
    if shutil.which(command[0]) is None:
        raise UsageError(f"Cannot start {command[0]!r}: there is no such program. Check the name and PATH.")


def check_names(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in _DRILLS]:
        raise UsageError(f"There is no drill called {unknown[0]!r}. Choose from: {', '.join(_DRILLS)}.")
