"""What holds for the values that differ from run to run, such as passwords. No I/O."""

import base64
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Place = tuple[str, str]  # an object's name, and a path
Texts = Mapping[Place, str]

_SHORTEST = 6
_MOST_COMPARED = 200
_NOT_RANDOM = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d|replica-\d|^[\d.:\s]*$"
)  # times, counts and addresses


def text_at(name: str, path: str, value: object) -> str | None:
    """As the program that uses it would read it. `None` for what cannot be a random value."""
    if not isinstance(value, str):
        return None
    if name.startswith("Secret ") and path.startswith("data\0"):
        value = base64.b64decode(value).decode("latin-1")
    return value if len(value) >= _SHORTEST and not _NOT_RANDOM.search(value) else None


@dataclass
class RandomValues:
    held_in: list[tuple[Place, Place]] = field(
        default_factory=list
    )  # the first is, or is a part of, the second
    constant: set[Place] = field(default_factory=set)

    @classmethod
    def learned_from(cls, ends: Sequence[Texts], histories: Iterable[Sequence[Texts]]) -> "RandomValues":
        """`ends` are those of two runs, and `histories` all that was stored on the way to each."""
        first, second = ends
        varying = sorted(each for each in first.keys() & second.keys() if first[each] != second[each])
        pairs = itertools.permutations(varying[:_MOST_COMPARED], 2)
        held_in = [
            (one, other)
            for one, other in pairs
            if all(end[one] in end[other] for end in ends) and (first[one] != first[other] or one < other)
        ]
        return cls(held_in, set(varying).difference(*map(_changed, histories)))

    def disagreements(self, end: Texts) -> Iterator[str]:
        for one, other in self.held_in:
            if one in end and other in end and end[one] not in end[other]:
                yield f"{_shown(other)} no longer agrees with {_shown(one)}, as it did without faults"

    def rotations(self, history: Sequence[Texts], *, only_secrets: bool) -> list[str]:
        rotated = sorted(self.constant & _changed(history))
        return [
            f"{_shown(each)} was given a new value, though without faults it kept its first"
            for each in rotated
            if each[0].startswith("Secret ") or not only_secrets
        ]


def _changed(history: Sequence[Texts]) -> set[Place]:
    first: dict[Place, str] = {}
    return {
        place for texts in history for place, text in texts.items() if first.setdefault(place, text) != text
    }


def _shown(place: Place) -> str:
    return f"{place[1].replace(chr(0), '.')} of {place[0]}"
