"""What goes to the process that renders, and what comes back."""

from typing import Any

import msgspec

CPU_SECONDS = 5
MOST_MEMORY = 1 << 30
MOST_OUTPUT_BYTES = 8 << 20
MOST_OUTPUTS = 1000
MOST_FILES = 1000
MOST_TEMPLATE_CHARACTERS = 4 << 20

_MOST_SHOWN = 50


class Source(msgspec.Struct, frozen=True):
    path: str  # within the folder
    text: str


class Job(msgspec.Struct):
    name: str
    namespace: str  # empty for a ClusterTemplateConfig
    platform: str
    values: dict[str, Any]
    has_secrets: bool  # then no message may quote what a template computed
    seeds: dict[str, bytes] = {}  # by namespace


class Problem(msgspec.Struct, frozen=True):
    reason: str
    text: str


class Rendering(msgspec.Struct):
    manifests: list[dict[str, Any]] = []
    problems: list[Problem] = []
    secrets: set[str] = set()  # that were generated
    lacking_seeds: set[str] = set()  # namespaces. With any, the manifests hold stand-ins

    @property
    def reason(self) -> str:
        """A missing value often causes the other problems."""
        reasons = [problem.reason for problem in self.problems]
        return "MissingValue" if "MissingValue" in reasons else reasons[0]

    @property
    def message(self) -> str:
        lines = list(dict.fromkeys(problem.text for problem in self.problems))
        rest = [f"And {len(lines) - _MOST_SHOWN} more."] if len(lines) > _MOST_SHOWN else []
        return "\n".join([*lines[:_MOST_SHOWN], *rest])
