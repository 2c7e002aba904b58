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
    def namespace(self) -> str:
        """That of the replicas' Pods."""
        return self.account.namespace if self.account else "default"


class Files(NamedTuple):
    prerequisites: list[Json]  # with CRDs and Namespaces first
    samples: list[Json]
    webhooks: list[Json]
    account: Key | None


def serves_webhooks(command: Sequence[str]) -> bool:
    return any("{webhook_port}" in word for word in command)


def read_objects(paths: Paths, *, rbac: bool = False, has_webhooks: bool = False) -> Files:
    """Unless they are the operator's own, webhook configurations are samples like any other."""
    objects = [each for path in paths for each in manifests_in(Path(path))]
    files = _sorted_out(objects, _account_in(objects) if rbac else None, has_webhooks=has_webhooks or rbac)
    if not files.samples:
        raise UsageError(
            "The files hold nothing for the operator to work on. Add a sample object with --apply."
        )
    return files


def read_old_version(command: Sequence[str], paths: Paths, new: Files) -> OldVersion:
    objects = [each for path in paths for each in manifests_in(Path(path))]
    old = _beside(new, objects)
    samples = _replaced(new.samples, old.samples, "--from-apply must hold older samples")
    return OldVersion(command, old.prerequisites, samples, old.webhooks if paths else new.webhooks)


def read_edit(path: str | os.PathLike[str], files: Files) -> Edit:
    edited = _beside(files, manifests_in(Path(path))).samples
    samples = _replaced(files.samples, edited, f"{path} must hold edited samples")
    if samples == files.samples:
        raise UsageError(f"{path} changes no sample. Give --edit the samples as they are after an edit.")
    return Edit(f"applying {path}", samples)


def _beside(given: Files, objects: list[Json]) -> Files:
    has_webhooks = not any(each["kind"] in _WEBHOOKS for each in given.samples)
    return _sorted_out(objects, given.account, has_webhooks=has_webhooks)


def _sorted_out(objects: list[Json], account: Key | None, *, has_webhooks: bool) -> Files:
    prerequisites = sorted(
        (each for each in objects if each["kind"] in _PREREQUISITES),
        key=lambda each: _PREREQUISITES.index(each["kind"]),
    )
    webhooks = [each for each in objects if has_webhooks and each["kind"] in _WEBHOOKS]
    samples = [each for each in objects if each["kind"] not in _PREREQUISITES and each not in webhooks]
    samples = _without_installation(samples, account) if account else samples
    return Files(prerequisites, samples, webhooks, account)


def _replaced(samples: list[Json], others: list[Json], rule: str) -> list[Json]:
    known, given = set(map(_identity, samples)), {_identity(each): each for each in others}
    for kind, key in given:
        if (kind, key) not in known:
            raise UsageError(
                f"{rule}, with the same kinds and names as in --apply, which has no {kind} {key}."
            )
    return [given.get(_identity(each), each) for each in samples]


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
