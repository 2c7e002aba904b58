"""Gathering a config's values from its spec, Secrets and ConfigMaps. No I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from standfast import Stalled
from standfast.controllers.templates.folder import Settings
from standfast.controllers.templates.job import Job
from standfast.controllers.templates.kind import Config, ValuesSource
from standfast.kinds.core_v1 import ConfigMap, Secret
from standfast.support.errors import UsageError
from standfast.support.redaction import MASK, SHORTEST, note_secret, redact
from standfast.support.yaml_files import parse_documents

Holder = Secret | ConfigMap


@dataclass
class Inputs:
    job: Job
    secrets: set[str] = field(default_factory=set, repr=False)

    def scrub(self, message: str) -> str:
        """A key can be looked up by a secret. Those too short to be struck everywhere are struck there."""
        for secret in self.secrets:
            if 0 < len(secret) < SHORTEST:
                message = re.sub(rf"(\.|key |item ){re.escape(secret)}(?=\.| is )", rf"\1{MASK}", message)
        return redact(message)


def located(config: Config, settings: Settings) -> list[tuple[ValuesSource, str]]:
    """Each source with its namespace."""
    own, found = config.metadata.namespace, []
    for source in config.spec.values_from or ():
        if source.kind not in settings.values_from:
            raise Stalled(
                "InvalidSource", f"This operator reads no {source.kind}: see valuesFrom in operator.yaml."
            )
        if own and source.namespace not in (None, own):
            raise Stalled(
                "OutsideNamespace", f"The {source.kind} {source.name} is outside the namespace {own}."
            )
        if not (namespace := own or source.namespace):
            raise Stalled("InvalidSource", f"Give the namespace of the {source.kind} {source.name}.")
        found.append((source, namespace))
    return found


def gather(config: Config, sources: Sequence[tuple[ValuesSource, Holder | None]]) -> Inputs:
    values: dict[str, Any] = {}
    secrets: set[str] = set()
    absent = []
    for source, holder in sources:
        data = None if holder is None else _data_of(holder)
        if data is None or (source.key and source.key not in data):
            what = "does not exist" if data is None else f"has no key {source.key}"
            absent += [] if source.optional else [f"The {source.kind} {source.name} {what}."]
            continue
        given = _read(source, data)
        if source.kind == "Secret":
            secrets.update(_leaves(given))
        for name in reversed(source.path.split(".") if source.path else ()):
            given = {name: given}
        values = _merged(values, given)
    for secret in secrets:
        note_secret(secret)
    if absent:
        raise Stalled("MissingValue", "\n".join(absent))
    meta, spec = config.metadata, config.spec
    job = Job(
        meta.name, meta.namespace, spec.platform or "", _merged(values, spec.values or {}), bool(secrets)
    )
    return Inputs(job, secrets)


def _data_of(holder: Holder) -> Mapping[str, bytes]:
    if isinstance(holder, Secret):
        return (holder.data or {}) | {key: text.encode() for key, text in (holder.string_data or {}).items()}
    return (holder.binary_data or {}) | {key: text.encode() for key, text in (holder.data or {}).items()}


def _read(source: ValuesSource, data: Mapping[str, bytes]) -> Any:
    def text(key: str) -> str:
        try:
            return data[key].decode()
        except UnicodeDecodeError:
            raise Stalled(
                "InvalidSource", f"{key} of the {source.kind} {source.name} is not UTF-8 text."
            ) from None

    if not source.key:
        return {key: text(key) for key in data}
    if source.path:
        return text(source.key)
    name, merged = f"{source.key} of the {source.kind} {source.name}", dict[str, Any]()
    try:
        documents = [each.data() for each in parse_documents(text(source.key), source=name)]
    except UsageError as error:
        # A parser's complaint can quote what it took for a key.
        cause = (
            f"{str(error).partition(': ')[0]}: this is not valid YAML."
            if source.kind == "Secret"
            else str(error)
        )
        raise Stalled("InvalidSource", cause) from None
    for document in documents:
        if not isinstance(document, dict):
            raise Stalled("InvalidSource", f"{name} holds no YAML map. To use it as one value, give a path.")
        merged = _merged(merged, document)
    return merged


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = [key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)]
    return under | over | {key: _merged(under[key], over[key]) for key in both}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)
