"""Names classes and their fields, and writes them as Python."""

import ast
import itertools
import json
import keyword
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from standfast.deploy.generate.reading import Definition
from standfast.deploy.generate.shapes import Field, Walk, summary
from standfast.kinds.base.kind import Kind

_WIDTH = 110
_INDENT = "    "
_IMPORTS = {
    "typing": {"Any"},
    "msgspec": {"UNSET", "UnsetType", "field"},
    "standfast": {"Model", "Resource"},
}
_RESERVED = {*keyword.kwlist, *(name for names in _IMPORTS.values() for name in names)}
# A field with one of these names would hide it from the rest of its class.
_USED_IN_CLASSES = ("bool", "dict", "field", "float", "int", "list", "self", "str")


def module_for(definitions: Sequence[Definition]) -> str:
    taken = set(_RESERVED)
    kind_names = [_name_of_kind(each.kind, taken) for each in definitions]
    classes = [
        source
        for definition, name in zip(definitions, kind_names, strict=True)
        for source in _classes_for(definition, name, taken)
    ]
    origin = ", ".join(f"{each.kind.resource} {each.kind.version}" for each in definitions)
    header = "\n".join(_docstring(f"Written by `standfast generate` from {origin}."))
    used = {node.id for node in ast.walk(ast.parse("\n".join(classes))) if isinstance(node, ast.Name)}
    imports = [
        f"from {module} import {', '.join(sorted(names & used))}"
        for module, names in _IMPORTS.items()
        if names & used
    ]
    return "\n\n\n".join(["\n\n".join([header, *imports]), *classes]) + "\n"


def _name_of_kind(kind: Kind, taken: set[str]) -> str:
    name = class_name(kind.name)
    owner = class_name(kind.group.partition(".")[0].lstrip("0123456789-"))
    return claim([name, owner + name], taken, numbered=name)


def _classes_for(definition: Definition, name: str, taken: set[str]) -> Iterator[str]:
    kind, walk = definition.kind, Walk()
    own_fields = walk.fields_of_kind(kind.name, definition.schema)
    # The nearer to the top, the shorter the name: the kind's, and as much of the path as tells it apart.
    for shape in sorted(walk.shapes.values(), key=lambda shape: (len(shape.path), shape.path)):
        words = [class_name(step) for step in shape.path]
        wishes = [name + "".join(words[-count:]) for count in range(1, len(words) + 1)]
        shape.name = claim(wishes, taken, numbered=wishes[-1])
    for shape in walk.shapes.values():
        others = ", and others like it" if len(shape.paths) > 1 else ""
        about = f"`{'.'.join(shape.path)}` of {kind.name}{others}."
        yield class_source(f"class {shape.name}(Model):", about, _by_name(shape.fields))
    about = summary(definition.schema) or f"An object of {kind.resource}."
    yield class_source(_kind_statement(name, kind), about, _by_name(own_fields, inherited=["metadata"]))


def _by_name(fields: Sequence[Field], inherited: Sequence[str] = ()) -> dict[str, Field]:
    names = field_names([each.wire_name for each in fields], inherited)
    return {names[each.wire_name]: each for each in fields}


def class_source(statement: str, about: str, fields: Mapping[str, Field]) -> str:
    lines = [*_docstring(about), ""]
    for name, each in fields.items():
        lines += [*_declaration(name, each), *_docstring(each.summary)]
    return statement + "\n" + textwrap.indent("\n".join(lines).strip() or "pass", _INDENT)


def _declaration(name: str, field: Field) -> list[str]:
    declared = f"{name}: {field.hint}"
    arguments = []
    if field.when_absent == "empty":
        outermost = re.split(r"[\[ ]", str(field.hint))[0]
        arguments.append(f"default_factory={'dict' if outermost == 'Any' else outermost}")
    elif field.when_absent != "error":
        arguments.append(f"default={field.when_absent}")
    if not is_regular(name, field.wire_name):
        arguments.append(f"name={_quoted(field.wire_name)}")
    elif field.when_absent != "empty":
        return [f"{declared} = {field.when_absent}" if arguments else declared]
    line = f"{declared} = field({', '.join(arguments)})"
    if len(_INDENT + line) <= _WIDTH:
        return [line]
    return [f"{declared} = field(", _INDENT + ", ".join(arguments), ")"]


def _kind_statement(name: str, kind: Kind) -> str:
    options = {
        "group": kind.group,
        "version": kind.version,
        "kind": kind.name if kind.name != name else None,
        "plural": kind.plural,
        "scope": kind.scope,
        "short_names": kind.short_names,
    }
    given = [f"{option}={_quoted(value)}" for option, value in options.items() if value]
    lines = "".join(f"{_INDENT}{each},\n" for each in ["Resource", *given, "external=True"])
    return f"class {name}(\n{lines}):"


def _quoted(printable: object) -> str:
    return json.dumps(printable, ensure_ascii=False)


def _docstring(text: str) -> list[str]:
    if not text:
        return []
    escaped = "".join(
        letter if letter.isprintable() and letter != "\\" else ascii(letter)[1:-1] for letter in text
    )
    escaped = re.sub(r'^"|"(?="|$)', r'\\"', escaped)
    # Only at spaces, so that no escape is cut in two.
    width = _WIDTH - len(_INDENT + '""""""')
    lines = textwrap.wrap(escaped, width, break_long_words=False, break_on_hyphens=False)
    if len(lines) == 1:
        return [f'"""{lines[0]}"""']
    return [f'"""{lines[0]}', *lines[1:], '"""']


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
