"""Writes classes as Python."""

import json
import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence

from standfast.deploy.generate.names import claim, class_name, field_names, is_regular
from standfast.deploy.generate.reading import Definition
from standfast.deploy.generate.shapes import Field, Shape, shapes_of, summary
from standfast.kinds.base.kind import Kind

_WIDTH = 110
_INDENT = "    "
_IMPORTS = {
    "typing": ("Any",),
    "msgspec": ("UNSET", "UnsetType", "field"),
    "standfast": ("Model", "Resource"),
}
_RESERVED = {*keyword.kwlist, *(name for names in _IMPORTS.values() for name in names)}


def module_for(definitions: Sequence[Definition]) -> str:
    taken = set(_RESERVED)
    kind_names = [_name_of_kind(each.kind, taken) for each in definitions]
    module = _Module(taken)
    for definition, name in zip(definitions, kind_names, strict=True):
        module.add(definition, name)
    origin = ", ".join(f"{each.kind.resource} {each.kind.version}" for each in definitions)
    header = "\n".join(_docstring(f"Written by `standfast generate` from {origin}."))
    return "\n\n\n".join(["\n\n".join([header, *module.imports()]), *module.classes]) + "\n"


def _name_of_kind(kind: Kind, taken: set[str]) -> str:
    name = class_name(kind.name)
    owner = class_name(kind.group.partition(".")[0].lstrip("0123456789-"))
    return claim([name, owner + name], taken, numbered=name)


class _Module:
    def __init__(self, taken: set[str]) -> None:
        self.classes: list[str] = []
        self._taken = taken
        self._names: dict[Shape | None, str] = {None: ""}
        self._used = {"Resource"}

    def imports(self) -> Iterator[str]:
        for module, names in _IMPORTS.items():
            if used := [name for name in names if name in self._used]:
                yield f"from {module} import {', '.join(used)}"

    def add(self, definition: Definition, name: str) -> None:
        *parts, whole = shapes_of(definition)
        # The nearer to the top, the shorter the name: the kind's, and as much of the path as tells it apart.
        for shape in sorted(parts, key=lambda shape: (len(shape.path), shape.path)):
            words = [class_name(step) for step in shape.path]
            wishes = [name + "".join(words[-count:]) for count in range(1, len(words) + 1)]
            self._names[shape] = claim(wishes, self._taken, numbered=wishes[-1])
        for shape in parts:
            self._used.add("Model")
            others = ", and others like it" if len(shape.paths) > 1 else ""
            about = f"`{'.'.join(shape.path)}` of {definition.kind.name}{others}."
            self._write(f"class {self._names[shape]}(Model):", about, shape)
        about = summary(definition.schema) or f"An object of {definition.kind.resource}."
        self._write(_kind_statement(name, definition.kind), about, whole, inherited=["metadata"])

    def _write(self, statement: str, about: str, shape: Shape, inherited: Sequence[str] = ()) -> None:
        names = field_names([each.wire_name for each in shape.fields], inherited)
        lines = [*_docstring(about), ""]
        for each in shape.fields:
            lines += self._field(names[each.wire_name], each)
            lines += _docstring(each.summary)
        self.classes.append(statement + "\n" + textwrap.indent("\n".join(lines).rstrip(), _INDENT))

    def _field(self, name: str, field: Field) -> list[str]:
        self._used.update(re.findall(r"\w+", field.hint.template), [field.when_absent])
        own_class = self._names[field.hint.shape]
        declared = f"{name}: {field.hint.template.format(own_class)}"
        arguments = []
        if field.when_absent == "empty":
            arguments.append(f"default_factory={own_class if field.hint.template[0] == '{' else 'dict'}")
        elif field.when_absent != "error":
            arguments.append(f"default={field.when_absent}")
        if not is_regular(name, field.wire_name):
            arguments.append(f"name={_quoted(field.wire_name)}")
        elif field.when_absent != "empty":
            return [f"{declared} = {field.when_absent}" if arguments else declared]
        self._used.add("field")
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
