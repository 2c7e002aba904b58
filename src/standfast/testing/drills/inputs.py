"""What a check is given, and what a drill found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self

from standfast.client.address import Key
from standfast.kinds.base.wire import Json
from standfast.reconcile.fields import value_at
from standfast.support.errors import UsageError
from standfast.testing.drills.edits import Edit
from standfast.testing.manifest_files import manifests_in

Paths = Sequence[str | os.PathLike[str]]

# These are applied once, and stay. All other objects are the samples, which each drill applies anew.
_PREREQUISITES = (
    *("CustomResourceDefinition", "Namespace", "ServiceAccount", "Role", "ClusterRole", "RoleBinding"),
    *("ClusterRoleBinding", "PriorityClass", "KopfPeering", "ClusterKopfPeering"),
)
_WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
# What an installation has around its Deployment. The drills are in its place.
_AROUND = ("PodDisruptionBudget", "Service", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


class OldVersion(NamedTuple):
    command: Sequence[str]
    prerequisites: list[Json]
    samples: list[Json]
    webhooks: list[Json]


@dataclass(frozen=True)
class Inputs:
    command: Sequence[str]
    prerequisites: list[Json]
    samples: list[Json]
    webhooks: list[Json]
    probes: str
    seed: int
    timeout: float
    quiet: float
    most_kills: int
    edits: list[Edit]
    old: OldVersion | None
    assertion: str
    account: Key | None
    has_node: bool

    @property
    def serves_webhooks(self) -> bool:
        return any("{webhook_port}" in word for word in self.command)

    @property
    def namespace(self) -> str:
        """That of the replicas' Pods."""
        return self.account.namespace if self.account else "default"


class Files(NamedTuple):
    prerequisites: list[Json]  # with CRDs and Namespaces first
    samples: list[Json]
    webhooks: list[Json]
    account: Key | None


def read_objects(paths: Paths, *, rbac: bool = False, needs_samples: bool = True) -> Files:
    objects = [each for path in paths for each in manifests_in(Path(path))]
    prerequisites = sorted(
        (each for each in objects if each["kind"] in _PREREQUISITES),
        key=lambda each: _PREREQUISITES.index(each["kind"]),
    )
    samples = [each for each in objects if each["kind"] not in (*_PREREQUISITES, *_WEBHOOKS)]
    account = _account_in(objects) if rbac else None
    if account:
        samples = _without_installation(samples, account)
    if needs_samples and not samples:
        raise UsageError(
            "The files hold nothing for the operator to work on. Add a sample object with --apply."
        )
    return Files(prerequisites, samples, [each for each in objects if each["kind"] in _WEBHOOKS], account)


def read_edit(path: str | os.PathLike[str], samples: list[Json]) -> Edit:
    edited = {
        _identity(each): each for each in manifests_in(Path(path)) if each["kind"] not in _PREREQUISITES
    }
    if not edited or not edited.keys() <= set(map(_identity, samples)):
        raise UsageError(f"{path} must hold edited samples, with the same kinds and names as in --apply.")
    return Edit(f"applying {path}", [edited.get(_identity(each), each) for each in samples])


def _identity(manifest: Json) -> tuple[str, Key]:
    return manifest["kind"], Key(
        manifest["metadata"].get("namespace") or "default", manifest["metadata"]["name"]
    )


def _account_in(objects: list[Json]) -> Key:
    accounts = [_identity(each)[1] for each in objects if each["kind"] == "ServiceAccount"]
    used = [each for each in accounts if any(_runs_as(obj, each) for obj in objects)]
    if len(found := used or accounts) != 1:
        raise UsageError(
            f"--rbac needs one ServiceAccount in the --apply files, and they have {len(found)}. "
            "Give it with its roles, as `standfast manifests` prints them."
        )
    return found[0]


def _runs_as(obj: Json, account: Key) -> bool:
    name = value_at(obj, ("spec", "template", "spec", "serviceAccountName"))
    return obj["kind"] == "Deployment" and Key(_identity(obj)[1].namespace, name) == account


def _without_installation(samples: list[Json], account: Key) -> list[Json]:
    names = tuple(each["metadata"]["name"] for each in samples if _runs_as(each, account))
    return [
        each
        for each in samples
        if not (
            _runs_as(each, account)
            or (each["kind"] in _AROUND and each["metadata"]["name"].startswith(names))
        )
    ]


Verdict = Literal["passed", "failed", "warned", "not applicable"]


class TimelineEntry(NamedTuple):
    seconds: float
    who: str
    what: str
    is_notable: bool  # a write, a fault or a step of the drill; not a read or a renewal


@dataclass(frozen=True)
class Outcome:
    drill: str
    promise: str
    verdict: Verdict
    detail: str
    seconds: float
    timeline: list[TimelineEntry] = field(repr=False)
    differences: list[str] = field(default_factory=list, repr=False)
    """All in which the end state is not as it should be."""
    log: str = field(default="", repr=False)
    """The end of the operator's own, where it did not pass."""


class Failed(Exception):
    def __init__(self, message: str, differences: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.differences = list(differences)

    def during(self, when: str) -> Self:
        return type(self)(f"{when}: {self}", self.differences)


class Doubted(Failed):
    """Some sound operators do this too."""


class NotApplicable(Exception):
    pass
