"""Carrying an edit made through a class over to the stored object, which may hold more."""

from collections.abc import Callable, Iterable
from typing import Any

from standfast.kinds._wire import Json

# Fields by which Kubernetes usually tells the items of a list apart.
_ITEM_KEYS = ("name", "type", "key", "uid", "containerPort", "port", "mountPath", "ip")


class AmbiguousEdit(Exception):
    """A list item may stem from either of two stored ones, which differ in what the class does not know."""


def replay(before: Any, after: Any, onto: Any, *, unchanged: bool = False, strict: bool = False) -> Any:
    """Makes the change from `before` to `after` in `onto`, keeping what neither of them knows.

    `unchanged` says that `before` was read from this very `onto`, so that their lists line up.
    With that, `strict` raises `AmbiguousEdit` rather than guess which item of a list was removed.
    """
    if _is_same_json(before, after):
        return onto
    if isinstance(before, dict) and isinstance(after, dict) and isinstance(onto, dict):
        merged = {key: value for key, value in onto.items() if key in after or key not in before}
        for key, value in after.items():
            if key in before and key in onto:
                merged[key] = replay(before[key], value, onto[key], unchanged=unchanged, strict=strict)
            elif key not in before or before[key] != value:
                merged[key] = value
        return merged
    if isinstance(before, list) and isinstance(after, list) and isinstance(onto, list):
        return after if before == onto else _replay_items(before, after, onto, unchanged, strict)
    return after


def _replay_items(
    before: list[Any], after: list[Any], onto: list[Any], unchanged: bool, strict: bool
) -> list[Any]:
    """`after` decides which items there are; each keeps the unknown fields of the item it came from."""
    origins = _pair(after, before, _ORIGIN_RULES)
    removed = set(range(len(before))) - set(origins.values()) if strict and unchanged else ()
    if unchanged:
        places = {position: position for position in range(len(onto))}
    else:
        places = _pair(before, onto, (_share_identity, _are_related))
    merged = []
    for position, item in enumerate(after):
        if (origin := origins.get(position)) is not None and origin in places:
            kept = replay(before[origin], item, onto[places[origin]], unchanged=unchanged, strict=strict)
            for rival in removed:
                is_as_close = _distance(item, before[rival]) <= _distance(item, before[origin])
                if is_as_close and replay(before[rival], item, onto[rival], unchanged=True) != kept:
                    raise AmbiguousEdit
            item = item | kept if isinstance(item, dict) and not unchanged else kept
        merged.append(item)
    return merged


def _pair(items: list[Any], others: list[Any], rules: Iterable[Callable[[Any, Any], bool]]) -> dict[int, int]:
    """From positions in `items` to those in `others`: by the first rule that fits, the most alike first."""
    pairs: dict[int, int] = {}
    unused = {at: other for at, other in enumerate(others) if isinstance(other, dict | list)}
    for fits in rules:
        candidates = sorted(
            (-_likeness(item, other), abs(position - at), position, at)
            for position, item in enumerate(items)
            if position not in pairs
            for at, other in unused.items()
            if type(item) is type(other) and fits(item, other)
        )
        for *_, position, at in candidates:
            if position not in pairs and at in unused:
                pairs[position] = at
                del unused[at]
    return pairs


def _are_equal(one: Any, other: Any) -> bool:
    return bool(one == other)


def _share_identity(one: Any, other: Any) -> bool:
    key = _identifying_key(one)
    return key is not None and key in other and one[key] == other[key]


def _are_alike(one: Any, other: Any) -> bool:
    """An item with another name is the same item only if nothing else changed."""
    keys = {_identifying_key(one), _identifying_key(other)} - {None}
    if keys:
        one, other = ({key: value for key, value in each.items() if key not in keys} for each in (one, other))
        return bool(one) and one == other
    return _likeness(one, other) > 0


def _both_lack_identity(one: Any, other: Any) -> bool:
    return _identifying_key(one) is None and _identifying_key(other) is None


_ORIGIN_RULES = (_are_equal, _share_identity, _are_alike, _both_lack_identity)


def _distance(item: Any, other: Any) -> tuple[int, int]:
    """Orders the possible origins of an item as `_pair` does, but for their position."""
    for rank, fits in enumerate(_ORIGIN_RULES):
        if type(item) is type(other) and fits(item, other):
            return rank, -_likeness(item, other)
    return len(_ORIGIN_RULES), 0


def _are_related(known: Any, stored: Any) -> bool:
    return _identifying_key(known) not in stored and (not known or _likeness(known, stored) > 0)


def _identifying_key(item: Any) -> str | None:
    return next((key for key in _ITEM_KEYS if key in item), None) if isinstance(item, dict) else None


def _likeness(one: Any, other: Any) -> int:
    """How many values the two have in common."""
    if isinstance(one, dict) and isinstance(other, dict):
        return sum(_likeness(value, other[key]) for key, value in one.items() if key in other)
    if isinstance(one, list) and isinstance(other, list):
        return sum(map(_likeness, one, other))
    return int(one == other)


def _is_same_json(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells true from 1."""
    if one is other:
        return True
    if one != other:
        return False
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_is_same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return all(map(_is_same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def merge_patch(current: Json, desired: Json) -> Json:
    """The JSON merge patch that turns `current` into `desired`; empty where they agree."""
    patch: Json = {key: None for key in current if key not in desired}
    for key, value in desired.items():
        old = current.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            if inner := merge_patch(old, value):
                patch[key] = inner
        elif not _is_same_json(old, value):
            patch[key] = value
    return patch


def json_patch(before: Any, after: Any, path: str = "") -> list[Json]:
    """RFC 6902. A list that differs is replaced whole."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return [] if _is_same_json(before, after) else [{"op": "replace", "path": path, "value": after}]
    steps: list[Json] = []
    for key in before | after:
        inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if key not in after:
            steps.append({"op": "remove", "path": inner})
        elif key not in before:
            steps.append({"op": "add", "path": inner, "value": after[key]})
        else:
            steps += json_patch(before[key], after[key], inner)
    return steps
