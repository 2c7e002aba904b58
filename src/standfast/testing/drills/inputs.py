"""What a check is given, and what a drill found."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from standfast.kinds.base.wire import Json
from standfast.support.errors import UsageError
from standfast.testing.manifest_files import manifests_in

# These are applied once, and stay. All other objects are the samples, which each drill applies anew.
_SETTING = (
    *("CustomResourceDefinition", "Namespace", "ServiceAccount", "Role", "ClusterRole", "RoleBinding"),
    *("ClusterRoleBinding", "PriorityClass", "KopfPeering", "ClusterKopfPeering"),
)


@dataclass(frozen=True)
class Inputs:
    command: Sequence[str]
    setting: list[Json]
    samples: list[Json]
    probes: str
    seed: int
    timeout: float
    quiet: float
    most_kills: int


def check_command(command: Sequence[str]) -> None:
    if isinstance(command, str) or not command:
        raise UsageError("Give the operator's command after --, as in: -- standfast run widgets.py")
    if shutil.which(command[0]) is None:
        raise UsageError(f"Cannot start {command[0]!r}: there is no such program. Check the name and PATH.")


def read_objects(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[Json], list[Json]]:
    """The setting, with CRDs and Namespaces first, and the samples."""
    objects = [each for path in paths for each in manifests_in(Path(path))]
    setting = sorted(
        (each for each in objects if each["kind"] in _SETTING), key=lambda each: _SETTING.index(each["kind"])
    )
    samples = [each for each in objects if each["kind"] not in _SETTING]
    if not samples:
        raise UsageError(
            "The files hold nothing for the operator to work on. Add a sample object with --apply."
        )
    return setting, samples


Verdict = Literal["passed", "failed", "not applicable"]


class Moment(NamedTuple):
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
    timeline: list[Moment] = field(repr=False)


class Failed(Exception):
    pass


class NotApplicable(Exception):
    pass
