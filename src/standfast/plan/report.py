"""A plan for people: the differences, with like ones together, and then a summary that leads with danger."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import msgspec
from rich.text import Text

from standfast.kinds.base.kind import plural_of
from standfast.plan.changes import HIDDEN, Change, Difference, leaf_of
from standfast.plan.findings import Finding
from standfast.plan.planner import Plan
from standfast.support.logs import one_line

_MOST_SHOWN = 3  # of the objects in a group, of its variants, and of the findings under a heading
_MOST_FIELDS = 20
_MOST_LINES = 12
_WIDEST_VALUE = 200
_ITEM = re.compile(r"\[.*")  # whose name is often the object's own
_MARKS = {"create": "+", "update": "~", "recreate": "!", "delete": "-"}
_STYLES = {"+": "green", "~": "yellow", "!": "red", "-": "red"}
_HEADINGS = {
    "restart": ("Pod", "would restart"),
    "delete": ("object", "would be deleted"),
    "recreate": ("object", "would be deleted and made again"),
    "refused": ("pass", "would have a write refused"),
    "misfit": ("object", "would not fit the new class"),
    "fails": ("pass", "would fail or stall"),
    "rights": ("right", "would be missing"),
    "crd": ("change", "to a CRD would do harm"),
    "unknown": ("thing", "cannot be foreseen, and later effects are unknown"),
}


def lines_of(plan: Plan, *, shows_all: bool) -> Iterator[Text]:
    most = None if shows_all else _MOST_SHOWN
    groups: dict[tuple[object, ...], list[Change]] = {}
    for each in plan.changes:
        paths = () if each.action == "create" else tuple(_ITEM.sub("", leaf) for leaf in _leaves([each]))
        groups.setdefault(
            (bool(each.subresource), each.kind, each.action, each.subresource, paths), []
        ).append(each)
    for _, group in sorted(groups.items()):
        yield from _group(group, most)
        yield Text()
    yield from _summary(plan, most)


def _leaves(changes: Sequence[Change]) -> list[str]:
    return list(dict.fromkeys(leaf_of(field.path) for each in changes for field in each.fields))


def _group(group: Sequence[Change], most: int | None) -> Iterator[Text]:
    first, mark = group[0], _MARKS[group[0].action]
    what = _some(_leaves(group), 4) if first.action == "update" else first.action
    part = f" ({first.subresource})" if first.subresource not in ("", "status") else ""
    yield _line(f"{mark} {_counted(len(group), first.kind)}{part}: {what}", f"bold {_STYLES[mark]}")
    variants: dict[bytes, list[Change]] = {}
    for each in group:
        # What a new object holds is long, and no danger.
        fields = () if first.action == "create" and most else each.fields
        variants.setdefault(msgspec.json.encode(fields), []).append(each)
    ranked = sorted(variants.items(), key=lambda variant: -len(variant[1]))
    for encoded, alike in ranked[:most]:
        yield _line("    " + _some([each.object.partition(" ")[2] for each in alike], most), "cyan")
        differences = alike[0].fields if encoded != b"[]" else ()
        for difference in differences[: most and _MOST_FIELDS]:
            yield from _difference(difference, is_cut=bool(most))
        if most and len(differences) > _MOST_FIELDS:
            yield _line(f"      and {len(differences) - _MOST_FIELDS} more fields", "dim")
    if most and (rest := sum(len(alike) for _, alike in ranked[most:])):
        yield _line(f"    and {rest} more, with other values", "dim")


def _difference(difference: Difference, *, is_cut: bool) -> Iterator[Text]:
    yield _line(f"      {difference.path}")
    sides = (difference.old, difference.new)
    if sides == (HIDDEN, HIDDEN):
        lines = ["~ (changed)"]
    else:
        old, new = map(_as_lines, sides)
        if is_cut and len(old) == len(new) == 1:
            old, new = _from_the_difference(old[0], new[0])
        changed = list(difflib.unified_diff(old, new, lineterm="", n=1))[2:]
        # Two values can look alike, as the number 1 and the text do.
        lines = [f"{line[0]} {line[1:]}" for line in changed if line[0] != "@"] or [
            f"{mark} {msgspec.json.encode(each).decode()}" for mark, each in zip("-+", sides, strict=True)
        ]
    for line in lines[:_MOST_LINES] if is_cut else lines:
        shown = f"{line[:_WIDEST_VALUE]}..." if is_cut and len(line) > _WIDEST_VALUE else line
        yield _line(f"        {shown}", _STYLES.get(line[0], "dim"))
    if is_cut and len(lines) > _MOST_LINES:
        yield _line(f"        and {len(lines) - _MOST_LINES} more lines", "dim")


def _from_the_difference(old: str, new: str) -> tuple[list[str], list[str]]:
    """Or it may lie beyond the place where a long line is cut."""
    at = next((at for at, (was, now) in enumerate(zip_longest(old, new)) if was != now), 0)
    if at <= _WIDEST_VALUE // 2:
        return [old], [new]
    start = at - _WIDEST_VALUE // 8
    return [f"...{old[start:]}"], [f"...{new[start:]}"]


def _as_lines(value: Any) -> list[str]:
    if value is msgspec.UNSET:
        return []
    return value.split("\n") if isinstance(value, str) and value else [msgspec.json.encode(value).decode()]


def _summary(plan: Plan, most: int | None) -> Iterator[Text]:
    for topic, (noun, what) in _HEADINGS.items():
        if found := [each for each in plan.findings if each.topic == topic]:
            count = len(found) if topic == "crd" else sum(each.count for each in found)
            yield _line(
                f"{_counted(count, noun)} {what}", "bold yellow" if topic == "unknown" else "bold red"
            )
            yield from _findings(found, None if topic in ("rights", "crd") else most)
    if notes := [each for each in plan.findings if each.topic == "note"]:
        yield _line("Notes", "bold")
        yield from _findings(notes, most and 3 * most)
    actions = Counter(
        each.subresource or each.action for each in plan.changes if each.subresource in ("", "status")
    )
    actions["update"] += len(plan.changes) - actions.total()
    counts = [f"{actions[each]:,} to {each}" for each in _MARKS if actions[each]]
    counts += [f"{_counted(actions['status'], 'status')} to write"] if actions["status"] else []
    yield from [Text()] if plan.findings else ()
    total = f"Plan for {_counted(plan.objects, 'object')}: {', '.join(counts) or 'no changes'}."
    yield _line(f"{total} Nothing was stored.", "bold green" if plan.is_empty else "bold")


def _findings(found: Sequence[Finding], most: int | None) -> Iterator[Text]:
    alike: dict[str, list[str]] = {}
    for each in found:
        alike.setdefault(each.text, []).append(each.object)
    ranked = sorted(alike.items(), key=lambda item: -len(item[1]))
    for text, objects in ranked[:most]:
        about = _some(_kind_once(list(filter(None, objects))), most)
        yield _line("    " + ": ".join(filter(None, (about, text))))
    if most and (rest := sum(len(objects) for _, objects in ranked[most:])):
        yield _line(f"    and {rest} more. --all shows them.", "dim")


def _kind_once(objects: list[str]) -> list[str]:
    kinds = ["", *(each.partition(" ")[0] for each in objects)]
    return [each.removeprefix(f"{before} ") for before, each in zip(kinds, objects, strict=False)]


def _some(names: Sequence[str], most: int | None) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if most and len(names) > most else "")


def _counted(count: int, noun: str) -> str:
    plural = plural_of(noun)
    return f"{count:,} {noun if count == 1 else noun[:-1] + plural[len(noun) - 1 :]}"


def _line(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)
