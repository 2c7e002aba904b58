"""Python names for what a schema names."""

import itertools
import keyword
import re
from collections.abc import Collection, Iterable

# A field with one of these names would hide it from the rest of its class.
_USED_IN_CLASSES = ("bool", "dict", "field", "float", "int", "list", "self", "str")


def field_name(wire_name: str) -> str:
    """`podIPs` is `pod_ips`, `from` is `from_`, and `$ref` is `ref`."""
    name = re.sub(r"([A-Z]{2,})s\b", lambda plural: plural[0].capitalize(), wire_name)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z0-9])", "_", name)
    name = "_".join(_words(name)).lower()
    if not name[:1].isalpha():
        name = f"field_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def is_regular(name: str, wire_name: str) -> bool:
    """Whether a `Model` finds this wire name by itself."""
    first, *rest = name.split("_")
    return all(rest) and wire_name == first + "".join(word.title() for word in rest)


def field_names(wire_names: Collection[str], inherited: Collection[str] = ()) -> dict[str, str]:
    """A name of its own for each. Where several want the same, the regular one gets it."""
    taken = set(inherited)
    names = {}
    for wire_name in sorted(wire_names, key=lambda each: (not is_regular(field_name(each), each), each)):
        name = field_name(wire_name)
        wanted = f"{name}_" if name in _USED_IN_CLASSES else name
        names[wire_name] = claim([wanted], taken, numbered=f"{name.rstrip('_')}_")
    return names


def class_name(text: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in _words(text))


def claim(wishes: Iterable[str], taken: set[str], *, numbered: str) -> str:
    """Takes the first wish that is free, or else `numbered` with a number."""
    fallbacks = (f"{numbered}{number}" for number in itertools.count(2))
    name = next(name for name in itertools.chain(wishes, fallbacks) if name not in taken)
    taken.add(name)
    return name


def _words(text: str) -> list[str]:
    return re.findall("[A-Za-z0-9]+", text)
