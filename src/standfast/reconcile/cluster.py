"""What lives as long as the process: the connection, the caches and the metrics. It outlives terms."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, Protocol

from standfast.cache.cache import Cache
from standfast.cache.entry import Meta
from standfast.cache.view import View
from standfast.client.api import Api
from standfast.client.errors import ApiError
from standfast.client.openapi import Schemas
from standfast.client.selectors import EVERYTHING, Selector
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of
from standfast.leadership.term import TrackingExecutor
from standfast.reconcile.declaration import Declaration, cached_kinds
from standfast.reconcile.metrics import ControllerMetrics
from standfast.reconcile.outcomes import Verdict
from standfast.reconcile.why.history import History


class Observer(Protocol):
    """Hears what cannot be seen from the cluster. The test fixture is one."""

    def handler_began(self, kind: Kind, obj: Meta) -> None: ...
    def handler_ended(self, obj: Meta, verdict: Verdict | None) -> None: ...
    def request_refused(self, error: ApiError) -> None: ...


class Cluster:
    def __init__(
        self,
        api: Api,
        kinds: Mapping[Kind, Declaration],
        finalizer: str,
        inherited_finalizers: frozenset[str],
        namespaces: Sequence[str],
        selector: Selector,
        splits_children: bool,
        observer: Observer | None,
    ) -> None:
        self.api = api
        self.kinds = kinds
        self.finalizer = finalizer
        self.inherited_finalizers = inherited_finalizers
        self.observer = observer
        self.stop_at_step: Callable[[str], NoReturn] | None = None  # only a plan has it
        self.load_whole: Callable[[View], None] = lambda view: None  # where the cache has stubs
        self.state: object = None  # what the lifespan has yielded
        self.history = History()
        self.schemas = Schemas(api)
        self.executor = TrackingExecutor()  # of `ctx.blocking`
        self.metrics = {
            kind: ControllerMetrics(kind.name.lower(), each.workers) for kind, each in kinds.items()
        }
        self.cache = cache = Cache(api, namespaces)
        # Children get these labels from their owner, and of these kinds only those that have them are cached.
        self.inherited_labels = selector.keys if splits_children else ()
        self.split_kinds = _only_owned(kinds) if splits_children else set()
        self.primaries = {
            kind: cache.view(
                kind, selector=selector, labels=each.labels, finalizer=finalizer if each.finalize else ""
            )
            for kind, each in kinds.items()
        }
        self.related = {
            kind: cache.view(kind, selector=selector if kind in self.split_kinds else EVERYTHING)
            for kind in cached_kinds(kinds.values())
        }
        if observer:
            api.transport.on_refusal = observer.request_refused


def _only_owned(kinds: Mapping[Kind, Declaration]) -> set[Kind]:
    owned = [cls for each in kinds.values() for cls in each.owns]
    others = [
        cls for each in kinds.values() for cls in (*each.reads, *(watch.kind for watch in each.watches))
    ]
    return set(map(kind_of, owned)) - set(map(kind_of, others))
