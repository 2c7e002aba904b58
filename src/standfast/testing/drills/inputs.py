"""What a check is given, and what a drill found."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from standfast.kinds.base.wire import Json
from standfast.support.errors import UsageError
from standfast.testing.manifest_files import manifests_in

# These are applied once, and stay. All other objects are the samples, which each drill applies anew.
_PREREQUISITES = (
    *("CustomResourceDefinition", "Namespace", "ServiceAccount", "Role", "ClusterRole", "RoleBinding"),
    *("ClusterRoleBinding", "PriorityClass", "KopfPeering", "ClusterKopfPeering"),
)


@dataclass(frozen=True)
class Inputs:
    command: Sequence[str]
    prerequisites: list[Json]
    samples: list[Json]
    probes: str
    seed: int
    timeout: float
    quiet: float
    most_kills: int


def read_objects(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[Json], list[Json]]:
    """The prerequisites, with CRDs and Namespaces first, and the samples."""
    objects = [each for path in paths for each in manifests_in(Path(path))]
    prerequisites = sorted(
        (each for each in objects if each["kind"] in _PREREQUISITES),
        key=lambda each: _PREREQUISITES.index(each["kind"]),
    )
    samples = [each for each in objects if each["kind"] not in _PREREQUISITES]
    if not samples:
        raise UsageError(
            "The files hold nothing for the operator to work on. Add a sample object with --apply."
        )
    return prerequisites, samples


Verdict = Literal["passed", "failed", "not applicable"]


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


class Failed(Exception):
    pass


class NotApplicable(Exception):
    pass
