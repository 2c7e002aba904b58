"""Label selectors, both sent to the server and matched against the cache."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Union

from standfast.kinds.base.model import Model
from standfast.kinds.base.wire import plain
from standfast.support.errors import UsageError

if TYPE_CHECKING:
    from standfast.kinds.meta_v1 import LabelSelector

Labels = Union[str, Mapping[str, str], "LabelSelector"]
Label = tuple[str, str | None]
"""A key with its value, or with `None` for any."""

_SELECTOR_PARTS = frozenset({"matchLabels", "matchExpressions"})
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
        """Takes kubectl's syntax, a mapping of labels that must all be present, or a `LabelSelector`."""
        # By its shape, since each class that is generated from a CRD brings a selector class of its own.
        if isinstance(labels, Model) or (isinstance(labels, Mapping) and _is_selector(labels)):
            requirements = _of_selector(plain(labels))
        elif isinstance(labels, Mapping):
            requirements = [_equals(key, value) for key, value in labels.items()]
        elif isinstance(labels, str | None):
            terms = _TERM.findall(labels) if labels and labels.strip() else []
            requirements = [_parse_term(term.strip()) for term in terms]
        else:
            raise _not_labels(labels)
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

    @property
    def needs(self) -> list[list[Label]]:
        """For looking up in an index: what matches has one label of each of these lists."""
        wanted = [each for each in self.requirements if not each.negated]
        return [[(each.key, value) for value in each.values or [None]] for each in wanted]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


EVERYTHING = Selector()


def labels_in(labels: Mapping[str, str]) -> list[Label]:
    """All that an object with these labels is found under."""
    return [*labels.items(), *((key, None) for key in labels)]


def _not_labels(labels: object) -> UsageError:
    return UsageError(f'labels must be a dict, a LabelSelector or text such as "app=web", not {labels!r}.')


def _is_selector(labels: Mapping[str, object]) -> bool:
    return any(not isinstance(labels.get(part, ""), str) for part in _SELECTOR_PARTS)


def _of_selector(selector: Mapping[str, Any]) -> list[_Requirement]:
    if selector.keys() - _SELECTOR_PARTS:
        raise _not_labels(selector)
    return [
        *(_equals(key, value) for key, value in (selector.get("matchLabels") or {}).items()),
        *map(_of_expression, selector.get("matchExpressions") or ()),
    ]


def _of_expression(expression: Mapping[str, Any]) -> _Requirement:
    key, operator, values = expression.get("key"), expression.get("operator"), expression.get("values") or ()
    if operator not in (("In", "NotIn") if values else ("Exists", "DoesNotExist")):
        raise UsageError(
            f"The label selector cannot use {operator!r} on {key!r}. In and NotIn need values, and Exists "
            "and DoesNotExist take none."
        )
    for value in values or [""]:
        _equals(key, value)
    return _Requirement(str(key), tuple(sorted(set(values))), negated=operator in ("NotIn", "DoesNotExist"))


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
