"""The least RBAC that an operator's declarations call for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from standfast.deploy.late import (
    added,
    distinct,
    each,
    either,
    expression,
    has,
    named,
    pick,
    same,
    text,
    when,
    without,
)
from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of, part_type
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import ElectionKind
from standfast.operator.declarations import VERBS, Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS, CRD, SECRET_SUFFIX
from standfast.operator.webhooks.conversion import versions_of
from standfast.reconcile.declaration import cached_kinds

_RBAC = "rbac.authorization.k8s.io"
_EVERYWHERE = ""
_HOME, _SERVED, _DEFAULT = "(home)", "(served)", "default"


@dataclass(frozen=True)
class Placement:
    """In a chart, the namespaces, `is_namespaced`, `shares` and the lock's name are `Late`."""

    namespace: str
    is_namespaced: bool  # it serves only those that are listed, or else its own
    election: ElectionKind = "lease"
    has_own_certificate: bool = True
    listed: Sequence[str] = ()
    lock_name: str = ""
    shares: bool = False

    @property
    def served(self) -> Any:
        """None for all."""
        return named("served", pick(self.is_namespaced, either(self.listed, [self.namespace]), []))

    def name(self, operator: str) -> Any:
        """All but the CRDs are named after the lock, so that several installations can stand together."""
        return named("name", either(self.lock_name, operator))

    def cluster_name(self, operator: str) -> Any:
        """For objects that have no namespace."""
        name = self.name(operator)
        return named("clusterName", pick(self.is_namespaced, text(name, ".", self.namespace), name))


class _Right(NamedTuple):
    where: str
    group: str
    resource: str
    verbs: Iterable[str]
    name: str | None = None


# The members' Leases have names that are not known beforehand.
_FOR_SHARING = _Right(_HOME, "coordination.k8s.io", "leases", ["list", "watch", "create", "patch", "delete"])


def rbac_for(declared: Declarations, placement: Placement) -> list[Any]:
    """A ServiceAccount, and a role and a binding for each place where it needs rights."""
    name, home = placement.name(declared.name), placement.namespace
    own = list(_for_lock(name, placement.election))
    if declared.has_webhooks and placement.has_own_certificate:
        own += _for_certificate(declared, placement)
    # Those on all namespaces differ from those on some in more than their place.
    wide, narrow = (
        [*own, *_for_work(declared, served), *_for_migration(declared, served)]
        for served in (_EVERYWHERE, _SERVED)
    )

    def role(namespace: str | None, rights: list[_Right], suffix: str = "") -> list[Json]:
        kind = "ClusterRole" if namespace is None else "Role"
        metadata = {
            "name": (text(name, suffix) if suffix else name)
            if namespace is home
            else text("standfast:", home, ":", name),
            **({} if namespace is None else {"namespace": namespace}),
        }
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        binding = {
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": home}],
        }
        return [head | {"rules": _rules(rights)}, head | binding] if rights else []

    def roles(rights: list[_Right]) -> list[Any]:
        def at(place: str) -> list[_Right]:
            return [right for right in rights if right.where == place]

        def role_in(namespace: str, sure: list[_Right]) -> list[Any]:
            def with_events(more: list[_Right]) -> list[Any]:
                bare = role(namespace, more)
                return when(same(namespace, _DEFAULT), role(namespace, more + at(_DEFAULT)), bare)

            return when(has(namespace, placement.served), with_events(sure + at(_SERVED)), with_events(sure))

        others = placement.served if at(_SERVED) else []
        if at(_DEFAULT):
            others = distinct(added([_DEFAULT], others))
        return [
            *role(None, at(_EVERYWHERE)),
            *role_in(home, at(_HOME)),
            *each(without(others, home) if at(_SERVED) or at(_DEFAULT) else [], lambda one: role_in(one, [])),
        ]

    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": home}}
    # Apart, so that `kubectl apply` leaves it to the replicas that still share when that is turned off.
    sharing = when(placement.shares, role(home, [_FOR_SHARING], ":share"))
    return [account, *when(placement.is_namespaced, roles(narrow), roles(wide)), *sharing]


def rights_for_work(declared: Declarations, namespaces: Sequence[str]) -> Iterator[tuple[str, str, str, str]]:
    """Verb, group, resource and namespace, for an operator that serves those namespaces, or else all."""
    for served in namespaces or [_EVERYWHERE]:
        for right in _for_work(declared, served):
            yield from ((verb, right.group, right.resource, right.where) for verb in right.verbs)


def _for_work(declared: Declarations, served: str) -> Iterator[_Right]:
    def on(kind: Kind, verbs: str, subresource: str = "") -> _Right:
        # Offline, the scope of a kind that was only named is unknown, so it is taken to be its owner's.
        is_namespaced = (
            all(primary.namespaced for primary in declared.kinds) if kind.is_guess else kind.namespaced
        )
        return _Right(
            served if is_namespaced else _EVERYWHERE, kind.group, kind.plural + subresource, verbs.split()
        )

    for kind, primary in declared.kinds.items():
        yield on(kind, "get list watch patch" if primary.finalize else "get list watch")
        if part_type(primary.cls, "status") is not None:
            yield on(kind, "patch", "/status")
        if primary.owns or any("create" in extra.verbs for extra in declared.permissions):
            yield on(kind, "update", "/finalizers")  # to block the owner's deletion, where that is checked
        for child in map(kind_of, primary.owns):  # `delete` also lets it set an owner, where that is checked
            yield on(child, "get create patch delete")
        # Events about an object that has no namespace go to `default`.
        yield _Right(served if kind.namespaced else _DEFAULT, "events.k8s.io", "events", ["create", "patch"])
    for kind in cached_kinds(declared.kinds.values()):
        yield on(kind, "list watch")
    for extra in declared.permissions:
        yield _Right(
            _EVERYWHERE if extra.is_namespaced is False else served, extra.group, extra.resource, extra.verbs
        )


def _for_migration(declared: Declarations, served: str) -> Iterator[_Right]:
    for kind in declared.migrated:
        where = served if kind.namespaced else _EVERYWHERE
        yield _Right(where, kind.group, kind.plural, ["patch"])
        yield _Right(_EVERYWHERE, CRD.group, CRD.plural, ["get"], kind.resource)
        if where == _EVERYWHERE:  # only then can it know that every object was moved
            yield _Right(_EVERYWHERE, CRD.group, f"{CRD.plural}/status", ["patch"], kind.resource)


def _for_lock(name: str, election: ElectionKind) -> Iterator[_Right]:
    if election == "none":
        return
    home, is_lease = _HOME, election == "lease"
    group, resource = ("coordination.k8s.io", "leases") if is_lease else ("", "configmaps")
    yield _Right(home, group, resource, ["create"])  # RBAC cannot limit this verb by name
    yield _Right(
        home, group, resource, ["get", "list", "watch", "update", *([] if is_lease else ["delete"])], name
    )
    yield _Right(home, "", "pods", ["get", "list", "watch"])
    if not is_lease:
        yield _Right(home, "events.k8s.io", "events", ["create", "patch"])


def _for_certificate(declared: Declarations, placement: Placement) -> Iterator[_Right]:
    name = placement.cluster_name(declared.name)
    yield _Right(_HOME, "", "secrets", ["create"])
    yield _Right(_HOME, "", "secrets", ["get", "update"], text(name, SECRET_SUFFIX))
    callers = [(CONFIGURATIONS[hook.role], name) for hook in declared.hooks]
    for kind, caller in [*callers, *((CRD, crd) for crd in versions_of(declared.converters))]:
        yield _Right(_EVERYWHERE, kind.group, kind.plural, ["get", "patch"], caller)


def _rules(rights: Iterable[_Right]) -> list[Json]:
    def order(entry: tuple[tuple[str, str, str | None], object]) -> tuple[str, ...]:
        group, resource, name = entry[0]
        return group, resource, "" if name is None else expression(name).source

    verbs: dict[tuple[str, str, str | None], set[str]] = {}
    for right in rights:
        verbs.setdefault((right.group, right.resource, right.name), set()).update(right.verbs)
    return [
        {
            "apiGroups": [group],
            "resources": [resource],
            **({} if name is None else {"resourceNames": [name]}),
            "verbs": sorted(granted, key=VERBS.index),
        }
        for (group, resource, name), granted in sorted(verbs.items(), key=order)
        if granted
    ]
