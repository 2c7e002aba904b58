"""Reads one file of Pods, ConfigMaps and Secrets. It is taken whole or not at all."""

import hashlib
import itertools
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Pod, Secret
from standfast.node.folder.validation import SYSTEM_PRIORITIES, Fault, faults, spelling_faults
from standfast.node.pods.admission import Identity, refusals
from standfast.support.errors import UsageError
from standfast.support.text_files import read_text
from standfast.support.yaml_files import Document, parse_documents

MOST_OBJECTS = 1000
_MOST_FAULTS_SHOWN = 10
_KINDS: dict[str, type[Pod | ConfigMap | Secret]] = {"Pod": Pod, "ConfigMap": ConfigMap, "Secret": Secret}

Key = tuple[str, str, str]  # kind, namespace, name


class Entry(NamedTuple):
    value: Pod | ConfigMap | Secret
    place: str  # as in `web.yaml, line 3`


class _Head(msgspec.Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""
    items: list[object] | None = None


def read_entries(path: Path, agent: Identity) -> dict[Key, Entry]:
    """The file's objects, or a `UsageError` with the file, the line and the cause."""
    entries: dict[Key, Entry] = {}
    refused: list[str] = []
    for kind, document in _objects(parse_documents(read_text(path), source=path.name)):
        place = f"{path.name}, line {document.line}"
        if len(entries) == MOST_OBJECTS:
            raise UsageError(f"{place}: the file passes the limit of {MOST_OBJECTS:,} objects.")
        _raise_any(document, spelling_faults(document.data(), _KINDS[kind]))
        value = document.convert(_KINDS[kind])
        _raise_any(document, faults(value))
        _fill_in(value)
        key = kind, value.metadata.namespace, value.metadata.name
        if key in entries:
            raise UsageError(duplicate(key, place, entries[key].place))
        entries[key] = Entry(value, place)
        if isinstance(value, Pod) and (reasons := refusals(value, agent)):
            refused.append(f"{place}: {title(key)} is refused. {' '.join(reasons)}")
    if refused:
        raise UsageError(" ".join(refused))
    if not entries:
        raise UsageError(f"{path.name}, line 1: the file is empty. To stop its Pods, remove it.")
    return entries


def title(key: Key) -> str:
    return f"{key[0]} {key[1]}/{key[2]}"


def duplicate(key: Key, place: str, first_place: str) -> str:
    return f"{place}: {title(key)} is already defined in {first_place}. Rename or remove one of the two."


def _objects(documents: Iterable[Document], implied_kind: str = "") -> Iterator[tuple[str, Document]]:
    for document in documents:
        head = document.convert(_Head)
        kind = head.kind or implied_kind
        if kind != "List" and kind.removesuffix("List") not in _KINDS:
            cause = f"is {kind[:100]!r}" if kind else "is missing"
            _raise_any(document, [Fault(".kind", f"{cause}. Only Pod, ConfigMap, Secret and List are read")])
        if head.api_version != "v1" and (head.api_version or not implied_kind):
            _raise_any(document, [Fault(".apiVersion", "must be v1")])
        if kind in _KINDS:
            yield kind, document
        elif head.items is None:
            _raise_any(document, [Fault(".items", "is missing")])
        else:
            items = (document.at(f".items[{index}]") for index in range(len(head.items)))
            yield from _objects(items, kind.removesuffix("List"))


def _fill_in(value: Pod | ConfigMap | Secret) -> None:
    """Does the API server's part. What a server once wrote into an exported manifest is dropped."""
    given = value.metadata
    value.metadata = ObjectMeta(
        name=given.name,
        namespace=given.namespace or "default",
        labels=given.labels,
        annotations=given.annotations,
    )
    if isinstance(value, Pod):
        value.status = Pod().status
        value.spec.priority = SYSTEM_PRIORITIES.get(value.spec.priority_class_name or "", value.spec.priority)
        digest = hashlib.sha256(msgspec.json.encode(value, order="sorted")).digest()
        value.metadata.uid = str(uuid.UUID(bytes=digest[:16]))


def _raise_any(document: Document, found: Iterable[Fault]) -> None:
    sentences = [
        f"line {document.at(path).line}: {path[1:]} {cause}{'' if cause.endswith('?') else '.'}"
        for path, cause in itertools.islice(found, _MOST_FAULTS_SHOWN)
    ]
    if sentences:
        raise UsageError(f"{document.source}, {' Also '.join(sentences)}")
