"""Label selectors, both sent to the server and matched against the cache."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from standfast.support.errors import UsageError

Labels = str | Mapping[str, str]

_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_NAME}"
_VALUE = rf"(?:{_NAME})?"
_TERM = re.compile(r"(?:^|,)((?:\([^()]*\)|[^,])*)")  # a comma in parentheses ends none
_EXISTS = re.compile(rf"(!?)\s*({_KEY})")
_EQUALS = re.compile(rf"({_KEY})\s*(!=|==|=)\s*({_VALUE})")
_AMONG = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([^()]*)\)")


@dataclass(frozen=True, slots=True, order=True)
class _Requirement:
    key: str
    values: tuple[str, ...]  # none: any value will do
    negated: bool

    def __str__(self) -> str:
        if not self.values:
            return f"!{self.key}" if self.negated else self.key
        if len(self.values) == 1:
            return f"{self.key}{'!=' if self.negated else '='}{self.values[0]}"
        return f"{self.key} {'notin' if self.negated else 'in'} ({','.join(self.values)})"

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = self.key in labels and (not self.values or labels[self.key] in self.values)
        return found != self.negated


@dataclass(frozen=True, slots=True)
class Selector:
    """With no requirements it is false, and matches everything."""

    requirements: tuple[_Requirement, ...] = ()

    @classmethod
    def parse(cls, labels: Labels | None) -> "Selector":
        """Takes kubectl's syntax, or a mapping of labels that must all be present."""
        if isinstance(labels, Mapping):
            requirements = [_equals(key, value) for key, value in labels.items()]
        elif isinstance(labels, str | None):
            terms = _TERM.findall(labels) if labels and labels.strip() else []
            requirements = [_parse_term(term.strip()) for term in terms]
        else:
            raise UsageError(f'labels must be a dict or a selector such as "app=web", not {labels!r}.')
        return cls(tuple(sorted(set(requirements))))

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(sorted({*self.requirements, *other.requirements})))

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(requirement.key for requirement in self.requirements)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


EVERYTHING = Selector()


def _equals(key: object, value: object) -> _Requirement:
    if isinstance(key, str) and isinstance(value, str) and re.fullmatch(_KEY, key) and _is_value(value):
        return _Requirement(key, (value,), negated=False)
    raise UsageError(
        f"{key!r}: {value!r} is not a valid label. Use strings of up to 63 letters, digits, '-', '_' and '.'."
    )


def _parse_term(term: str) -> _Requirement:
    if found := _EXISTS.fullmatch(term):
        return _Requirement(found[2], (), negated=bool(found[1]))
    if found := _EQUALS.fullmatch(term):
        return _Requirement(found[1], (found[3],), negated=found[2] == "!=")
    if found := _AMONG.fullmatch(term):
        values = sorted({value.strip() for value in found[3].split(",")})
        if all(map(_is_value, values)):
            return _Requirement(found[1], tuple(values), negated=found[2] == "notin")
    raise UsageError(
        f"{term!r} is not a label selector. Write it as in app=web, tier!=db, env in (a,b) or !canary."
    )


def _is_value(value: str) -> bool:
    return re.fullmatch(_VALUE, value) is not None
