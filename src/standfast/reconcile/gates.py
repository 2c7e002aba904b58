"""Which objects a handler gets, judged on their JSON: another's object need not fit our class."""

from collections.abc import Mapping
from typing import Any

from standfast.kinds._wire import Json
from standfast.reconcile.outcomes import Stalled
from standfast.support.versions import version_skew


def has_fields(obj: Json, fields: Mapping[str, object]) -> bool:
    return all(_at(obj, path) == value for path, value in fields.items())


def check_version(obj: Json, version: str) -> None:
    if skew := version_skew(_at(obj, "spec.version"), version):
        raise Stalled("VersionSkew", skew)


def _at(obj: Any, path: str) -> Any:
    for name in path.split("."):
        obj = obj.get(name) if isinstance(obj, dict) else None
    return obj
