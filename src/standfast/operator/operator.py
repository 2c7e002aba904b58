"""The object on which users declare their handlers."""

import contextlib
import dataclasses
import functools
import inspect
import os
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Literal, Protocol, TypedDict, Unpack, overload

from typing_extensions import TypeVar

from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.client.selectors import Labels, Selector
from standfast.kinds.base.kind import is_dns_label
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import R
from standfast.leadership.term import track_default_executor
from standfast.operator.declarations import (
    Declarations,
    Permissions,
    check_class,
    check_function,
    check_migration,
    check_readable,
    check_versions,
    finalizers_in,
    kinds_in,
    paths_in,
    understand_permissions,
)
from standfast.operator.webhooks.admission import Admission, Hook, Operation
from standfast.reconcile.context import Context, TaskContext
from standfast.reconcile.declaration import (
    Daemon,
    Declaration,
    Handler,
    SideWork,
    Timer,
    Watch,
    understand_watch,
)
from standfast.reconcile.threads.blocking import BlockingContext, BlockingTaskContext
from standfast.reconcile.threads.proxies import as_async
from standfast.support.clock import require_seconds
from standfast.support.errors import UsageError
from standfast.support.process import exit_now
from standfast.support.signatures import signature_of

State = TypeVar("State", default=Any)
Other = TypeVar("Other")
Work = Coroutine[Any, Any, None]
Target = TypeVar("Target", bound=Resource)
Check = TypeVar("Check", bound=Callable[..., object])
HandlerOf = Callable[[Other, Context[State]], Work]
PlainHandlerOf = Callable[[Other, BlockingContext[State]], None]


class Decorator(Generic[R, State]):
    def __init__(self, declare: Callable[[Any], None]) -> None:
        self._declare = declare

    # `Other` keeps the further kinds that a handler accepts, so that decorators can be stacked.
    @overload
    def __call__(self, handler: HandlerOf[R | Other, State], /) -> HandlerOf[R | Other, State]: ...
    @overload
    def __call__(self, handler: PlainHandlerOf[R | Other, State], /) -> PlainHandlerOf[R | Other, State]: ...
    def __call__(self, handler: Callable[..., object], /) -> Callable[..., object]:
        self._declare(handler)
        return handler


class HookDecorator(Generic[R, State]):
    def __init__(self, declare: Callable[[Any], None]) -> None:
        self._declare = declare

    @overload
    def __call__(self, handler: Callable[[R], Work], /) -> Callable[[R], Work]: ...
    @overload
    def __call__(
        self, handler: Callable[[R, Admission[R, State]], Work], /
    ) -> Callable[[R, Admission[R, State]], Work]: ...
    def __call__(self, handler: Callable[..., Work], /) -> Callable[..., Work]:
        self._declare(handler)
        return handler


class RunOptions(TypedDict, total=False):
    """The flags of `standfast run`, with durations in seconds."""

    namespace: str | Iterable[str] | None
    selector: Labels | None
    split_children: bool
    share: bool
    election: Literal["lease", "for-life", "none"]
    lock_name: str | None
    lock_namespace: str | None
    identity: str | None
    lease_duration: float
    renew_deadline: float
    retry_period: float
    grace: float
    listen: str | None  # None: no probes and no metrics
    why_listen: str | None  # None: no `standfast why`, which is also the default where `listen` is None
    webhook_listen: str
    webhook_certs: str | os.PathLike[str] | None
    webhook_name: str | None


class RunningOperator(Protocol):
    """What `async with operator.running() as replica:` gives."""

    @property
    def is_leading(self) -> bool: ...

    @property
    def url(self) -> str | None:
        """Where its probes and metrics are served."""

    async def wait_leading(self) -> None:
        """Returns once it holds the lock, and has begun its passes."""

    def problems(self) -> list[str]:
        """Why it is not ready, as `/readyz` would say. A standby has none."""


class Operator(Generic[State]):
    """A set of handlers. Its name also names the lock, the field manager and the finalizer.

    `Operator[MyState]("name")` has the type checker hold the lifespan and the handlers to one state type.
    """

    def __init__(
        self,
        name: str,
        *,
        permissions: Permissions | None = None,
        inherits: Iterable[str] = (),
        plannable: bool = False,
    ) -> None:
        """`inherits` lists the finalizers of a predecessor, whose clean-up `finalize` handlers take over.

        `plannable` is your word that the handlers and the lifespan change nothing outside Kubernetes, except
        in steps or where `ctx.planning` is false. `standfast plan` asks for it.
        """
        if not is_dns_label(name):
            raise UsageError(
                f"{name!r} cannot name an operator. Use up to 63 lower-case letters, digits and '-', as in "
                'Operator("widgets").'
            )
        self._declared = Declarations(name, permissions=understand_permissions(permissions))
        self._declared.is_plannable = plannable
        self._declared.inherits = finalizers_in(inherits) - {self._declared.finalizer}

    @property
    def name(self) -> str:
        return self._declared.name

    def reconcile(
        self,
        kind: type[R],
        *,
        owns: Iterable[type[Resource]] = (),
        watches: Iterable[Watch[R]] = (),
        reads: Iterable[type[Resource]] = (),
        labels: Labels | None = None,
        resync: float = 60,
        timeout: float = 300,
        workers: int = 16,
        prune: bool = False,
        fields: Mapping[str, object] | None = None,
        version: str | None = None,
        migrate: bool = False,
        permissions: Permissions | None = None,
    ) -> Decorator[R, State]:
        """Runs the handler on each object of `kind`: at start, on each change, and every `resync` seconds.

        A change to one of its children of an `owns` kind, or to an object that `watches` leads from, also
        brings a pass. `reads` kinds are only cached. `labels` and `fields` select among objects of `kind`.
        With `prune`, children that a successful pass did not apply are deleted. With `version`, the handler
        runs only on objects whose `spec.version` is that, and their children are stamped with it.
        With `migrate`, the leader moves objects that are stored in another API version to that of `kind`.
        `permissions` adds to the RBAC that `standfast manifests` derives, for what `ctx.client` does.
        """
        check_class(kind, "reconcile")
        if isinstance(workers, bool) or not isinstance(workers, int) or workers < 1:
            raise UsageError(f"workers must be a whole number, 1 or more, not {workers!r}.")
        if not isinstance(watches, Iterable) or isinstance(watches, str | dict):
            raise UsageError("watches= takes a list, as in watches=[Ref(Secret, secret_names)].")
        if not isinstance(fields, Mapping | None):
            raise UsageError('fields= takes a dict of wire names, as in fields={"spec.className": "mine"}.')
        if version is not None and not (isinstance(version, str) and version):
            raise UsageError(f'version= takes text, as in version="4.2", not {version!r}.')
        options: dict[str, Any] = {
            "fields": fields,
            "version": version,
            "owns": kinds_in("owns", owns),
            "watches": tuple(map(understand_watch, watches)),
            "reads": kinds_in("reads", reads),
            "labels": Selector.parse(labels),
            "resync": require_seconds("resync", resync),
            "timeout": require_seconds("timeout", timeout),
            "workers": workers,
            "prune": prune,
        }
        for watch in options["watches"]:
            check_readable(watch.kind)
        if prune and not options["owns"]:
            raise UsageError(
                "prune=True deletes children of the kinds in owns=, and there are none. List them."
            )
        must_be_cached = [
            *(each.kind for each in options["watches"]),
            *options["reads"],
            *(options["owns"] if prune else ()),
        ]
        if blind := [cls.__name__ for cls in must_be_cached if kind_of(cls).caching == "none"]:
            raise UsageError(
                f"watches, reads and prune need a cache of {blind[0]}. Use metadata_only({blind[0]})."
            )
        if migrate:
            check_migration(kind)
            self._declared.migrated.append(kind_of(kind))
        self._declared.permissions += understand_permissions(permissions)
        return self._decorator(kind, "reconcile", options)

    def finalize(self, kind: type[R], *, permissions: Permissions | None = None) -> Decorator[R, State]:
        """Runs the handler before an object is deleted, which waits until it has returned. It may repeat."""
        check_class(kind, "finalize")
        self._declared.permissions += understand_permissions(permissions)
        return self._decorator(kind, "finalize", {})

    def every(
        self,
        kind: type[R],
        seconds: float | Callable[[R], float | None] | None,
        *,
        timeout: float = 300,
        name: str | None = None,
        permissions: Permissions | None = None,
    ) -> Decorator[R, State]:
        """Runs the function for each object, every so many seconds from its creation. `None` or 0 is off.

        It never overlaps a pass over that object. The last run is stored under `name`, which defaults to the
        function's, so a restart keeps the schedule.
        """
        check_class(kind, "every")
        timeout = require_seconds("timeout", timeout)
        if inspect.iscoroutinefunction(seconds):
            raise UsageError("The period of a timer must be a number, or a plain function of the object.")
        if seconds and not callable(seconds):
            require_seconds("The period of a timer", seconds)
        if Declaration(kind).keeps_ready and not Declaration(kind).keeps_progress:
            raise UsageError(
                f"A timer stores its last run. Derive the status of {kind.__name__} from standfast.Progress "
                "in place of Status, and apply its CRD again."
            )
        return self._beside_passes(
            kind, "timer", name, permissions, functools.partial(Timer, seconds=seconds, timeout=timeout)
        )

    def daemon(
        self, kind: type[R], *, name: str | None = None, permissions: Permissions | None = None
    ) -> Decorator[R, State]:
        """Runs the function for each object while this replica leads, beside its passes.

        It is started again when the generation changes or it raises, and ended before `finalize`.
        """
        check_class(kind, "daemon")
        return self._beside_passes(kind, "daemon", name, permissions, Daemon)

    def ready_check(self, function: Check) -> Check:
        """While the function raises, `/readyz` fails with its message. It may take the lifespan's state."""
        check_function(function, "ready_check", ["state"], or_none=True)
        self._declared.ready_checks.append(function)
        return function

    def validate(
        self,
        kind: type[R],
        *,
        operations: Iterable[Operation] = ("CREATE", "UPDATE"),
        fail_open: bool = False,
    ) -> HookDecorator[R, State]:
        """Has the API server ask the handler before it stores an object. Raise `Denied` to refuse.

        With `fail_open`, a request goes through when the handler fails or no replica answers.
        """
        return self._hook("validate", kind, tuple(operations), fail_open)

    def mutate(
        self,
        kind: type[R],
        *,
        operations: Iterable[Operation] = ("CREATE", "UPDATE"),
        fail_open: bool = False,
    ) -> HookDecorator[R, State]:
        """Like `validate`, but earlier, and what the handler changes in the object is stored."""
        return self._hook("mutate", kind, tuple(operations), fail_open)

    def convert(
        self, source: type[R], target: type[Target], *, drops: Iterable[str] = ()
    ) -> Callable[[Callable[[R], Target]], Callable[[R], Target]]:
        """Declares a plain function from one version of a kind to another. Chains of them are followed.

        `drops` lists the paths in `source` that it is meant to lose, so plans and tests do not report them.
        """
        check_versions(source, target)
        self._declared.drops[source, target] = paths_in(drops)

        def declare(function: Callable[[R], Target]) -> Callable[[R], Target]:
            if inspect.iscoroutinefunction(function) or (source, target) in self._declared.converters:
                raise UsageError(f"Give one plain `def` from {source.__name__} to {target.__name__}.")
            self._declared.converters[source, target] = function
            return function

        return declare

    @overload
    def task(self, job: Callable[[TaskContext[State]], Work]) -> Callable[[TaskContext[State]], Work]: ...
    @overload
    def task(self, job: Callable[[], Work]) -> Callable[[], Work]: ...
    @overload
    def task(
        self, job: Callable[[BlockingTaskContext[State]], None]
    ) -> Callable[[BlockingTaskContext[State]], None]: ...
    @overload
    def task(self, job: Callable[[], None]) -> Callable[[], None]: ...
    def task(self, job: Callable[..., object]) -> Callable[..., object]:
        """Runs `job` while leading. It is cancelled at a stop, and started again if it raises."""
        check_function(job, "task", ["ctx"], or_none=True)
        self._declared.jobs.append(as_async(job))
        return job

    @overload
    def lifespan(
        self, function: Callable[[], AsyncIterator[State]]
    ) -> Callable[[], AsyncIterator[State]]: ...
    @overload
    def lifespan(
        self, function: Callable[[], AbstractAsyncContextManager[State]]
    ) -> Callable[[], AbstractAsyncContextManager[State]]: ...
    def lifespan(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Runs an async generator around the life of every replica. What it yields becomes `ctx.state`."""
        if self._declared.lifespan:
            raise UsageError(f"Operator {self.name!r} already has a lifespan. Put both set-ups in one.")
        if not inspect.isasyncgenfunction(inspect.unwrap(function)) or signature_of(function).parameters:
            raise UsageError("@operator.lifespan needs an `async def` with no parameters that yields once.")
        is_bare = inspect.isasyncgenfunction(function)
        self._declared.lifespan = contextlib.asynccontextmanager(function) if is_bare else function
        return function

    @contextlib.asynccontextmanager
    async def running(
        self,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        on_fatal: Callable[[str], object] = exit_now,
        track_to_thread: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[RunningOperator]:
        """Runs a replica inside your own program. Leaving or cancelling the block is the usual clean stop.

        If the replica fails, the block is cancelled and the failure is raised. Where the process must end for
        safety, `on_fatal` gets the reason, on any thread. With `track_to_thread`, the loop's default executor
        is replaced, so that the lock waits for `asyncio.to_thread` as it does for `ctx.blocking`.
        """
        # Not at the top: they bring a web server, which a program that only declares kinds does not need.
        from standfast.operator.replica import Replica
        from standfast.operator.settings import open_settings

        environment = Environment(load_config(kubeconfig, context), on_fatal)
        if track_to_thread:
            track_default_executor()
        with open_settings(self._declared, **options) as settings:
            async with Replica(self._declared, settings, environment).running() as replica:
                yield replica

    def _hook(
        self,
        role: Literal["validate", "mutate"],
        cls: type[R],
        operations: tuple[Operation, ...],
        fail_open: bool,
    ) -> HookDecorator[R, State]:
        check_class(cls, role)
        allowed = ["CREATE", "UPDATE", *(["DELETE"] if role == "validate" else [])]
        if not operations or not set(operations) <= set(allowed):
            raise UsageError(f"operations= of {role} takes a list with some of {', '.join(allowed)}.")

        def declare(handler: Handler) -> None:
            takes_one = callable(handler) and len(signature_of(handler).parameters) == 1
            check_function(handler, role, ["obj"] if takes_one else ["obj", "admission"], or_plain=False)
            hook = Hook(role, cls, handler, operations, fail_open)
            if any(other.path == hook.path for other in self._declared.hooks):
                raise UsageError(f"{cls.__name__} already has a {role} handler. Call both from one.")
            self._declared.hooks.append(hook)

        return HookDecorator(declare)

    def _decorator(self, cls: type[R], role: str, options: dict[str, Any]) -> Decorator[R, State]:
        def declare(handler: Handler) -> None:
            check_function(handler, role, ["obj", "ctx"])
            if getattr(self._declaration(cls), role):
                raise UsageError(
                    f"{cls.__name__} already has a {role} handler, and two would undo each other's work. "
                    "Call both from one handler."
                )
            self._amend(cls, **{role: as_async(handler)}, **options)

        return Decorator(declare)

    def _beside_passes(
        self,
        cls: type[R],
        role: str,
        name: str | None,
        permissions: Permissions | None,
        make: Callable[[str, Handler], SideWork],
    ) -> Decorator[R, State]:
        self._declared.permissions += understand_permissions(permissions)

        def declare(function: Handler) -> None:
            check_function(function, role, ["obj", "ctx"])
            declared, called = self._declaration(cls), name or getattr(function, "__name__", "")
            if not (isinstance(called, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]{0,62}", called)):
                raise UsageError(
                    f"{called!r} cannot name a {role}. Give name=, with letters, digits, '_' and '-'."
                )
            work = make(called, as_async(function))
            if any(each.failing == work.failing for each in (*declared.timers, *declared.daemons)):
                raise UsageError(f"{cls.__name__} already has a timer or daemon called {called}. Give name=.")
            self._amend(cls, **{f"{role}s": (*getattr(declared, f"{role}s"), work)})

        return Decorator(declare)

    def _declaration(self, cls: type[Resource]) -> Declaration:
        return self._declared.kinds.get(kind_of(cls)) or Declaration(cls)

    def _amend(self, cls: type[Resource], **changes: Any) -> None:
        declared = self._declaration(cls)
        if declared.cls is not cls:
            raise UsageError(f"Use one class for both handlers of {declared.kind.name}.")
        self._declared.kinds[declared.kind] = dataclasses.replace(declared, **changes)


def declarations_of(operator: Operator[Any]) -> Declarations:
    return operator._declared
