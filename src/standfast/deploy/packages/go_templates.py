"""Prints manifests that hold `Late` values as Helm's templates. Values enter as JSON, and so stay data."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from standfast.deploy.late import ITEM, Branch, Late, Loop, bare
from standfast.support.yaml_output import dump_documents

_NOT_PLAIN = re.compile(r"[^ -~]|^$")


def template_of(manifests: list[Any]) -> str:
    printer = _Printer()
    lines = list(printer.items(manifests, None))
    return "\n".join([*(f"{{{{- {need} }}}}" for need in printer.needs), *lines, ""])


class _Printer:
    def __init__(self) -> None:
        self.needs: dict[str, None] = {}

    def items(self, items: list[Any], indent: str | None) -> Iterator[str]:
        """With no indent, they are documents."""
        for item in items:
            if isinstance(item, Branch):
                yield from self._branch(item, indent)
            elif isinstance(item, Loop):
                yield f"{indent or ''}{{{{- range {ITEM.source} := {self._source(item.items)} }}}}"
                yield from self.items(item.body, indent)
                yield f"{indent or ''}{{{{- end }}}}"
            elif indent is None:
                yield from ("---", *self._entries(item, ""))
            elif isinstance(item, dict) and item and not isinstance(next(iter(item)), Branch):
                first, *rest = self._entries(item, f"{indent}  ")
                yield from (f"{indent}- {first.lstrip()}", *rest)
            else:
                yield from self._after(f"{indent}-", item, f"{indent}  ")

    def _entries(self, entries: dict[Any, Any], indent: str) -> Iterator[str]:
        for key, value in entries.items():
            if isinstance(key, Branch):
                yield from self._branch(key, indent)
            else:
                yield from self._after(f"{indent}{_scalar(key)}:", value, f"{indent}  ")

    def _after(self, head: str, value: object, indent: str) -> Iterator[str]:
        if isinstance(value, Late):
            yield f"{head} {{{{ {self._source(value)} | toJson }}}}"
        elif isinstance(value, dict | list) and value:
            yield from (head, *self._inside(value, indent))
        else:
            yield f"{head} {_scalar(value)}"

    def _inside(self, part: dict[Any, Any] | list[Any], indent: str | None) -> Iterator[str]:
        return self.items(part, indent) if isinstance(part, list) else self._entries(part, indent or "")

    def _branch(self, branch: Branch, indent: str | None) -> Iterator[str]:
        opening = f"{indent or ''}{{{{-"
        yield f"{opening} if {self._source(branch.condition)} }}}}"
        yield from self._inside(branch.then, indent)
        if branch.otherwise:
            yield f"{opening} else }}}}"
            yield from self._inside(branch.otherwise, indent)
        yield f"{opening} end }}}}"

    def _source(self, value: Late) -> str:
        self.needs |= dict.fromkeys(value.needs)
        return bare(value)


def _scalar(value: object) -> str:
    """On one line, as Helm trims the space around an action and at the end of a document."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _NOT_PLAIN.search(value) or "<no value>" in value:  # Helm removes those words from its output
        quoted = yaml.safe_dump(value, default_style='"', width=1 << 30).replace(
            "<no value>", r"\x3cno value>"
        )
    else:
        quoted = dump_documents([[value]]).removeprefix("- ")
    return quoted.removesuffix("\n").replace("{{", '{{ "{{" }}')
