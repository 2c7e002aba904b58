"""Telling which items of two JSON lists are the same item, with no schema, in time linear in their size."""

import bisect
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

# Fields by which Kubernetes usually tells the items of a list apart. The first that an item has counts.
_KEYS = ("name", "type", "key", "uid", "containerPort", "port", "mountPath", "ip", "id")
# These count as well, all of them. The last three are Gateway API's.
_QUALIFIERS = ("namespace", "kind", "group", "protocol", "controllerName", "parentRef", "ancestorRef")
# Of the items that share a value with one, it is compared with this many on each side.
_REACH = 16

_Leaf = tuple[tuple[str | int, ...], Any]  # a path, and the scalar there
_Pairs = dict[int, int]  # from positions in one list to those in the other


class _Item:
    def __init__(self, position: int, value: Any) -> None:
        self.position = position
        self.value = value
        self.whole = _frozen(value)
        self.fields: dict[str, Any] = value if isinstance(value, dict) else {}
        self.key = next((key for key in _KEYS if key in self.fields), None)

    @functools.cached_property
    def leaves(self) -> frozenset[_Leaf]:
        return frozenset(_leaves(self.value, ()))

    @functools.cached_property
    def identity(self) -> frozenset[_Leaf]:
        names = [name for name in (self.key, *_QUALIFIERS) if name in self.fields]
        return frozenset(leaf for name in names if name for leaf in _leaves(self.fields[name], (name,)))

    @property
    def is_named(self) -> bool:
        """A namespace or a protocol alone names nothing."""
        return bool(self.key or "parentRef" in self.fields or "ancestorRef" in self.fields)


def origins(after: list[Any], before: list[Any]) -> _Pairs:
    """For each map or list in `after`, the one that it most likely was, even if it was rewritten."""
    items, others = _containers(_items(after)), _containers(_items(before))
    pairs: _Pairs = {}
    _pair_equal(pairs, items, others, by_position=True)
    for fits in _ORIGIN_RULES[1:]:
        _pair_alike(pairs, items, others, fits)
    return pairs


def rivals(
    after: list[Any], before: list[Any], pairs: _Pairs, stored: list[Any]
) -> Iterator[tuple[int, int]]:
    """Each paired item, with the removed ones that it could as well have been."""
    kept = set(pairs.values())
    distinct = {_frozen(stored[at]): at for at in range(len(before)) if at not in kept}
    removed = _containers(_Item(at, before[at]) for at in distinct.values())
    if not removed:
        return
    near = _finder(removed)
    for position, origin in pairs.items():
        item = _Item(position, after[position])
        distance = _distance(item, _Item(origin, before[origin]))
        yield from ((position, each.position) for each in near(item, 0) if _distance(item, each) <= distance)


def versions(later: list[Any], base: list[Any]) -> _Pairs:
    """For each item of `later`, its earlier version. With no good sign of one, it counts as new."""
    items, others = _items(later), _items(base)
    pairs: _Pairs = {}
    _pair_equal(pairs, items, others)
    if len(pairs) in (len(items), len(others)):
        return pairs
    _pair_named(pairs, items, others, _by_identity(items), _by_identity(others))
    if len(pairs) in (len(items), len(others)):
        return pairs
    now, then = (Counter(leaf for each in side for leaf in each.leaves) for side in (items, others))
    telling = {
        leaf for leaf, count in then.items() if count == 1 and now[leaf] < 2 and type(leaf[1]) is not bool
    }

    def fits(item: _Item, old: _Item) -> bool:
        shared, own = item.leaves & old.leaves, old.leaves & telling
        if _clash(item.identity, old.leaves) or _clash(old.identity, item.leaves):
            return False
        if shared == old.leaves or any(len(path) == 1 for path, _ in shared & own):
            return True
        lead = 2 * len(shared) - min(len(item.leaves), len(old.leaves))
        if shared & own:
            return lead >= 0
        return lead > 0 and not any(isinstance(value, str) for _, value in own)  # that text was its name

    _pair_alike(pairs, _containers(items), _containers(others), fits)
    return pairs


def is_surely_same(old: Any, later: Any) -> bool:
    """Of two that `versions` paired. An edited item with no name could also be another in its place."""
    item = _Item(0, old)
    return item.is_named or not _clash(item.leaves, _leaves(later, ()))


def added_twice(ours: list[Any], our_new: list[int], theirs: list[Any], their_new: list[int]) -> _Pairs:
    """Which of our new items they have added too."""
    if not (our_new and their_new):
        return {}
    all_ours, all_theirs = _items(ours), _items(theirs)
    items, others = [all_ours[at] for at in our_new], [all_theirs[at] for at in their_new]
    pairs: _Pairs = {}
    _pair_equal(pairs, items, others)
    # A type names a condition, but many addresses or records may have the same.
    named = [each for each in items if each.key != "type" or "status" in each.fields]
    _pair_named(pairs, named, others, _by_identity(all_ours), _by_identity(all_theirs))
    # The server may have added defaults to what we wrote.
    _pair_alike(pairs, [each for each in items if each.fields], others, lambda a, b: a.leaves <= b.leaves)
    return pairs


def _pair_equal(pairs: _Pairs, items: list[_Item], others: list[_Item], by_position: bool = False) -> None:
    """Equal items pair in order. With `by_position`, where some came or went, those in place go first."""
    equals: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, listed in enumerate((items, others)):
        for each in listed:
            equals[each.whole][side].append(each.position)
    for here, there in equals.values():
        in_place = set(here) & set(there) if by_position and len(here) != len(there) else set()
        pairs.update((at, at) for at in in_place)
        moved = ([at for at in side if at not in in_place] for side in (here, there))
        pairs.update(zip(*moved, strict=False))


def _by_identity(items: list[_Item]) -> dict[frozenset[_Leaf], int | None]:
    """The position of the item with each identity, or `None` where several share it."""
    found: dict[frozenset[_Leaf], int | None] = {}
    for each in items:
        if each.is_named:
            found[each.identity] = None if each.identity in found else each.position
    return found


def _pair_named(
    pairs: _Pairs,
    items: list[_Item],
    others: list[_Item],
    here: dict[frozenset[_Leaf], int | None],
    there: dict[frozenset[_Leaf], int | None],
) -> None:
    free = {each.position for each in others} - set(pairs.values())
    for item in items:
        if item.position not in pairs and here.get(item.identity) == item.position:
            at = there.get(item.identity)
            if at is not None and at in free:
                pairs[item.position] = at


def _pair_alike(
    pairs: _Pairs, items: list[_Item], others: list[_Item], fits: Callable[[_Item, _Item], bool]
) -> None:
    """Pairs what is left and fits, the most alike first."""
    taken = set(pairs.values())
    items = [each for each in items if each.position not in pairs]
    others = [each for each in others if each.position not in taken]
    if not (items and others):
        return
    near = _finder(others)
    candidates = sorted(
        (-_likeness(item, other), abs(item.position - other.position), item.position, other.position)
        for rank, item in enumerate(items)
        for other in near(item, rank)
        if type(item.value) is type(other.value) and fits(item, other)
    )
    for *_, position, at in candidates:
        if position not in pairs and at not in taken:
            pairs[position] = at
            taken.add(at)


def _finder(others: list[_Item]) -> Callable[[_Item, int], list[_Item]]:
    """Finds the few worth comparing with an item: those that share a value with it, or stand near `rank`."""
    if len(others) <= 2 * _REACH:
        return lambda item, rank: others
    holders: dict[Hashable, list[int]] = defaultdict(list)
    for rank, other in enumerate(others):
        for mark in (None, other.whole, *other.leaves):
            holders[mark].append(rank)

    def near(item: _Item, rank: int) -> list[_Item]:
        found: set[int] = set()
        shared = [holders[mark] for mark in (None, item.whole, *item.leaves) if mark in holders]
        for ranks in [each for each in shared if len(each) <= 2 * _REACH] or shared:
            start = max(0, min(bisect.bisect(ranks, rank) - _REACH, len(ranks) - 2 * _REACH))
            found.update(ranks[start : start + 2 * _REACH])
        return [others[each] for each in found]

    return near


def _are_equal(one: _Item, other: _Item) -> bool:
    return one.whole == other.whole


def _share_key(one: _Item, other: _Item) -> bool:
    return one.key is not None and one.fields[one.key] == other.fields.get(one.key, ...)


def _are_alike(one: _Item, other: _Item) -> bool:
    """An item with another name is the same item only if nothing else changed."""
    if keys := {one.key, other.key} - {None}:
        rests = [{name: each.fields[name] for name in each.fields.keys() - keys} for each in (one, other)]
        return bool(rests[0]) and rests[0] == rests[1]
    return not one.leaves.isdisjoint(other.leaves)


def _both_lack_keys(one: _Item, other: _Item) -> bool:
    return one.key is None and other.key is None


_ORIGIN_RULES = (_are_equal, _share_key, _are_alike, _both_lack_keys)


def _distance(item: _Item, other: _Item) -> tuple[int, int]:
    """Orders the possible origins of an item as `origins` does, but for their position."""
    for rank, fits in enumerate(_ORIGIN_RULES):
        if type(item.value) is type(other.value) and fits(item, other):
            return rank, -_likeness(item, other)
    return len(_ORIGIN_RULES), 0


def _likeness(one: _Item, other: _Item) -> int:
    """How many values they share. An item's own fields say more than what is nested in them."""
    return sum(3 if len(path) == 1 else 1 for path, _ in one.leaves & other.leaves)


def _clash(leaves: Iterable[_Leaf], others: Iterable[_Leaf]) -> bool:
    values = dict(leaves)
    return any(values.get(path, value) != value for path, value in others)


def _items(values: list[Any]) -> list[_Item]:
    return [_Item(position, value) for position, value in enumerate(values)]


def _containers(items: Iterable[_Item]) -> list[_Item]:
    return [each for each in items if isinstance(each.value, dict | list)]


def _frozen(value: Any) -> Hashable:
    """Equal for the same JSON, where true is not 1."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return (bool, value) if isinstance(value, bool) else value


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[_Leaf]:
    if isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*path, step))
    else:
        yield path, value
