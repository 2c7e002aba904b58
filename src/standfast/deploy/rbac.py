"""The least RBAC that an operator's declarations call for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from standfast.kinds.base.kind import Kind
from standfast.kinds.base.resource import kind_of, part_type
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import ElectionKind
from standfast.operator.declarations import VERBS, Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS, CRD, secret_name
from standfast.operator.webhooks.conversion import versions_of
from standfast.reconcile.declaration import cached_kinds

_RBAC = "rbac.authorization.k8s.io"
_EVERYWHERE = ""


@dataclass(frozen=True)
class Placement:
    namespace: str
    is_namespaced: bool  # it serves that namespace alone
    election: ElectionKind = "lease"
    has_own_certificate: bool = True

    def cluster_name(self, operator: str) -> str:
        """For objects that have no namespace, so that several installations can stand side by side."""
        return f"{operator}.{self.namespace}" if self.is_namespaced else operator


class _Right(NamedTuple):
    where: str
    group: str
    resource: str
    verbs: Iterable[str]
    name: str = ""


def rbac_for(declared: Declarations, placement: Placement) -> list[Json]:
    """A ServiceAccount, and a role and a binding for each place where it needs rights."""
    name, home = declared.name, placement.namespace
    rights = [
        *_for_work(declared, placement),
        *_for_migration(declared, placement),
        *_for_lock(name, placement),
    ]
    if declared.has_webhooks and placement.has_own_certificate:
        rights += _for_certificate(declared, placement)
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": home}}
    ]
    for where in sorted({right.where for right in rights}):
        kind = "Role" if where else "ClusterRole"
        metadata = {
            "name": name if where == home else f"standfast:{home}:{name}",
            **({"namespace": where} if where else {}),
        }
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        binding = {
            "kind": f"{kind}Binding",
            "metadata": dict(metadata),
            "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": home}],
        }
        objects += [
            head | {"rules": _rules(right for right in rights if right.where == where)},
            head | binding,
        ]
    return objects


def rights_for_work(declared: Declarations, namespaces: Sequence[str]) -> Iterator[tuple[str, str, str, str]]:
    """Verb, group, resource and namespace, for an operator that serves those namespaces, or else all."""
    for placement in [Placement(each, True) for each in namespaces] or [Placement("", False)]:
        for right in _for_work(declared, placement):
            yield from ((verb, right.group, right.resource, right.where) for verb in right.verbs)


def _for_work(declared: Declarations, placement: Placement) -> Iterator[_Right]:
    served = placement.namespace if placement.is_namespaced else _EVERYWHERE

    def on(kind: Kind, verbs: str, subresource: str = "") -> _Right:
        # Offline, the scope of a kind that was only named is unknown, so it is taken to be its owner's.
        is_namespaced = (
            all(primary.namespaced for primary in declared.kinds) if kind.is_guess else kind.namespaced
        )
        return _Right(
            served if is_namespaced else _EVERYWHERE, kind.group, kind.plural + subresource, verbs.split()
        )

    for kind, each in declared.kinds.items():
        yield on(kind, "get list watch patch" if each.finalize else "get list watch")
        if part_type(each.cls, "status") is not None:
            yield on(kind, "patch", "/status")
        if each.owns or any("create" in extra.verbs for extra in declared.permissions):
            yield on(kind, "update", "/finalizers")  # to block the owner's deletion, where that is checked
        for child in map(kind_of, each.owns):  # `delete` also lets it set an owner, where that is checked
            yield on(child, "get create patch delete")
        # Events about an object that has no namespace go to `default`.
        yield _Right(served if kind.namespaced else "default", "events.k8s.io", "events", ["create", "patch"])
    for kind in cached_kinds(declared.kinds.values()):
        yield on(kind, "list watch")
    for extra in declared.permissions:
        yield _Right(
            _EVERYWHERE if extra.is_namespaced is False else served, extra.group, extra.resource, extra.verbs
        )


def _for_migration(declared: Declarations, placement: Placement) -> Iterator[_Right]:
    for kind in declared.migrated:
        where = placement.namespace if placement.is_namespaced and kind.namespaced else _EVERYWHERE
        yield _Right(where, kind.group, kind.plural, ["patch"])
        yield _Right(_EVERYWHERE, CRD.group, CRD.plural, ["get"], kind.resource)
        if where == _EVERYWHERE:  # only then can it know that every object was moved
            yield _Right(_EVERYWHERE, CRD.group, f"{CRD.plural}/status", ["patch"], kind.resource)


def _for_lock(name: str, placement: Placement) -> Iterator[_Right]:
    if placement.election == "none":
        return
    home, is_lease = placement.namespace, placement.election == "lease"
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
    yield _Right(placement.namespace, "", "secrets", ["create"])
    yield _Right(placement.namespace, "", "secrets", ["get", "update"], secret_name(name))
    callers = [(CONFIGURATIONS[hook.role], name) for hook in declared.hooks]
    for kind, caller in [*callers, *((CRD, crd) for crd in versions_of(declared.converters))]:
        yield _Right(_EVERYWHERE, kind.group, kind.plural, ["get", "patch"], caller)


def _rules(rights: Iterable[_Right]) -> list[Json]:
    verbs: dict[tuple[str, str, str], set[str]] = {}
    for right in rights:
        verbs.setdefault((right.group, right.resource, right.name), set()).update(right.verbs)
    return [
        {
            "apiGroups": [group],
            "resources": [resource],
            **({"resourceNames": [name]} if name else {}),
            "verbs": sorted(granted, key=VERBS.index),
        }
        for (group, resource, name), granted in sorted(verbs.items())
        if granted
    ]
