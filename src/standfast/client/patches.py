"""Carrying an edit made through a class over to the stored object, which may hold more."""

from typing import Any

from standfast.kinds._wire import Json

# Fields by which Kubernetes usually tells the items of a list apart.
_ITEM_KEYS = ("name", "type", "key", "uid", "containerPort", "port", "mountPath", "ip")


def replay(before: Any, after: Any, onto: Any) -> Any:
    """Makes the change from `before` to `after` in `onto`, keeping what neither of them knows."""
    if before == after:
        return onto
    if isinstance(before, dict) and isinstance(after, dict) and isinstance(onto, dict):
        merged = {key: value for key, value in onto.items() if key in after or key not in before}
        for key, value in after.items():
            if key in before and key in onto:
                merged[key] = replay(before[key], value, onto[key])
            elif key not in before or before[key] != value:
                merged[key] = value
        return merged
    if isinstance(before, list) and isinstance(after, list) and isinstance(onto, list):
        return _replay_items(before, after, onto)
    return after


def _replay_items(before: list[Any], after: list[Any], onto: list[Any]) -> list[Any]:
    """`after` decides which items there are; each keeps the unknown fields of the item it came from."""
    merged = []
    for item, origin in zip(after, _pair(after, before), strict=True):
        merged.append(item if origin is None else _replay_item(before, origin, item, onto))
    return merged


def _replay_item(before: list[Any], origin: int, item: Any, onto: list[Any]) -> Any:
    if not isinstance(item, dict):
        return item
    # Positions mean something only while nobody else has rearranged the list.
    in_place = onto[origin : origin + 1] if len(before) == len(onto) else []
    identity = _identity(before[origin])
    for stored in in_place + (onto if identity else []):
        if isinstance(stored, dict) and _identity(stored) == identity:
            return {**item, **replay(before[origin], item, stored)}
    return item


def _pair(after: list[Any], before: list[Any]) -> list[int | None]:
    """For each item, the position of the earlier item that it is an edit of."""
    origins: list[int | None] = [None] * len(after)
    unused = dict(enumerate(before))
    for same in (_equal, _same_identity):
        for position, item in enumerate(after):
            if origins[position] is None:
                origins[position] = origin = next((at for at, old in unused.items() if same(item, old)), None)
                if origin is not None:
                    del unused[origin]
    for position, item in enumerate(after):
        if origins[position] is None and position in unused and not _identity(item):
            origins[position] = position
    return origins


def _equal(one: Any, other: Any) -> bool:
    return bool(one == other)


def _same_identity(one: Any, other: Any) -> bool:
    return _identity(one) is not None and _identity(one) == _identity(other)


def _identity(item: Any) -> tuple[str, Any] | None:
    if not isinstance(item, dict):
        return None
    return next(((key, item[key]) for key in _ITEM_KEYS if key in item), None)


def merge_patch(current: Json, desired: Json) -> Json:
    """The JSON merge patch that turns `current` into `desired`; empty where they agree."""
    patch: Json = {key: None for key in current if key not in desired}
    for key, value in desired.items():
        old = current.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            if inner := merge_patch(old, value):
                patch[key] = inner
        elif old != value:
            patch[key] = value
    return patch
