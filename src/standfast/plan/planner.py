"""One pass over each live object, with no lock, and what those passes add up to."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import msgspec

from standfast.cache.entry import meta_of
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.environment import Environment
from standfast.client.errors import ApiError, Forbidden, KindNotServed, refusal_of
from standfast.client.selectors import Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.leadership.fence import Fence
from standfast.leadership.lock import Grant
from standfast.leadership.stop import Stop
from standfast.leadership.term import Term
from standfast.operator.declarations import Declarations
from standfast.plan.changes import Change, changes_in, dangers_in
from standfast.plan.crds import crd_findings
from standfast.plan.dry_runs import DryRuns, Writer, current_writer
from standfast.plan.findings import Finding, Topic
from standfast.plan.rights import missing_rights
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.controller import Controller
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.memory import Memory
from standfast.reconcile.outcomes import Verdict
from standfast.reconcile.own_writes import OwnWrites, current_writes
from standfast.reconcile.passes import Pass
from standfast.reconcile.tenure import Tenure
from standfast.reconcile.user_code import containing_exits
from standfast.support.errors import StandfastError, describe
from standfast.support.redaction import as_message
from standfast.support.waiting import first_of

_TIME_TO_LOAD = 600.0
_LONGEST_TEXT = 1000
_TOPICS: dict[str, Topic] = {
    "InvalidObject": "misfit",
    "Immutable": "refused",
    "Refused": "refused",
    "Paused": "note",
}


@dataclasses.dataclass(frozen=True)
class PlanSettings:
    namespaces: Sequence[str]
    selector: Selector
    splits_children: bool
    timeout: float  # of each pass
    account: Key | None


class Plan(msgspec.Struct):
    operator: str
    objects: int = 0
    changes: list[Change] = []
    findings: list[Finding] = []

    @property
    def is_empty(self) -> bool:
        """Nothing would change, and nothing is in doubt."""
        return not self.changes and all(each.topic == "note" for each in self.findings)


class Planner:
    def __init__(
        self,
        declared: Declarations,
        settings: PlanSettings,
        environment: Environment,
        dry_runs: DryRuns,
        on_progress: Callable[[int, int], None],
    ) -> None:
        self._declared = declared
        self._settings = settings
        self._environment = environment
        self._dry_runs = dry_runs
        self._on_progress = on_progress
        self._plan = Plan(declared.name)
        self._done = self._total = 0

    async def run(self) -> Plan:
        declared, settings, plan = self._declared, self._settings, self._plan
        api = self._environment.connect(f"standfast-plan/{declared.name}", field_manager=declared.name)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(api.transport.close)
            await self._give_passes(api, await self._served(api))
            for planned in self._dry_runs.planned:
                plan.changes += changes_in(planned)
                plan.findings += dangers_in(planned)
                if not planned.is_judged:
                    name = f"{planned.kind.name} {planned.key}"
                    self._find(
                        "note", "The server cannot judge it until the plan's other changes are made.", name
                    )
            plan.findings += await crd_findings(api, declared)
            plan.findings += await missing_rights(
                api, declared, settings.namespaces, self._dry_runs.needs, settings.account
            )
        self._find_further_passes()
        if not_run := list(_not_run(declared)):
            self._find("note", f"A plan does not run the {', '.join(not_run)}.")
        plan.changes.sort(key=lambda each: (each.kind, each.namespace, each.name, each.subresource))
        plan.findings.sort(key=lambda each: each.object)
        return plan

    def _find(self, topic: Topic, text: str, about: str = "") -> None:
        self._plan.findings.append(Finding(topic, as_message(text, _LONGEST_TEXT), about))

    async def _served(self, api: Api) -> dict[Kind, Declaration]:
        """The declarations that can be tried before the new CRDs are applied."""
        served = {}
        for kind, each in self._declared.kinds.items():
            try:
                for needed in (kind, *map(kind_of, each.related)):
                    await api.discovery.find(needed.api_version, needed.name)
            except KindNotServed:
                self._find(
                    "unknown",
                    f"No {kind.name} got a pass, since the server does not serve {needed.name} in "
                    f"{needed.api_version}. Apply the new CRDs, and plan again.",
                )
            else:
                served[kind] = dataclasses.replace(each, timeout=min(each.timeout, self._settings.timeout))
        return served

    async def _give_passes(self, api: Api, kinds: dict[Kind, Declaration]) -> None:
        declared, settings = self._declared, self._settings
        cluster = Cluster(
            *(api, kinds, declared.finalizer, declared.inherits),
            *(settings.namespaces, settings.selector, settings.splits_children, None),
        )
        cluster.stop_at_step = self._stop_at_step
        stop = Stop(1.0, self._environment)
        tenure = Tenure(cluster, Term(Grant(None, Fence()), stop, api.clock), "plan", stop)

        async def work() -> None:
            await _loaded(cluster)
            live = {
                each: sorted(key for key, _ in each.primaries.items()) for each in tenure.controllers.values()
            }
            self._total = sum(map(len, live.values()))
            async with asyncio.TaskGroup() as tasks:
                for controller, keys in live.items():
                    shared = iter(keys)
                    for _ in range(controller.declared.workers):
                        tasks.create_task(self._work_through(controller, shared))

        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(containing_exits())
            if declared.lifespan:
                try:
                    cluster.state = await stack.enter_async_context(declared.lifespan())
                except Exception as error:
                    raise StandfastError(f"The operator's lifespan failed. {describe(error)}") from None
            await first_of(cluster.cache.run(), work())

    def _stop_at_step(self, name: str) -> NoReturn:
        self._dry_runs.writer.stop(f"It would run the step {name}.")

    async def _work_through(self, controller: Controller, keys: Iterator[Key]) -> None:
        for key in keys:
            if entry := controller.primaries.get(key):
                await self._give_pass(controller, key, entry.raw)
            self._done += 1
            self._on_progress(self._done, self._total)

    async def _give_pass(self, controller: Controller, key: Key, raw: bytes) -> None:
        kind, meta = controller.declared.kind, meta_of(raw)
        writer, writes = Writer(f"{kind.name} {key}"), OwnWrites((kind, key))
        current_writer.set(writer)
        current_writes.set(writes)
        one_pass = Pass(controller, raw, Memory(meta.uid), writes)
        self._plan.objects += one_pass.has_work
        await one_pass.run()
        self._judge(writer, one_pass.verdict)
        writer.stopped = writer.stopped or "Its pass has ended."  # for what runs on after a timeout

    def _judge(self, writer: Writer, verdict: Verdict) -> None:
        said = f"{verdict.reason}: {verdict.message}" if verdict.message else f"{verdict.reason}."
        refusals = writer.refusals.values()
        if writer.stopped:
            self._find("unknown", writer.stopped, writer.name)
        elif yours := [each for each in refusals if isinstance(each, Forbidden) and _is_by_rbac(each)]:
            self._find("unknown", f"A dry run takes the right to write. {yours[0]}", writer.name)
        elif topic := _TOPICS.get(verdict.reason):
            self._find(topic, verdict.message, writer.name)
        elif refusals:
            self._find(
                "refused", " ".join(map(str, refusals)) if verdict.ready else verdict.message, writer.name
            )
        elif verdict.outcome == "waiting" or verdict.is_timeout:
            self._find("unknown", f"It would wait. {said}", writer.name)
        elif not verdict.ready:
            self._find("fails", said, writer.name)

    def _find_further_passes(self) -> None:
        handled = {kind.name for kind in self._declared.kinds}
        for each in self._plan.changes:
            if each.kind in handled and each.by != each.object and not each.subresource:
                self._find(
                    "unknown",
                    "This operator also handles it, so this change brings another pass.",
                    each.object,
                )


async def _loaded(cluster: Cluster) -> None:
    """A replica would wait for a right that is missing. A person should hear of it."""
    refused: asyncio.Future[None] = asyncio.Future()

    def on_refusal(error: ApiError) -> None:
        if isinstance(error, Forbidden) and not refused.done():
            refused.set_exception(error)

    async def refusal() -> None:
        await refused

    cluster.api.transport.on_refusal = on_refusal
    try:
        async with asyncio.timeout(_TIME_TO_LOAD):
            await first_of(cluster.cache.synced(), refusal())
    except TimeoutError:
        raise StandfastError(
            f"The objects did not load in time. {' '.join(cluster.cache.problems)}"
        ) from None
    finally:
        refused.cancel()


def _is_by_rbac(error: Forbidden) -> bool:
    return " cannot " in refusal_of(error).message


def _not_run(declared: Declarations) -> Iterator[str]:
    for each in declared.kinds.values():
        yield from (f"{work.role} {work.name}" for work in (*each.timers, *each.daemons))
    yield from (f"task {getattr(job, '__name__', '')}" for job in declared.jobs)
    yield from (f"new {hook.role} webhook of {hook.cls.__name__}" for hook in declared.hooks)
