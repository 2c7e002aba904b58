"""What an output's annotations ask for, and how it is known again in a later pass. No I/O."""

import functools
import hashlib
import re
from typing import Any

import msgspec

from standfast.controllers.templates.kind import Config

ORDER = "standfast.dev/order"
RECREATE = "standfast.dev/recreate"
KEEP = "standfast.dev/keep"

_SWITCH = ("true|false", "true or false")
_SPELLINGS = {ORDER: ("-?[0-9]{1,9}", "a whole number"), RECREATE: _SWITCH, KEEP: _SWITCH}


def spell_options(metadata: dict[str, Any]) -> str | None:
    """Makes text of them, so that they need no quotes. Gives what is wrong with one."""
    annotations = metadata.get("annotations")
    for name, (pattern, words) in _SPELLINGS.items():
        if isinstance(annotations, dict) and name in annotations:
            annotations[name] = str(annotations[name]).lower()
            if not re.fullmatch(pattern, annotations[name]):
                return f"the annotation {name} must be {words}."
    return None


class Output:
    def __init__(self, manifest: dict[str, Any], revision: str) -> None:
        """`revision` differs whenever the folder, the config or a source does, and holds no value."""
        annotations = manifest["metadata"]["annotations"]
        self.manifest = manifest
        self.order = int(annotations.get(ORDER, 0))
        self.recreate = annotations.get(RECREATE) == "true"
        self.keep = annotations.get(KEEP) == "true"
        self.runs_once = self.is_a("batch/v1", "Job") and (self.recreate or ORDER in annotations)
        self._revision = revision

    def is_a(self, api_version: str, kind: str) -> bool:
        return (self.manifest["apiVersion"], self.manifest["kind"]) == (api_version, kind)

    @functools.cached_property
    def applied(self) -> str:
        """Stands for it, exactly as it is rendered. A Secret's data could be guessed from its hash."""
        if self.is_a("v1", "Secret"):
            return digest([self._address, self._revision])
        return digest(self.manifest)

    @functools.cached_property
    def finished(self) -> str:
        """Stands for a Job's work, whatever its labels and version."""
        spec = self.manifest.get("spec")
        work = spec | {"ttlSecondsAfterFinished": None} if isinstance(spec, dict) else spec
        return digest([self._address, work])

    @property
    def _address(self) -> list[object]:
        metadata = self.manifest["metadata"]
        return [self.manifest["kind"], metadata.get("namespace"), metadata["name"]]


def recorded(config: Config, condition: str) -> set[str]:
    """The digests in it."""
    return {
        word for each in config.status.conditions if each.type == condition for word in each.message.split()
    }


def digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:12]
