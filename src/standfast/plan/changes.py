"""What differs between an object and its planned state, and what is dangerous about that. No I/O."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from standfast.kinds.base.wire import Json, parse
from standfast.plan.dry_runs import Planned
from standfast.plan.findings import Finding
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
        fields = tuple(_shown(each, kind.resource == "secrets") for each in _differences(old, new, ""))
        return Change(action, kind.api_version, kind.name, *planned.key, subresource, planned.writer, fields)

    if new is None:
        yield from [change("delete", "", {}, {})] if old else ()
    elif old is None:
        made = {} if planned.subresource else _content(new)  # a subresource may be a token
        yield change(
            "create",
            planned.subresource,
            {},
            without(made, [("metadata", "name"), ("metadata", "namespace")]),
        )
    elif planned.was_deleted:
        # The new one may lack the server's defaults, so only what it gives is compared.
        again = change("recreate", "", _content(old), _content(new))
        yield msgspec.structs.replace(again, fields=tuple(filter(_is_given, again.fields)))
    else:
        both = [change("update", planned.subresource, _content(old), _content(new))]
        both += [change("update", "status", *({"status": each.get("status") or {}} for each in (old, new)))]
        yield from (each for each in both if each.fields)


def dangers_in(planned: Planned) -> Iterator[Finding]:
    (old, new), name = _states(planned), f"{planned.kind.name} {planned.key}"
    if old is None:
        return
    pods = _pods_of(planned.kind.name, old)
    if new is None:
        yield Finding("delete", f"Its {pods} Pod(s) would go with it." if pods else "", name)
        return
    if planned.was_deleted:
        yield Finding("recreate", "", name)
    # A Scale leaves out a count of 0.
    count = (new.get("spec") or {}).get("replicas", 0 if planned.subresource else pods) if pods else 0
    if count < pods:
        yield Finding("delete", f"It would go from {pods} to {count} Pod(s).", name, pods - count)
    if planned.kind.resource == "pods" and not planned.subresource:
        if any(each.path.endswith("].image") for each in _differences(old["spec"], new["spec"], "")):
            yield Finding("restart", "An image changes.", name)
    elif min(count, pods) and planned.kind.name not in _NO_ROLLOUT:
        yield from _rollout(planned, old, new, min(count, pods))


def _rollout(planned: Planned, old: Json, new: Json, pods: int) -> Iterator[Finding]:
    name, changed = f"{planned.kind.name} {planned.key}", _differences(_template(old), _template(new), "")
    leaves = dict.fromkeys(
        leaf_of(each.path) for each in changed if _is_given(each) or not planned.was_deleted
    )
    what = f"Its Pod template changes: {', '.join(leaves)}."
    if planned.was_deleted and planned.kind.name != "StatefulSet":
        yield Finding("restart", "Its Pods go with it.", name, pods)
    elif leaves and (
        new["spec"].get("paused") or value_at(new, ("spec", "updateStrategy", "type")) == "OnDelete"
    ):
        yield Finding("note", f"{what} It does not roll out by itself.", name)
    elif leaves:
        yield Finding("restart", what, name, pods)


def _is_given(difference: Difference) -> bool:
    return difference.new is not msgspec.UNSET


def leaf_of(path: str) -> str:
    """The few words by which people know a field: `image`, `env[PORT]`, `data.text`."""
    tail = path.removesuffix(".value").rpartition("].")[2] or path
    return tail.removeprefix("spec.template.").removeprefix("spec.").removeprefix("metadata.")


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
            yield from _differences(items[0], items[1], f"{path}[{name}]")
        if [name for name in old if name in new] != [name for name in new if name in old]:
            yield Difference(f"{path} (order)", list(old), list(new))
    else:
        yield Difference(path, old, new)


def _key_of(lists: list[Any]) -> str | None:
    """The field that tells the items of each list apart, if there is one."""

    def is_key(key: str, items: object) -> bool:
        if not isinstance(items, list):
            return False
        return len({each[key] for each in items if isinstance(value_at(each, (key,)), str)}) == len(items)

    return next(
        (key for key in ("name", "type") if any(lists) and all(is_key(key, each) for each in lists)), None
    )


def _shown(difference: Difference, is_secret: bool) -> Difference:
    """Of a Secret also the annotations are hidden, since kubectl's repeats the data."""
    is_hidden = is_secret and difference.path.startswith(("data", "stringData", "metadata.annotations"))
    old, new = (
        HIDDEN if is_hidden and each is not msgspec.UNSET else _redacted(each)
        for each in (difference.old, difference.new)
    )
    return Difference(difference.path, old, new)


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _redacted(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_redacted(each) for each in value]
    return redact(value) if isinstance(value, str) else value
