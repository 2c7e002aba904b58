"""What differs between an object and its planned state, and what is dangerous about that. No I/O."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from standfast.kinds.base.wire import Json, parse
from standfast.plan.findings import Finding
from standfast.plan.writes import Planned
from standfast.reconcile.fields import ABSENT, value_at, without
from standfast.support.redaction import redact

Action = Literal["create", "update", "recreate", "delete"]

HIDDEN = "(hidden)"
_NOISE = [
    ("apiVersion",),
    ("kind",),
    *(
        ("metadata", each)
        for each in ("resourceVersion", "generation", "managedFields", "uid", "creationTimestamp")
    ),
]
# A new template changes only the Pods that these make later.
_NO_ROLLOUT = ("Job", "ReplicaSet", "ReplicationController")
_CONTAINER = re.compile(r"^.*\b(containers|initContainers)\[[^]]*\]\.")
_HOLDERS = re.compile(r"^((spec|template|jobTemplate|metadata)\.)+")


class Difference(msgspec.Struct, frozen=True):
    path: str
    old: Any = msgspec.UNSET
    new: Any = msgspec.UNSET


class Change(msgspec.Struct, frozen=True, rename="camel"):
    action: Action
    api_version: str
    kind: str
    namespace: str
    name: str
    subresource: str
    by: str  # the object in whose pass it happens
    fields: tuple[Difference, ...] = ()

    @property
    def object(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def changes_in(planned: Planned) -> Iterator[Change]:
    """A write of the status is a change of its own."""
    kind, (old, new) = planned.kind, _states(planned)

    def change(action: Action, subresource: str, old: Json, new: Json) -> Change:
        fields = _comparable(planned, old, new)
        shown = tuple(map(_hidden, fields) if kind.resource == "secrets" else fields)
        by = planned.writer
        return redacted(Change(action, kind.api_version, kind.name, *planned.key, subresource, by, shown))

    if new is None:
        yield from [change("delete", "", {}, {})] if old else ()
    elif old is None:
        made = {} if planned.subresource else _content(new)
        yield change(
            "create",
            planned.subresource,
            {},
            without(made, [("metadata", "name"), ("metadata", "namespace")]),
        )
    elif planned.was_deleted:
        yield change("recreate", "", _content(old), _content(new))
    else:
        both = [change("update", planned.subresource, _content(old), _content(new))]
        both += [change("update", "status", *({"status": each.get("status") or {}} for each in (old, new)))]
        yield from (each for each in both if each.fields)


def redacted(change: Change) -> Change:
    """Without the values of the Secrets that the process knows just now."""
    text = "\0".join(_texts_in([[each.old, each.new] for each in change.fields]))
    if redact(text) == text:  # one search costs far less than one for each value
        return change
    fields = (Difference(each.path, _redacted(each.old), _redacted(each.new)) for each in change.fields)
    return replace(change, fields=tuple(fields))


def dangers_in(planned: Planned) -> Iterator[Finding]:
    (old, new), name = _states(planned), planned.name
    if planned.rival:
        passes = f"The passes of {planned.writer} and {planned.rival}"
        yield Finding(
            "unknown", f"{passes} give it different content, and may keep undoing each other.", name
        )
    if not planned.is_judged:
        yield Finding("note", "The server cannot judge it until the plan's other changes are made.", name)
    if old is None:
        return
    pods = _pods_of(planned.kind.name, old)
    if new is None:
        takes_pods = pods and not planned.keeps_pods
        yield Finding("delete", f"Its {_pods(pods)} would go with it." if takes_pods else "", name)
        return
    was, now = old["metadata"], new["metadata"]
    if planned.was_deleted:
        yield Finding("recreate", "", name)
    elif was.get("deletionTimestamp") and was.get("finalizers") and not now.get("finalizers"):
        yield Finding("delete", "It is being deleted, and its last finalizer would go.", name)
    # A Scale leaves out a count of 0.
    count = (new.get("spec") or {}).get("replicas", 0 if planned.subresource else pods) if pods else 0
    if count < pods:
        yield Finding("delete", f"It would go from {pods} to {_pods(count)}.", name, pods - count)
    if planned.kind.resource == "pods" and not planned.subresource:
        if any(each.path.endswith("].image") for each in _differences(old["spec"], new["spec"], "")):
            yield Finding("restart", "An image changes.", name)
    elif min(count, pods):
        yield from _rollout(planned, old, new, min(count, pods))


def _rollout(planned: Planned, old: Json, new: Json, pods: int) -> Iterator[Finding]:
    leaves = dict.fromkeys(leaf_of(each.path) for each in _comparable(planned, *map(_template, (old, new))))
    what = f"Its Pod template changes: {', '.join(leaves)}."
    if planned.was_deleted and not planned.keeps_pods:
        yield Finding("restart", "Its Pods go with it.", planned.name, pods)
    elif not leaves or planned.kind.name in _NO_ROLLOUT:
        return
    elif new["spec"].get("paused") or value_at(new, ("spec", "updateStrategy", "type")) == "OnDelete":
        yield Finding("note", f"{what} It does not roll out by itself.", planned.name)
    else:
        yield Finding("restart", what, planned.name, pods)


def _comparable(planned: Planned, old: Json, new: Json) -> list[Difference]:
    """What the server has not judged lacks its defaults, so then only what is given counts."""
    return [each for each in _differences(old, new, "") if planned.is_judged or each.new is not msgspec.UNSET]


def _pods(count: int) -> str:
    return "1 Pod" if count == 1 else f"{count} Pods"


def leaf_of(path: str) -> str:
    """The few words by which people know a field: `image`, `env[PORT]`, `data.text`."""
    start, bracket, _ = _HOLDERS.sub("", _CONTAINER.sub("", path)).partition("]")
    return "ownerReferences" if start.startswith("ownerReferences") else start + bracket


def _states(planned: Planned) -> tuple[Json | None, Json | None]:
    return (
        parse(planned.before) if planned.before else None,
        parse(planned.after) if planned.after else None,
    )


def _content(obj: Json) -> Json:
    return dict(without(obj, [*_NOISE, ("status",)]))


def _template(obj: Json) -> Json:
    has_pods = value_at(obj, ("spec", "template", "spec", "containers")) is not ABSENT
    return dict(obj["spec"]["template"]) if has_pods else {}


def _pods_of(kind: str, obj: Json) -> int:
    if not (_template(obj) or obj.get("kind") == "Scale"):
        return 0
    paths = {"DaemonSet": ("status", "desiredNumberScheduled"), "Job": ("status", "active")}
    count = value_at(obj, paths.get(kind, ("spec", "replicas")))
    return count if isinstance(count, int) else 0


def _differences(old: Any, new: Any, path: str) -> Iterator[Difference]:
    if old == new or path.endswith("].lastTransitionTime"):
        return
    sides = [each for each in (old, new) if each is not msgspec.UNSET]
    if all(isinstance(each, dict) for each in sides) and any(sides):
        old, new = old or {}, new or {}
        for name in old | new:
            inner = f"{path}[{name}]" if "." in name else f"{path}.{name}" if path else name
            yield from _differences(old.get(name, msgspec.UNSET), new.get(name, msgspec.UNSET), inner)
    elif key := _key_of(sides):
        old, new = ({item[key]: item for item in each or ()} for each in (old, new))
        for name in old | new:
            items = [without(each[name], [(key,)]) if name in each else msgspec.UNSET for each in (old, new)]
            if old and (name in old) != (name in new) and path.lower().endswith("containers"):
                yield Difference(f"{path}[{name}]", *items)  # or a sidecar would pass for a new image
            else:
                yield from _differences(items[0], items[1], f"{path}[{name}]")
        if [name for name in old if name in new] != [name for name in new if name in old]:
            yield Difference(f"{path} (order)", list(old), list(new))
    elif _are_records(old) and _are_records(new) and len(old) == len(new):
        for at, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _differences(was, now, f"{path}[{at}]")
    else:
        yield Difference(path, old, new)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _key_of(lists: list[Any]) -> str | None:
    """The field that tells the items of each list apart, if there is one."""

    def is_key(key: str, items: object) -> bool:
        if not isinstance(items, list):
            return False
        return len({each[key] for each in items if isinstance(value_at(each, (key,)), str)}) == len(items)

    return next(
        (key for key in ("name", "type") if any(lists) and all(is_key(key, each) for each in lists)), None
    )


def _hidden(of_secret: Difference) -> Difference:
    """The annotations too, since kubectl's repeats the data."""
    if not of_secret.path.startswith(("data", "stringData", "metadata.annotations")):
        return of_secret
    sides = (each if each is msgspec.UNSET else HIDDEN for each in (of_secret.old, of_secret.new))
    return Difference(of_secret.path, *sides)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return redact(value) if isinstance(value, str) else value
