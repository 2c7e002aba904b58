"""Comparing what two runs left in the cluster. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from standfast.kinds.base.wire import Json
from standfast.reconcile.readiness import problem_of
from standfast.support.redaction import redact
from standfast.testing.drills.random_values import RandomValues, Texts, text_at

Fields = dict[str, object]
State = dict[str, list[Fields]]  # by kind and name, which several have where it is generated

_NEED_A_NODE = {
    "v1": ("PersistentVolumeClaim", "Pod"),
    "apps/v1": ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"),
    "batch/v1": ("Job",),
}
_UNSTABLE_KEYS = {
    *("uid", "resourceVersion", "generation", "observedGeneration", "managedFields"),
    *("clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"),
    "deployment.kubernetes.io/revision",
}
_RESTARTS = re.compile(r"status\.\w*[cC]ontainerStatuses\.\d+\.(restartCount|lastState)")
_HISTORY = [("status", "steps"), ("status", "timers")]  # standfast's own record of how an object got here
_COMPLAINTS = {("Ready", "False"), ("Stalled", "True"), ("Failed", "True"), ("Degraded", "True")}
_UNSTABLE_TEXT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.\d]*(?:Z|[+-]\d\d:?\d\d)?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|replica-\d+"
)
_GENERATED = "*"
_MOST_SHOWN = 4


class Run(NamedTuple):
    end: list[Json]
    history: list[Json]  # all that the operator stored on the way


def needs_a_node(obj: Json) -> bool:
    """Kubernetes writes the status of such an object, and it is never ready where no Pod runs."""
    return obj["kind"] in _NEED_A_NODE.get(obj.get("apiVersion", ""), ())


def is_starting(obj: Json) -> bool:
    """Whether it is a workload whose Pods have yet to be ready, or to finish."""
    problem = problem_of(obj) if needs_a_node(obj) and obj.get("status") is not None else None
    return problem is not None and not problem.has_failed


def complaint_in(obj: Json) -> Json | None:
    conditions = status.get("conditions") if isinstance(status := obj.get("status"), dict) else None
    listed = [each for each in conditions if isinstance(each, dict)] if isinstance(conditions, list) else []
    return next((each for each in listed if (each.get("type"), each.get("status")) in _COMPLAINTS), None)


@dataclass
class Expectation:
    """What two runs without faults agree on. Where they differ, as in a password, anything goes."""

    state: State = field(default_factory=dict)
    freely_named: set[str] = field(default_factory=set)  # kinds
    free_fields: set[tuple[str, str]] = field(default_factory=set)
    random: RandomValues = field(default_factory=RandomValues)

    @classmethod
    def learned_from_runs(cls, first: Run, second: Run) -> "Expectation":
        learned = cls.learned_from(first.end, second.end)
        ends = [learned._texts_of(each.end) for each in (first, second)]
        histories = [learned._history_of(each.history) for each in (first, second)]
        return replace(learned, random=RandomValues.learned_from(ends, histories))

    def for_state(self, objects: Sequence[Json]) -> "Expectation":
        """Another end state, in which the same things are random."""
        texts = self._texts_of(objects)
        held_in = [
            (one, other) for one, other in self.random.held_in if texts.get(one, "") in texts.get(other, "")
        ]
        return replace(self, state=self._state_of(objects), random=replace(self.random, held_in=held_in))

    def has_unknown_places(self, objects: Sequence[Json]) -> bool:
        """Whether they have an object or a text of which these runs cannot tell if it is random."""
        known = {(name, path) for name, each in self.state.items() for fields in each for path in fields}
        return (
            not self._state_of(objects).keys() <= self.state.keys()
            or not self._texts_of(objects).keys() <= known
        )

    def has_new_complaint(self, obj: Json) -> bool:
        if needs_a_node(obj) or not (complaint := complaint_in(obj)):
            return False
        at = f"status\0conditions\0{complaint['type']}\0"
        said = {f"{at}{name}": complaint.get(name) for name in ("status", "reason")}
        return not any(
            said == {path: each.get(path) for path in said} for each in self.state.get(self.name_of(obj), ())
        )

    def rotations(self, history: Sequence[Json], *, only_secrets: bool) -> list[str]:
        return self.random.rotations(self._history_of(history), only_secrets=only_secrets)

    @classmethod
    def learned_from(cls, first: Sequence[Json], second: Sequence[Json]) -> "Expectation":
        learned = cls()
        odd = learned._state_of(first).keys() ^ learned._state_of(second).keys()
        learned.freely_named = {name.partition(" ")[0] for name in odd}
        learned.state, other = learned._state_of(first), learned._state_of(second)
        for name, objects in learned.state.items():
            twins = other.get(name, [])
            for path in {path for each in (*objects, *twins) for path in each}:
                if _values(objects, path) != _values(twins, path):
                    is_generated_key = not all(
                        any(path in each for each in side) for side in (objects, twins)
                    )
                    learned.free_fields.add((name, path.rpartition("\0")[0] if is_generated_key else path))
        return learned

    def differences(self, objects: Sequence[Json]) -> list[str]:
        found, differences = self._state_of(objects), []
        for name in sorted(self.state.keys() | found.keys()):
            wanted, there = self.state.get(name, []), found.get(name, [])
            if len(wanted) != len(there):
                count = f"there are {len(there)}, not {len(wanted)}"
                differences.append(
                    f"{name}: {'it is missing' if not there else 'it is extra' if not wanted else count}"
                )
                continue
            for path in sorted({path for each in (*wanted, *there) for path in each}):
                if not self.is_free(name, path) and _values(wanted, path) != _values(there, path):
                    differences.append(
                        f"{name}: {_shown(name, path, _values(wanted, path), _values(there, path))}"
                    )
        differences += self.random.disagreements(self._texts_of(objects)) if self.random.held_in else ()
        return sorted(differences, key=lambda each: not each.endswith(("is missing", "is extra")))

    def is_free(self, name: str, path: str) -> bool:
        steps = path.split("\0")
        return any((name, "\0".join(steps[:end])) in self.free_fields for end in range(1, len(steps) + 1))

    def name_of(self, obj: Json) -> str:
        metadata = obj["metadata"]
        name = metadata["name"]
        if obj["kind"] in self.freely_named:
            name = _GENERATED
        elif prefix := metadata.get("generateName"):
            name = prefix + _GENERATED
        where = filter(None, (metadata.get("namespace"), _UNSTABLE_TEXT.sub(_GENERATED, name)))
        return f"{obj['kind']} {'/'.join(where)}"

    def _texts_of(self, objects: Sequence[Json]) -> Texts:
        """Not of objects that share a name, which cannot be told apart."""
        names = Counter(map(self.name_of, objects))
        return {
            (name, path): text
            for obj in objects
            if names[name := self.name_of(obj)] == 1 and len(self.state.get(name, ())) <= 1
            for path, value in _leaves(obj, ())
            if (text := text_at(name, path, value))
        }

    def _history_of(self, stored: Sequence[Json]) -> list[Texts]:
        return [self._texts_of([each]) for each in stored if not self.name_of(each).endswith(_GENERATED)]

    def _state_of(self, objects: Sequence[Json]) -> State:
        generated = [
            re.escape(each["metadata"]["name"]) for each in objects if self.name_of(each).endswith(_GENERATED)
        ]
        unstable = re.compile("|".join([*sorted(generated, key=len, reverse=True), _UNSTABLE_TEXT.pattern]))
        state: State = {}
        for obj in objects:
            leaves = {
                path: unstable.sub(_GENERATED, value) if isinstance(value, str) else value
                for path, value in _leaves(obj, ())
            }
            state.setdefault(self.name_of(obj), []).append(leaves)
        return state


def summary(differences: Sequence[str]) -> str:
    rest = f"; and {len(differences) - _MOST_SHOWN} more" if len(differences) > _MOST_SHOWN else ""
    return "; ".join(differences[:_MOST_SHOWN]) + rest


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    if (path in _HISTORY and isinstance(value, dict)) or _RESTARTS.fullmatch(".".join(path)):
        return
    if isinstance(value, dict):
        for key in value.keys() - _UNSTABLE_KEYS:
            yield from _leaves(value[key], (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            # Conditions come in whichever order they were first set.
            is_condition = path[-1] == "conditions" and isinstance(item, dict)
            yield from _leaves(item, (*path, str(item.get("type") if is_condition else index)))
    elif value is None:  # what an apply leaves of an object that has lost its last field
        return
    elif value != "" or path[-3:-2] != ("conditions",):  # a conversion may leave an empty message out
        yield "\0".join(path), value


def _values(objects: Iterable[Fields], path: str) -> Counter[str]:
    return Counter(repr(each[path]) if path in each else "absent" for each in objects)


def _shown(name: str, path: str, wanted: Counter[str], found: Counter[str]) -> str:
    dotted = path.replace("\0", ".")
    if name.startswith("Secret "):
        return f"{dotted} differs"
    texts = [redact(next(iter(each))) for each in (found - wanted, wanted - found)]
    alike = next((at for at, (one, other) in enumerate(zip(*texts, strict=False)) if one != other), 0)
    there, due = (each[:80] if alike < 70 else f"...{each[alike - 30 :][:80]}" for each in texts)
    return f"{dotted} is {there}, not {due}"
