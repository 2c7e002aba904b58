"""Writes YAML that kubectl, PyYAML and standfast all read back as the same values."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from standfast.support.yaml_syntax import UNQUOTED

_NEEDS_QUOTES = re.compile("|".join([*UNQUOTED.values(), r"[-+.]?[0-9][0-9_a-fA-FxXoO.+-]*"]))
_NEEDS_ESCAPES = re.compile("[\x85\xa0\u2028\u2029\ufeff]")  # parsers disagree on these


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = (
        '"' if _NEEDS_QUOTES.fullmatch(text) or _NEEDS_ESCAPES.search(text) else "|" if "\n" in text else None
    )
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dump_documents(documents: Iterable[Any]) -> str:
    """JSON values, each as a document, with their keys in the order given."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
