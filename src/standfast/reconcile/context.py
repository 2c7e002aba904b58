"""What handlers and tasks are given to work with."""

from __future__ import annotations

import base64
import builtins
import contextvars
import functools
import logging
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVarTuple, cast, overload

import msgspec
from msgspec import field
from typing_extensions import TypeVar

from standfast.cache.view import View
from standfast.client.address import Key, key_for
from standfast.client.events import Notice
from standfast.client.manifests import Manifest
from standfast.client.selectors import Labels, Selector
from standfast.client.typed import BorrowedClient, Client
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import Json, R, decode, parse
from standfast.reconcile import readiness
from standfast.reconcile.children.dry_run import rehearse
from standfast.reconcile.outcomes import checked_delay
from standfast.reconcile.status_edit import StatusEdit
from standfast.reconcile.threads.bridge import current_stop
from standfast.support.errors import UsageError
from standfast.support.logs import ObjectLog
from standfast.support.redaction import note_secret

if TYPE_CHECKING:
    from standfast.reconcile.tenure import Tenure
    from standfast.reconcile.visit import Visit

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
State = TypeVar("State", covariant=True, default=Any)


class AfterPass(msgspec.Struct):
    """What a handler has asked for, to be carried out after its pass."""

    has_conditions: bool
    status: StatusEdit = field(default_factory=StatusEdit)
    notices: list[Notice] = field(default_factory=list)
    requeue_after: float | None = None
    on_ask: Callable[[], object] = bool

    def requeue(self, after: float) -> None:
        self.requeue_after = after if self.requeue_after is None else min(after, self.requeue_after)


class TaskContext(Generic[State]):
    """Given to an `@operator.task`. `Context` adds all that concerns one object."""

    def __init__(self, tenure: Tenure, log: ObjectLog, namespace: str = "") -> None:
        self._tenure = tenure
        self._log = log
        self._namespace = namespace

    @property
    def state(self) -> State:
        """What the operator's lifespan yielded."""
        return cast(State, self._tenure.cluster.state)

    @property
    def term(self) -> int | None:
        """A fencing token for outside systems: it grows with each new leader. `None` with no election."""
        return self._tenure.term.token

    @property
    def planning(self) -> bool:
        """True under `standfast plan`, where nothing outside Kubernetes may be changed."""
        return self._tenure.cluster.stop_at_step is not None

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the object, or the task."""
        return self._log

    @property
    def client(self) -> Client:
        """The live client. Its writes are fenced, and enter the cache."""
        api = self._tenure.users_api
        return BorrowedClient(api, self._namespace or api.transport.config.default_namespace)

    def get(self, kind: type[R], name: str, *, namespace: str | None = None) -> R | None:
        """From the cache, never older than this process's last write. `None` for an absent object."""
        view = self._view(kind)
        key = self._key(view.kind, name, namespace, f"ctx.get({kind.__name__}, {name!r})")
        if (entry := view.get(key)) and entry.is_stub:
            self._tenure.cluster.load_whole(view)
            entry = view.get(key)
        return decode(kind, entry.raw) if entry else None

    def list(
        self,
        kind: type[R],
        *,
        namespace: str | None = None,
        all_namespaces: bool = False,
        labels: Labels | None = None,
    ) -> builtins.list[R]:
        """From the cache, sorted by name. Where there is no default namespace, from all of them."""
        view = self._view(kind)
        where = namespace or (None if all_namespaces else self._namespace or None)
        select = functools.partial(
            view.select, Selector.parse(labels), where if view.kind.namespaced else None
        )
        chosen = select()
        if any(entry.is_stub for _, entry in chosen):
            self._tenure.cluster.load_whole(view)
            chosen = select()
        return [decode(kind, entry.raw) for _, entry in sorted(chosen)]

    async def blocking(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs blocking code in a thread. The lock is not released until that thread has ended."""
        context, stop = contextvars.copy_context(), threading.Event()
        context.run(current_stop.set, stop)
        call = functools.partial(context.run, function, *args, **kwargs)
        try:
            return await self._tenure.loop.run_in_executor(self._tenure.cluster.executor, call)
        finally:
            stop.set()

    @property
    def should_stop(self) -> bool:
        """For code in a thread: whether it was cancelled, or this replica no longer leads."""
        return bool((stop := current_stop.get()) and stop.is_set()) or not self._tenure.term.fence.is_open

    def wake(self, kind: type[Resource], name: str, *, namespace: str | None = None) -> None:
        """Brings a pass for that object, if it exists. Any thread may call it."""
        if not (controller := self._tenure.controllers.get(kind_of(kind))):
            raise UsageError(f"ctx.wake cannot wake a {kind.__name__}: this operator has no handler for it.")
        key = self._key(controller.declared.kind, name, namespace, f"ctx.wake({kind.__name__}, {name!r})")
        self._tenure.loop.call_soon_threadsafe(self._tenure.controllers.wake, controller.declared.kind, key)

    def check_fence(self) -> None:
        """Raises `LeadershipLost` unless this replica still leads. Call it just before an outside effect."""
        self._tenure.term.fence.check()

    def _key(self, kind: Kind, name: str, namespace: str | None, call: str) -> Key:
        key = key_for(kind, namespace or self._namespace, name)
        if kind.namespaced and not key.namespace:
            raise UsageError(f"{call} needs namespace= here: there is no default.")
        return key

    def _view(self, cls: type[Resource]) -> View:
        kind = kind_of(cls)
        if kind in self._tenure.cluster.split_kinds:  # a child that has just moved here would pass for absent
            raise UsageError(
                f"With --split-children, only a part of {cls.__name__} is cached. "
                f"Add reads=[{cls.__name__}] to cache all, or read it live with ctx.client."
            )
        if view := self._tenure.cluster.related.get(kind) or self._tenure.cluster.primaries.get(kind):
            if view.kind.caching == "metadata" and kind.caching != "metadata":
                raise UsageError(
                    f"Only the metadata of {cls.__name__} is cached. Ask for metadata_only({cls.__name__}), "
                    "or read it live with ctx.client."
                )
            return view
        raise UsageError(
            f"{cls.__name__} is not cached, because it was not declared. Add reads=[{cls.__name__}] "
            "(or owns= or watches=) to @operator.reconcile, or read it live with ctx.client."
        )


class Context(TaskContext[State]):
    """Given to a handler, a timer or a daemon, for one object. `Context[MyState]` types `state`."""

    def __init__(self, visit: Visit) -> None:
        self._owner = owner = visit.primary.meta
        super().__init__(visit.tenure, visit.log, owner.namespace)
        self._visit = visit
        self._after_pass = visit.after_pass
        self._writes = visit.writes

    @property
    def client(self) -> Client:
        """The live client. Its writes are fenced, and enter the cache."""
        self._writes.used_client()
        return super().client

    @overload
    async def apply(
        self, obj: R, *, owned: bool = True, adopt: bool = False, recreate: bool = False, keep: bool = False
    ) -> R: ...
    @overload
    async def apply(
        self,
        obj: Mapping[str, Any],
        *,
        owned: bool = True,
        adopt: bool = False,
        recreate: bool = False,
        keep: bool = False,
    ) -> Json: ...
    async def apply(
        self,
        obj: Manifest,
        *,
        owned: bool = True,
        adopt: bool = False,
        recreate: bool = False,
        keep: bool = False,
    ) -> Resource | Json:
        """Makes the object so, by server-side apply, and returns it live. Sends nothing if it already is.

        Name and namespace default to the handler's object, which becomes the owner. An existing object
        that it does not control raises `Stalled`; `adopt` takes one that nobody controls. Where an immutable
        field differs, `recreate` deletes the child and makes it again. With `keep` it outlasts `prune` and
        its owner.
        """
        answer = await self._visit.children.apply(obj, owned=owned, adopt=adopt, recreate=recreate, keep=keep)
        return _as_given(obj, answer)

    @overload
    async def apply_each(
        self, objects: Iterable[R], *, owned: bool = True, adopt: bool = False
    ) -> builtins.list[R]: ...
    @overload
    async def apply_each(
        self, objects: Iterable[Mapping[str, Any]], *, owned: bool = True, adopt: bool = False
    ) -> builtins.list[Json]: ...
    @overload
    async def apply_each(
        self, objects: Iterable[Manifest], *, owned: bool = True, adopt: bool = False
    ) -> builtins.list[Resource | Json]: ...
    async def apply_each(
        self, objects: Iterable[Manifest], *, owned: bool = True, adopt: bool = False
    ) -> builtins.list[Any]:
        """Applies all that it can, and returns those live. Failures fail the pass later, after `prune`."""
        return [
            _as_given(*each)
            for each in await self._visit.children.apply_each(objects, owned=owned, adopt=adopt)
        ]

    async def apply_all(self, objects: Iterable[Manifest], *, adopt: bool = False) -> None:
        """Applies them all, but first dry-runs each that would change. Any refusal raises `Stalled` then."""
        objects = builtins.list(objects)
        await self.rehearse(objects, adopt=adopt)
        for obj in objects:
            await self._visit.children.apply(obj, owned=True, adopt=adopt)

    async def rehearse(
        self,
        objects: Iterable[Manifest],
        *,
        adopt: bool = False,
        recreate: Callable[[Any], bool] | None = None,
        keep: Callable[[Any], bool] | None = None,
    ) -> None:
        """The dry runs of `apply_all` alone. `recreate` and `keep` say of each object how it is applied."""

        async def apply(obj: Manifest, dry_run: bool) -> None:
            recreates, keeps = bool(recreate and recreate(obj)), bool(keep and keep(obj))
            await self._visit.children.apply(
                obj, owned=True, adopt=adopt, recreate=recreates, keep=keeps, dry_run=dry_run
            )

        await rehearse(builtins.list(objects), apply)

    async def spare(self, obj: Manifest) -> None:
        """Keeps `prune` from that child in this pass, and neither makes nor changes it."""
        await self._visit.children.spare(obj)

    @overload
    async def create_once(self, obj: R, *, owned: bool = True) -> R: ...
    @overload
    async def create_once(self, obj: Mapping[str, Any], *, owned: bool = True) -> Json: ...
    async def create_once(self, obj: Manifest, *, owned: bool = True) -> Resource | Json:
        """Creates the object, or returns the one that exists: for generated passwords and the like.

        If it has to make the object a second time, it posts a Warning Event.
        """
        return _as_given(obj, await self._visit.children.create_once(obj, owned=owned))

    @overload
    async def step(
        self,
        name: str,
        function: Callable[[*Ts], Awaitable[T]],
        /,
        *args: *Ts,
        key: str = "",
        timeout: float | None = None,
        attempts: int | None = None,
    ) -> T: ...
    @overload
    async def step(
        self,
        name: str,
        function: Callable[[*Ts], T],
        /,
        *args: *Ts,
        key: str = "",
        timeout: float | None = None,
        attempts: int | None = None,
    ) -> T: ...
    async def step(
        self,
        name: str,
        function: Callable[..., object],
        /,
        *args: object,
        key: str = "",
        timeout: float | None = None,
        attempts: int | None = None,
    ) -> object:
        """Calls the function, unless `name` is stored as done under `key`. Either way, returns its result.

        It runs at least once: a crash in the middle runs it again. Its time does not count for the pass's,
        and `timeout` defaults to the pass's. After `attempts` failures it is `Stalled` until the key changes.
        """
        return await self._visit.steps.run(name, function, args, key, timeout, attempts)

    async def save_status(self) -> None:
        """Writes now what has been assigned to the object's status, and the conditions that were set."""
        await self._visit.save_status()

    def require_ready(self, *objects: Manifest | None) -> None:
        """Raises `Waiting` or `Stalled`, naming the object and its cause, unless each has rolled out.

        Give it what `apply` or `get` returned. `None`, an absent object, is waited for.
        """
        readiness.require_ready(*objects)

    def children(self, kind: type[R]) -> builtins.list[R]:
        """The cached objects of that kind which the handler's object controls, sorted by name."""
        controlled = sorted(self._view(kind).controlled_by(self._owner.uid))
        # A reference from another namespace counts for nothing, and anyone can write one.
        return [
            decode(kind, entry.raw) for key, entry in controlled if self._namespace in ("", key.namespace)
        ]

    def condition(self, type: str, ok: bool | None, *, reason: str = "", message: str = "") -> None:  # noqa: A002
        """Sets a condition in the status after this pass. `None` means Unknown."""
        if not self._after_pass.has_conditions:
            raise UsageError("This kind has no status.conditions. Give it a status that subclasses Status.")
        default = "Unknown" if ok is None else type if ok else f"Not{type}"
        self._after_pass.status.set_condition(type, ok, reason or default, message)
        self._after_pass.on_ask()

    def event(self, reason: str, message: str = "", *, warning: bool = False) -> None:
        """Posts a Kubernetes Event about the object after this pass."""
        self._after_pass.notices.append(Notice(reason, str(message), warning))
        self._after_pass.on_ask()

    def requeue(self, after: float = 0.0) -> None:
        """Asks for the next pass within that many seconds."""
        self._after_pass.requeue(checked_delay(after))
        self._after_pass.on_ask()

    def check_fence(self) -> None:
        """Raises unless we still lead and the object is not paused. Call it just before an outside effect."""
        super().check_fence()
        self._writes.check_pause()

    def _view(self, cls: type[Resource]) -> View:
        self._writes.read_cache(kind_of(cls))
        return super()._view(cls)


def _as_given(obj: Manifest, answer: bytes) -> Resource | Json:
    if isinstance(obj, Resource):
        return decode(type(obj), answer)
    # The cache holds objects as they were listed, and a list of a built-in kind leaves these two out.
    live = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]} | parse(answer)
    if (live["apiVersion"], live["kind"]) == ("v1", "Secret"):  # as decoding a typed one does
        for encoded in (live.get("data") or {}).values():
            note_secret(base64.b64decode(encoded or ""))
    return live
