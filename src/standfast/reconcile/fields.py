"""Places in an object, and which managers own them by its `managedFields`. No I/O."""

import re
from collections.abc import Container, Iterable, Iterator
from typing import Any

import msgspec

from standfast.kinds.base.wire import Json

Path = tuple[str | int, ...]

ABSENT: Any = object()
_KEY_DEFAULTS = {"protocol": "TCP"}  # the one part of a built-in list's key that may be left out


def entries_of(obj: Json) -> list[Json]:
    return obj["metadata"].get("managedFields") or []


def applied_entry(obj: Json, manager: str, api_version: str) -> Json | None:
    """The record of the manager's last apply."""
    for entry in entries_of(obj):
        if (entry.get("manager"), entry.get("operation")) == (manager, "Apply") and (
            entry.get("apiVersion") == api_version and not entry.get("subresource")
        ):
            return entry
    return None


def step_to(member: str, holder: Any) -> str | int | None:
    """Where in `holder` a member of a field set is, such as `f:image` or `k:{"name":"web"}`."""
    if member.startswith("f:"):
        return member[2:] if isinstance(holder, dict) and member[2:] in holder else None
    if member == "." or not isinstance(holder, list):
        return None
    key = msgspec.json.decode(member[2:])
    return next((at for at, item in enumerate(holder) if has_key(item, key)), None)


def has_key(item: Any, key: Any) -> bool:
    if not isinstance(key, dict) or not isinstance(item, dict):
        return bool(item == key)
    return all(item.get(field, _KEY_DEFAULTS.get(field)) == value for field, value in key.items())


def owners_of(obj: Json, paths: Iterable[Path]) -> list[Json]:
    """The entries that own one of the paths, something beneath one, or else the value that one lies in."""
    entries, owners = entries_of(obj), set()
    for path in paths:
        depths = [_depth_owned(entry.get("fieldsV1") or {}, obj, path) for entry in entries]
        # An emptied map looks like a value that is owned as a whole, so the deepest owners count.
        owners |= {at for at, depth in enumerate(depths) if depth == max(depths) >= 0}
    return [entries[at] for at in sorted(owners)]


def _depth_owned(fields: Json, value: Any, path: Path) -> int:
    """How many steps of the path a field set follows before it ends, or -1 if it leads elsewhere."""
    for depth, step in enumerate(path, 1):
        value = value_at(value, (step,))
        if isinstance(step, str):
            inner = fields.get(f"f:{step}")
        else:
            inner = next((each for member, each in fields.items() if step_to(member, [value]) == 0), None)
        if not inner:
            return -1 if inner is None else depth
        fields = inner
    return len(path)


def union(one: Json, other: Json) -> Json:
    """Of two field sets."""
    return one | {member: union(one.get(member, {}), fields) for member, fields in other.items()}


def with_served_versions(entries: list[Json], served: Container[str], current: str) -> list[Json]:
    """The server refuses every apply while a manager's entry names a version that is gone."""
    merged: dict[tuple[object, ...], Json] = {}
    for entry in entries:
        entry = entry if entry.get("apiVersion") in served else entry | {"apiVersion": current}
        # Of two entries that agree in these, the server would keep only one.
        identity = tuple(entry.get(key) for key in ("manager", "operation", "apiVersion", "subresource"))
        fields = union(merged.get(identity, {}).get("fieldsV1", {}), entry.get("fieldsV1") or {})
        merged[identity] = entry | {"fieldsV1": fields}
    return list(merged.values())


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        try:
            value = value[step] if isinstance(value, dict | list) else ABSENT  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            return ABSENT
    return value


def without(value: Any, paths: Iterable[Path]) -> Any:
    """A copy that lacks these places."""
    inner: dict[str | int, list[Path]] = {}
    for path in paths:
        inner.setdefault(path[0], []).append(path[1:])
    if not inner or not isinstance(value, dict | list):
        return value
    kept = {
        step: without(each, inner.get(step, ()))
        for step, each in parts_of(value)
        if () not in inner.get(step, ())
    }
    return kept if isinstance(value, dict) else list(kept.values())


def parts_of(value: Json | list[Any]) -> Iterable[tuple[str | int, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value)


def changed_paths(old: Any, new: Any, path: Path = ()) -> Iterator[Path]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from changed_paths(old.get(name, ABSENT), new.get(name, ABSENT), (*path, name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for at, items in enumerate(zip(old, new, strict=True)):
            yield from changed_paths(*items, (*path, at))
    else:
        yield path


def parse_path(text: str) -> Path:
    """As the server writes it in a refusal: `spec.ports[0].name` or `data[key]`."""
    steps = re.findall(r"\[([^\]]*)\]|([^.\[\]]+)", text)
    return tuple(int(index) if index.isdecimal() else index or name for index, name in steps)


def show_path(path: Path) -> str:
    return "".join([f"[{step}]" if isinstance(step, int) else f".{step}" for step in path]).removeprefix(".")


def show_paths(paths: Iterable[Path], most: int = 5) -> str:
    texts = list(map(show_path, paths))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
