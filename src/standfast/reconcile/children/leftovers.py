"""What a server-side apply would leave in a child, though it has to go. No I/O.

The server removes only what nobody else owns, and knows nothing of fields that rule each other out.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from standfast.kinds.base.schema import Schema
from standfast.kinds.base.wire import Json
from standfast.reconcile.children.applied import is_built_in
from standfast.reconcile.fields import ABSENT, Path, owners_of, parts_of, step_to, value_at

# Structs that merely hold things. What others put in one stays when we no longer give anything in it.
_HOLDERS = ("metadata", "spec", "template", "jobTemplate", "resources")
_POD_SPECS = (
    ("spec", "template", "spec"),
    ("spec", "jobTemplate", "spec", "template", "spec"),
    ("template", "spec"),
)
_ALIASES = (("serviceAccountName", "serviceAccount"), ("serviceAccount", "serviceAccountName"))


def no_longer_given(given: Any, live: Any, owned: Json, schema: Schema | None, path: Path = ()) -> list[Path]:
    """The places in `live` that the last apply gave and this one does not. A struct or an item goes whole.

    Without the schema, it gives the outermost places in which they may be.
    """
    found: list[Path] = []
    for member, fields in owned.items():
        if (step := step_to(member, live)) is None:
            continue
        here, value, inner = (*path, step), live[step], schema and schema.at(step)
        if (counterpart := step_to(member, given)) is not None:
            found += no_longer_given(given[counterpart], value, fields, inner, here)
        elif inner and isinstance(step, str) and _is_shared(step, value, inner):
            within = no_longer_given(ABSENT, value, fields, inner, here)
            is_emptied = sum(len(each) == len(here) + 1 for each in within) == len(value)
            found += [here] if is_emptied else within
        else:
            found.append(here)
    return found


def _is_shared(name: str | int, value: Any, schema: Schema) -> bool:
    """Whether others may have things of their own in it."""
    if isinstance(value, dict):
        return not schema.is_atomic_map and (not schema.is_struct or name in _HOLDERS)
    return isinstance(value, list) and schema.has_own_items


def stale_defaults(body: Json, live: Json, dropped: Sequence[Path]) -> Iterator[Path]:
    """Values that follow from a field which now changes, and that the server would let stand."""
    if not is_built_in(body):
        return

    def is_left(*path: str) -> bool:
        return value_at(body, path) is ABSENT and value_at(live, path) is not ABSENT

    def changes(*path: str) -> bool:
        return path in dropped or value_at(body, path) not in (ABSENT, value_at(live, path))

    for strategy in ("strategy", "updateStrategy"):
        is_rolling = value_at(body, ("spec", strategy, "type")) in (ABSENT, "RollingUpdate")
        if not is_rolling and is_left("spec", strategy, "rollingUpdate"):
            yield ("spec", strategy, "rollingUpdate")
    for pod in _POD_SPECS:
        yield from ((*pod, alias) for name, alias in _ALIASES if changes(*pod, name) and is_left(*pod, alias))
        for part in ("containers", "initContainers"):
            for path, given, stored in _namesakes(body, live, (*pod, part)):
                default = _pull_policy(stored.get("image"))
                if "imagePullPolicy" not in given and stored.get("imagePullPolicy") == default:
                    is_outdated = _pull_policy(given.get("image", stored.get("image"))) != default
                    if is_outdated and not owners_of(live, [(*path, "imagePullPolicy")]):
                        yield (*path, "imagePullPolicy")
                for inner, variable, found in _namesakes(given, stored, ("env",)):
                    if variable.get("value") == "" and "valueFrom" in found.keys() - variable.keys():
                        yield (*path, *inner, "valueFrom")  # the server lets it stand beside an empty value
    if body["kind"] == "NetworkPolicy" and is_left("spec", "policyTypes") and changes("spec", "egress"):
        derived = ["Ingress", "Egress"] if live["spec"].get("egress") else ["Ingress"]
        if live["spec"]["policyTypes"] == derived:
            yield ("spec", "policyTypes")


def _namesakes(body: Json, live: Json, path: Path) -> Iterator[tuple[Path, Json, Json]]:
    """The items of a list that both have: the place in `live`, the given item, and the stored one."""
    given, stored = value_at(body, path), value_at(live, path)
    if isinstance(given, list) and isinstance(stored, list):
        ours = {item.get("name"): item for item in given if isinstance(item, dict)}
        yield from (
            ((*path, at), ours[item["name"]], item) for at, item in enumerate(stored) if item["name"] in ours
        )


def _pull_policy(image: object) -> str:
    name, _, digest = str(image).rpartition("/")[2].partition("@")
    return "Always" if name.endswith(":latest") or not (digest or ":" in name) else "IfNotPresent"


def merged(live: Any, given: Any, schema: Schema) -> Any:
    """`given` on top of `live`, as an apply would put it."""
    if isinstance(live, dict) and isinstance(given, dict) and not schema.is_atomic_map:
        return live | {name: merged(live.get(name), each, schema.at(name)) for name, each in given.items()}
    if not (isinstance(live, list) and isinstance(given, list) and schema.has_own_items):
        return given
    stored = {schema.key_of(item): item for item in live}
    ours = {
        key: merged(stored.get(key), item, schema.at(0)) for item in given if (key := schema.key_of(item))
    }
    # Ours come in the given order, and theirs keep their places between them.
    items, waiting = [], list(ours)
    for item in live:
        if (key := schema.key_of(item)) not in ours:
            items.append(item)
        elif key in waiting:
            count = waiting.index(key) + 1
            items += map(ours.get, waiting[:count])
            del waiting[:count]
    return [*items, *map(ours.get, waiting)]


def suspects(obj: Json, body: Json, schema: Schema, faults: Sequence[Path]) -> list[list[Path]]:
    """The parts of `obj` that `body` does not give, in rings around the fields that the server refuses."""
    content = {name: each for name, each in obj.items() if name not in ("metadata", "status")}
    content["metadata"] = {name: obj["metadata"].get(name, {}) for name in ("labels", "annotations")}
    theirs = list(_not_given(content, body, schema))
    # In another's container, the mount of a volume that is gone can go without the container.
    theirs += [
        fault[:length]
        for fault in faults
        for length in range(2, len(fault) + 1)
        if isinstance(fault[length - 1], int) and any(fault[: len(path)] == path for path in theirs)
    ]
    rings: dict[int, list[Path]] = {}
    for path in dict.fromkeys(theirs):
        rings.setdefault(max(_steps_in_common(path, fault) for fault in faults), []).append(path)
    return [rings[closeness] for closeness in sorted(rings, reverse=True)]


def _not_given(value: Any, given: Any, schema: Schema, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, dict) and not schema.is_atomic_map:
        ours: dict[Any, Any] = given if isinstance(given, dict) else {}
    elif isinstance(value, list) and schema.has_own_items:
        ours = {schema.key_of(item): item for item in given} if isinstance(given, list) else {}
    else:
        return
    for step, part in parts_of(value):
        counterpart, inner = (
            ours.get(step if isinstance(step, str) else schema.key_of(part), ABSENT),
            schema.at(step),
        )
        if counterpart is not ABSENT or (isinstance(step, str) and _is_shared(step, part, inner)):
            yield from _not_given(part, counterpart, inner, (*path, step))
        else:
            yield (*path, step)


def _steps_in_common(one: Path, other: Path) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))
