"""Carrying an edit over to the stored object, which may hold more, or have changed meanwhile."""

from typing import Any

from standfast.client import list_items
from standfast.kinds.base.wire import Json


class AmbiguousEdit(Exception):
    """A list item may stem from either of two stored ones, which differ in what the class does not know."""


def replay(
    before: Any, after: Any, onto: Any, *, unchanged: bool = False, strict: bool = False, stored: Any = None
) -> Any:
    """Makes the change from `before` to `after` in `onto`. Others' changes stay, unless they clash.

    `unchanged` says that `before` was read from this very `onto`, so that their lists line up.
    With that, `strict` raises `AmbiguousEdit` rather than guess which item of a list was removed.

    `stored` is the earlier version that `before` was read from. Only it can tell a class's default from what
    others have removed since, and a field that the class does not know from one that they have added.
    """
    if unchanged:
        return _carry(before, after, onto, strict)
    if stored is None:
        return _merge(before, after, onto, is_exact=False)
    ours = _carry(before, after, stored, strict=False)
    return ours if onto == stored else _merge(stored, ours, onto, is_exact=True)


def _carry(before: Any, after: Any, onto: Any, strict: bool) -> Any:
    """`before` is `onto` as a class sees it."""
    if _is_same_json(before, after):
        return onto
    if isinstance(before, dict) and isinstance(after, dict) and isinstance(onto, dict):
        carried = {key: value for key, value in onto.items() if key in after or key not in before}
        for key, value in after.items():
            if key in before and key in onto:
                carried[key] = _carry(before[key], value, onto[key], strict)
            elif key not in before or before[key] != value:
                carried[key] = value
        return carried
    if isinstance(before, list) and isinstance(after, list) and isinstance(onto, list) and before != onto:
        return _carry_items(before[: len(onto)], after, onto, strict)
    return after


def _carry_items(before: list[Any], after: list[Any], onto: list[Any], strict: bool) -> list[Any]:
    """`after` decides which items there are; each keeps the unknown fields of the item it came from."""
    origins = list_items.origins(after, before)
    carried = list(after)
    for position, origin in origins.items():
        carried[position] = _carry(before[origin], after[position], onto[origin], strict)
    for position, rival in list_items.rivals(after, before, origins, onto) if strict else ():
        if _carry(before[rival], after[position], onto[rival], strict=False) != carried[position]:
            raise AmbiguousEdit
    return carried


def _merge(base: Any, ours: Any, theirs: Any, is_exact: bool) -> Any:
    """Three ways. `None` stands for what is absent. Unless `is_exact`, `base` is only a class's view."""
    if _is_same_json(base, ours):
        return theirs
    if _is_same_json(base, theirs) or (not is_exact and (ours is None or theirs is None)):
        return ours
    shape = type(theirs if ours is None else ours)
    if shape not in (dict, list) or not isinstance(theirs, shape | None):
        return ours
    sides: list[Any] = [each if isinstance(each, shape) else shape() for each in (base, ours, theirs)]
    merged = (_merge_fields if shape is dict else _merge_items)(sides[0], sides[1], sides[2], is_exact)
    if ours is None:
        return merged or None
    if theirs is None and shape is dict and any(key in sides[0] for key in merged):
        return ours  # we edited what they removed, and a part of it may not be valid alone
    return merged if merged or theirs is not None else None


def _merge_fields(base: Json, ours: Json, theirs: Json, is_exact: bool) -> Json:
    merged = dict(theirs)
    for key in ours | base:
        if key in base and key in ours and _is_same_json(base[key], ours[key]):
            continue
        merged[key] = _merge(base.get(key), ours.get(key), theirs.get(key), is_exact)
        if merged[key] is None and ours.get(key, ...) is not None:
            del merged[key]
    return merged


def _merge_items(base: list[Any], ours: list[Any], theirs: list[Any], is_exact: bool) -> list[Any]:
    origins = list_items.versions(ours, base)
    places = {origin: place for place, origin in list_items.versions(theirs, base).items()}
    merged = dict(enumerate(theirs))
    for origin in places.keys() - origins.values():
        if list_items.is_surely_same(base[origin], theirs[places[origin]]):
            del merged[places[origin]]

    our_places = {position: places[origin] for position, origin in origins.items() if origin in places}
    for position, place in our_places.items():
        merged[place] = _merge(base[origins[position]], ours[position], theirs[place], is_exact)
    added = [  # an item that we edited comes back if they removed it
        position
        for position, item in enumerate(ours)
        if position not in our_places
        and not (position in origins and _is_same_json(base[origins[position]], item))
    ]
    twins = list_items.added_twice(ours, added, theirs, sorted(merged.keys() - our_places.values()))
    for position in added:
        place = our_places[position] = twins.get(position, len(theirs) + position)
        merged[place] = _merge(None, ours[position], merged.get(place), is_exact=False)

    our_order = [our_places[position] for position in sorted(our_places)]
    their_order = [place for place in range(len(theirs)) if place in merged]
    # Their order stays unless we changed it. Only the stored version shows that for certain.
    kept = [origins[at] if is_exact else our_places[at] for at in sorted(origins.keys() & our_places)]
    order = _woven(their_order, our_order) if kept == sorted(kept) else _woven(our_order, their_order)
    return [merged[place] for place in order]


def _woven(leading: list[int], other: list[int]) -> list[int]:
    """`leading`, with what only `other` has put before the item that it precedes there, or at the end."""
    ahead_of: dict[int, list[int]] = {each: [] for each in leading}
    waiting: list[int] = []
    for each in other:
        if each in ahead_of:
            ahead_of[each], waiting = waiting, []
        else:
            waiting.append(each)
    return [each for last, ahead in ahead_of.items() for each in (*ahead, last)] + waiting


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
