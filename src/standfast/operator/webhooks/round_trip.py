"""What an object loses when it is converted to another version and back, as by any write through that one."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from standfast.kinds.base.resource import Resource, kind_of
from standfast.kinds.base.wire import InvalidObject, Json, decode, to_manifest
from standfast.operator.webhooks.conversion import Converters, Step, class_of, converted, route, versions_of

Drops = Mapping[Step, Collection[str]]
"""The paths that each function is meant to lose."""


class Loss(NamedTuple):
    version: str
    through: str
    path: str = ""
    failure: str = ""  # in place of a path

    def __str__(self) -> str:
        trip = f"Converting from {self.version} to {self.through} and back"
        if self.failure:
            return f"{trip} fails with {self.failure}"
        return f"{trip} loses {self.path}"

    @property
    def advice(self) -> str:
        if self.failure:
            return "Mend the converter: one such object fails every list of its kind."
        return f'Keep the value in an annotation, or give @operator.convert drops=["{self.path}"].'


def losses(converters: Converters, drops: Drops, obj: Json) -> list[Loss]:
    """Through each other version of its kind."""
    if (cls := class_of(converters, obj)) is None:
        return []
    kind, found = kind_of(cls), []
    for other in map(kind_of, versions_of(converters)[kind.resource]):
        if other.version == kind.version:
            continue
        try:
            back = converted(converters, converted(converters, obj, other.api_version), kind.api_version)
            lost = dict.fromkeys(_lost(_content(cls, obj), _content(cls, back), ""))
        except Exception as error:
            found.append(Loss(kind.version, other.version, failure=failure_of(error)))
            continue
        meant = [path for step in route(converters, cls, other.api_version) for path in drops.get(step, ())]
        found += [Loss(kind.version, other.version, path) for path in lost if not _is_within(path, meant)]
    return found


def failure_of(error: Exception) -> str:
    """Without its message, which may quote a value."""
    if isinstance(error, InvalidObject) and (place := re.search(r"at `\$\.([^`]+)`$", str(error))):
        return f"a value that does not fit its class at {re.sub(r'[0-9]+]', ']', place[1])}"
    return type(error).__name__


def _content(cls: type[Resource], obj: Json) -> Json:
    """As its class reads it, so that defaults and the spelling of times are alike on both sides."""
    return to_manifest(decode(cls, msgspec.json.encode(obj)))


def _lost(before: Any, after: Any, path: str) -> Iterator[str]:
    """What comes back in addition, such as a default, is no loss."""
    if isinstance(before, dict) and isinstance(after, dict | None):
        for key, value in before.items():
            yield from _lost(value, (after or {}).get(key), f"{path}.{key}" if path else key)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for item, returned in zip(before, after, strict=True):
            yield from _lost(item, returned, f"{path}[]")
    elif before != after and before is not None and not (before == [] and after is None):
        yield path


def _is_within(path: str, parents: Collection[str]) -> bool:
    return any(path == each or path.startswith((f"{each}.", f"{each}[")) for each in parents)
