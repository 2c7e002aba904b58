"""What a new CRD would mean for the installed one and its objects, which are shown to it one by one."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from standfast.kinds.base.wire import Json
from standfast.operator.webhooks.conversion import Converters, class_of, converted
from standfast.operator.webhooks.round_trip import Drops, Loss, failure_of, losses
from standfast.plan.findings import Finding, Topic
from standfast.plan.schemas import Change, What, changes, faults

_MOST_NAMES = 3
_MOST_FINDINGS = 100  # objects choose some paths, such as those among preserved fields

_SAYS: dict[What, str] = {
    "dropped": "is dropped",
    "required": "becomes required",
    "defaulted": "becomes required, and the server fills in its default",
    "retyped": "changes its type",
    "limited": "has new limits",
}
_HITS: dict[What, str] = {
    "dropped": "would lose it",
    "required": "would lack it",
    "retyped": "would have the wrong type",
    "limited": "would break them",
}


class _Misfit(NamedTuple):
    version: str
    change: Change


class _Unconverted(NamedTuple):
    version: str
    failure: str


class _Written(NamedTuple):
    """Through a version that goes."""

    version: str
    manager: str
    by_apply: bool


_Hit = _Misfit | _Unconverted | _Written | Loss


@dataclasses.dataclass
class _Objects:
    count: int = 0
    names: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        names = ", ".join([*self.names, *(["..."] if self.count > len(self.names) else [])])
        return f"{self.count} object{'s' * (self.count != 1)} ({names})"


class Comparison:
    def __init__(self, old: Json, new: Json, converters: Converters, drops: Drops, *, migrates: bool) -> None:
        self._old_spec, self._new_spec = old["spec"], new["spec"]
        self._old, self._new = (
            {each["name"]: each for each in crd["spec"]["versions"]} for crd in (old, new)
        )
        self._name = new["metadata"]["name"]
        self._stored: list[str] = old.get("status", {}).get("storedVersions") or []
        self._storage = _storage(self._new)
        self._converters, self._drops, self._migrates = converters, drops, migrates
        self._changes = {
            version: list(changes(_schema(self._old[version]), _schema(self._new[version])))
            for version in self._new
            if version in self._old
        }
        self._served = [version for version, each in self._old.items() if each["served"]]
        # Where each object is looked at once, the version that is nearest to what etcd holds.
        self._main = min(self._served, key=lambda version: version != _storage(self._old), default="")
        self._is_converted = self._new_spec.get("conversion", {}).get("strategy") == "Webhook"
        self._hits: dict[_Hit, _Objects] = collections.defaultdict(_Objects)
        self._has_objects = self._has_more_hits = False

    @property
    def versions_to_read(self) -> list[str]:
        """None, if no object could be hit."""
        needs_main = self._old.keys() != self._new.keys() or self._storage != self._main
        return [
            version
            for version in self._served
            if any(change.what in (*_HITS, "ruled") for change in self._changes.get(version, ()))
            or (self._is_converted and version in self._stored)
            or (version == self._main and (needs_main or self._is_converted))
        ]

    def see(self, version: str, obj: Json) -> None:
        self._has_objects = True
        metadata = obj["metadata"]
        for hit in dict.fromkeys(self._hits_on(version, obj)):
            if hit not in self._hits and len(self._hits) >= _MOST_FINDINGS:
                self._has_more_hits = True
                continue
            objects = self._hits[hit]
            objects.count += 1
            if len(objects.names) < _MOST_NAMES:
                objects.names.append("/".join(filter(None, [metadata.get("namespace"), metadata["name"]])))

    def findings(self, unread: str = "") -> list[Finding]:
        """`unread` says why not every object was seen."""
        found = [*self._on_names(), *self._on_versions(), *map(self._on_hit, self._hits)]
        if not self._served:
            unread = "The installed CRD serves no version."
        if self._has_more_hits:
            unread = unread or f"Only the first {_MOST_FINDINGS} findings were counted."
        if unread:
            paths = {each.path for some in self._changes.values() for each in some if each.what in _HITS}
            changed = f" These fields change: {', '.join(sorted(paths))}." if paths else ""
            found.append(self._finding("unknown", f"Cannot tell which objects are hit. {unread}{changed}"))
        for version in self._changes:
            found += self._on_harmless(version, is_sure=not unread)
        return found

    def _hits_on(self, version: str, obj: Json) -> Iterator[_Hit]:
        if self._changes.get(version):
            # The server lets a fault stay that an object already has.
            known = set(faults(obj, _schema(self._old[version])))
            new = faults(obj, _schema(self._new[version]))
            yield from (_Misfit(version, fault) for fault in new if fault not in known)
        if version == self._main:
            for entry in obj["metadata"].get("managedFields") or ():
                if (through := entry.get("apiVersion", "").rpartition("/")[2]) not in self._new:
                    yield _Written(through, entry.get("manager", ""), entry.get("operation") == "Apply")
        if version == self._main or version in self._stored:
            yield from losses(self._converters, self._drops, obj)
        if version == self._main != self._storage:
            yield from self._hits_in_new_storage(version, obj)

    def _hits_in_new_storage(self, version: str, obj: Json) -> Iterator[_Hit]:
        if self._is_converted and class_of(self._converters, obj):
            try:
                obj = converted(self._converters, obj, f"{self._new_spec['group']}/{self._storage}")
            except Exception as error:
                yield _Unconverted(version, failure_of(error))
                return
            if self._storage not in self._stored:  # or they are read in that version too
                yield from losses(self._converters, self._drops, obj)
        elif self._is_converted or version in self._new:
            return  # the CRD is refused, or both versions have one schema, which was checked
        if not self._changes.get(self._storage):  # likewise
            yield from (
                _Misfit(self._storage, each) for each in faults(obj, _schema(self._new[self._storage]))
            )

    def _on_hit(self, hit: _Hit) -> Finding:
        objects = self._hits[hit]
        topic: Topic = "crd"
        match hit:
            case _Misfit(version, Change(what, path)):
                text = f"In {version}, {path or 'the object'} {_SAYS[what]}: {objects} {_HITS[what]}."
            case _Unconverted(version, failure):
                text = f"{objects} could not be stored: converting from {version} fails with {failure}."
            case _Written(version, manager, by_apply=True):
                text = (
                    f"{manager} last applied {objects} as {version}. Move its manifests to {self._storage}."
                )
            case _Written(version, manager) if self._migrates:
                topic = "note"
                text = f"{manager} once wrote {objects} through {version}. Check that it no longer does."
            case _Written(version, manager):
                text = (
                    f"{manager} once wrote {objects} through {version}, so without that version they can "
                    "take no server-side apply. Give @operator.reconcile migrate=True, which mends that."
                )
            case _:
                text = f"{hit}, for {objects}. {hit.advice}"
        return self._finding(topic, text, objects.count)

    def _on_names(self) -> Iterator[Finding]:
        old, new = self._old_spec, self._new_spec
        for what, before, after in (
            ("scope", old["scope"], new["scope"]),
            ("kind", old["names"]["kind"], new["names"]["kind"]),
        ):
            if before != after:
                yield self._finding(
                    "crd",
                    f"Its {what} changes from {before} to {after}, which the server refuses. Keep it, or "
                    "declare a new kind.",
                )

    def _on_versions(self) -> Iterator[Finding]:
        for version, old in self._old.items():
            if version not in self._new and version in self._stored:
                yield self._finding(
                    "crd",
                    f"{version} is removed while objects may still be stored in it, so the server refuses "
                    f"the CRD. Keep {version} until migrate=True on @operator.reconcile has moved them.",
                )
            elif version not in self._new:
                yield self._finding("note", f"{version} is no longer served. No object is stored in it.")
            else:
                yield from self._on_subresources(version, old, self._new[version])
        yield from (
            self._finding("note", f"{each} is new.") for each in self._new if each not in self._served
        )
        if (before := _storage(self._old)) != self._storage:
            yield self._finding("note", f"Objects will be stored as {self._storage}, no longer as {before}.")
        if "webhook" in self._old_spec.get("conversion", {}) and not self._is_converted:
            text = "Its conversion webhook goes, which a server-side apply cannot do: see docs/versions.md."
            yield self._finding("note", text)
        if self._migrates and set(self._stored) - {self._storage}:
            yield self._finding("note", f"The operator will move stored objects to {self._storage}.")

    def _on_subresources(self, version: str, old: Json, new: Json) -> Iterator[Finding]:
        before, after = (each.get("subresources") or {} for each in (old, new))
        for name, effect in (
            ("status", "writes to it fail, as those of a replica that still runs"),
            ("scale", "`kubectl scale` and autoscalers fail"),
        ):
            if name in before and name not in after:
                yield self._finding("crd", f"{version} loses its {name} subresource, so {effect}.")
            elif name in after and name not in before:
                yield self._finding("note", f"{version} gains the {name} subresource.")

    def _on_harmless(self, version: str, *, is_sure: bool) -> Iterator[Finding]:
        def paths(wanted: What) -> str:
            return ", ".join(path or "the object" for what, path in self._changes[version] if what == wanted)

        if added := paths("added"):
            yield self._finding("note", f"{version} gains {added}.")
        if (ruled := paths("ruled")) and is_sure:
            text = f"In {version}, there are new rules for {ruled}."
            if self._has_objects:
                yield self._finding("unknown", f"{text} Only the server can tell if objects break them.")
            else:
                yield self._finding("note", f"{text} No object is stored.")
        hit = [each.change for each in self._hits if isinstance(each, _Misfit) and each.version == version]
        for change in self._changes[version]:
            text = f"In {version}, {change.path} {_SAYS.get(change.what)}."
            if change.what == "defaulted":
                yield self._finding("note", text)
            elif change.what in _HITS and is_sure and not _is_among(change, hit):
                yield self._finding("note", f"{text} No stored object is hit.")

    def _finding(self, topic: Topic, text: str, count: int = 1) -> Finding:
        return Finding(topic, text, f"CustomResourceDefinition {self._name}", count)


def _is_among(change: Change, hit: Iterable[Change]) -> bool:
    """Where fields are no longer preserved, those that are hit have names of their own."""
    stem = change.path.removesuffix("*")
    return any(
        each == change or (each.what == change.what and stem != change.path and each.path.startswith(stem))
        for each in hit
    )


def _storage(versions: dict[str, Json]) -> str:
    return next(name for name, each in versions.items() if each["storage"])


def _schema(version: Json) -> Json:
    schema: Json = version.get("schema", {}).get("openAPIV3Schema", {})
    return schema or {"x-kubernetes-preserve-unknown-fields": True}
