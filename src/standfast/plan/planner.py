"""One pass over each live object, with no lock, and what those passes add up to."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import NoReturn

import msgspec

from standfast.cache.entry import meta_of
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.environment import Environment
from standfast.client.errors import ApiError, Forbidden, KindNotServed
from standfast.client.selectors import Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.leadership.fence import Fence
from standfast.leadership.lock import Grant
from standfast.leadership.stop import Stop
from standfast.leadership.term import Term
from standfast.operator.declarations import Declarations
from standfast.plan.changes import Change, changes_in, dangers_in, redacted
from standfast.plan.crds import crd_findings
from standfast.plan.dry_runs import DryRuns
from standfast.plan.endings import ending_of
from standfast.plan.findings import Finding, Topic
from standfast.plan.rights import missing_rights
from standfast.plan.writes import Planned, Writer, current_writer
from standfast.reconcile.cluster import Cluster
from standfast.reconcile.controller import Controller
from standfast.reconcile.controllers import Controllers
from standfast.reconcile.declaration import Declaration
from standfast.reconcile.memory import Memory
from standfast.reconcile.outcomes import RECONCILED
from standfast.reconcile.own_writes import OwnWrites, current_writes
from standfast.reconcile.passes import Pass
from standfast.reconcile.tenure import Tenure
from standfast.reconcile.user_code import containing_exits
from standfast.support.errors import StandfastError, describe
from standfast.support.redaction import as_message
from standfast.support.waiting import first_of

_TIME_TO_LOAD = 600.0
_LONGEST_TEXT = 1000


@dataclasses.dataclass(frozen=True)
class PlanSettings:
    namespaces: Sequence[str]
    selector: Selector
    splits_children: bool
    timeout: float  # of each pass, and of the lifespan's start and end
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
        self._changes: dict[Planned, list[Change]] = {}

    async def run(self) -> Plan:
        declared, settings, plan = self._declared, self._settings, self._plan
        api = self._environment.connect(f"standfast-plan/{declared.name}", field_manager=declared.name)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(api.transport.close)
            await self._give_passes(api, served := await self._served(api))
            dry_runs, used = self._dry_runs, dict(self._dry_runs.needs)
            outside, dry_runs.outside = dry_runs.outside, Writer("")
            if ending := ending_of(outside, RECONCILED):
                self._find(*ending, "Outside the passes")
            for planned in dry_runs.planned:
                plan.changes += map(redacted, self._changes.get(planned) or changes_in(planned))
                plan.findings += dangers_in(planned)
            plan.findings += await crd_findings(api, declared)
            plan.findings += await missing_rights(api, declared, settings.namespaces, used, settings.account)
        if served and not plan.objects:
            self._find("note", "No object got a pass. Check --namespace, --selector and --context.")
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
        tenure = Tenure(Controllers(cluster), Term(Grant(None, Fence()), stop, api.clock), "plan", stop)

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
                        tasks.create_task(self._work_through(controller, tenure, shared))

        with containing_exits():
            async with self._lifespan(cluster):
                await first_of(cluster.cache.run(), work())

    @contextlib.asynccontextmanager
    async def _lifespan(self, cluster: Cluster) -> AsyncIterator[None]:
        stack, seconds, is_complete = contextlib.AsyncExitStack(), self._settings.timeout, False

        async def start() -> None:
            if lifespan := self._declared.lifespan:
                cluster.state = await stack.enter_async_context(lifespan())

        async def trouble_with(work: Awaitable[None], verb: str) -> str:
            limit = asyncio.timeout(seconds)
            try:
                async with limit:
                    await work
            except (Exception, SystemExit) as error:
                if limit.expired():
                    return f"The operator's lifespan did not {verb} within {seconds:g}s. See --timeout."
                return f"The operator's lifespan failed. {describe(error)}"
            return ""

        if trouble := await trouble_with(start(), "start"):
            raise StandfastError(trouble)
        try:
            yield
            is_complete = True
        finally:
            if trouble := await trouble_with(stack.aclose(), "end"):
                if not is_complete:  # as where a task of its own has failed, and cancelled the passes
                    raise StandfastError(trouble)
                self._find("unknown", trouble)

    def _stop_at_step(self, name: str) -> NoReturn:
        self._dry_runs.writer.stop(f"It would run the step {name}.")

    async def _work_through(self, controller: Controller, tenure: Tenure, keys: Iterator[Key]) -> None:
        for key in keys:
            if entry := controller.primaries.get(key):
                await self._give_pass(controller, tenure, key, entry.raw)
            self._done += 1
            self._on_progress(self._done, self._total)

    async def _give_pass(self, controller: Controller, tenure: Tenure, key: Key, raw: bytes) -> None:
        kind, meta = controller.declared.kind, meta_of(raw)
        writer, writes = Writer(f"{kind.name} {key}"), OwnWrites((kind, key))
        current_writer.set(writer)
        current_writes.set(writes)
        one_pass = Pass(controller, tenure, raw, Memory(meta.uid), writes)
        self._plan.objects += one_pass.has_work
        result = await one_pass.run()
        if ending := ending_of(writer, one_pass.verdict):
            self._find(*ending, writer.name)
        elif controller.declared.prune and result.after is not None and await _is_outdated(one_pass):
            self._find("unknown", "It changes during its pass, so prune waits for the next.", writer.name)
        writer.stopped = writer.stopped or "Its pass has ended."  # for what runs on after a timeout
        # Now, since the process forgets the values of Secrets once it has met thousands of others.
        self._changes |= {each: list(changes_in(each)) for each in writer.planned.values()}

    def _find_further_passes(self) -> None:
        handled = {kind.name for kind in self._declared.kinds}
        for each in self._plan.changes:
            is_news = each.by != each.object or any(field.path.startswith("spec") for field in each.fields)
            if each.kind in handled and is_news and not each.subresource:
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


async def _is_outdated(one_pass: Pass) -> bool:
    with contextlib.suppress(ApiError):
        return not await one_pass.primary.is_current(Memory(one_pass.primary.meta.uid))
    return True


def _not_run(declared: Declarations) -> Iterator[str]:
    for each in declared.kinds.values():
        yield from (f"{work.role} {work.name}" for work in (*each.timers, *each.daemons))
    yield from (f"task {getattr(job, '__name__', '')}" for job in declared.jobs)
    yield from (f"new {hook.role} webhook of {hook.cls.__name__}" for hook in declared.hooks)
