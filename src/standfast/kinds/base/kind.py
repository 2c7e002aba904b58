"""What the API server needs to know about a kind to address its objects."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from standfast.support.errors import UsageError

Scope = Literal["Namespaced", "Cluster"]
Caching = Literal["whole", "metadata", "none"]

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


@dataclass(frozen=True)
class Kind:
    group: str
    version: str
    name: str
    plural: str = field(compare=False)
    scope: Scope = field(default="Namespaced", compare=False)
    short_names: tuple[str, ...] = field(default=(), compare=False)
    columns: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # heading and JSON path
    scale: bool | tuple[str, ...] = field(default=False, compare=False)
    is_external: bool = field(default=False, compare=False)  # its CRD is someone else's
    caching: Caching = field(default="whole", compare=False)
    is_guess: bool = field(default=False, compare=False)  # only the server knows the plural and the scope

    def __hash__(self) -> int:
        return hash(self.name)  # kinds are looked up many times in each pass

    @cached_property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def namespaced(self) -> bool:
        return self.scope == "Namespaced"

    @cached_property
    def resource(self) -> str:
        """The name that kubectl and RBAC use, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def check(self) -> None:
        if self.scope not in ("Namespaced", "Cluster"):
            raise UsageError(f'{self.name}: scope must be "Namespaced" or "Cluster", not {self.scope!r}.')
        if self.group and not is_dns_subdomain(self.group):
            raise UsageError(f'{self.name}: group {self.group!r} must be a domain such as "example.com".')
        names = [("version", self.version), ("plural", self.plural)]
        for role, name in names + [("short name", short) for short in self.short_names]:
            if not is_dns_label(name):
                raise UsageError(f"{self.name}: {role} {name!r} must be lower-case letters, digits and '-'.")


def is_dns_label(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(_LABEL, name) is not None


def is_dns_subdomain(name: object) -> bool:
    return isinstance(name, str) and len(name) <= 253 and all(map(is_dns_label, name.split(".")))


def plural_of(kind_name: str) -> str:
    word = kind_name.lower()
    if word.endswith(("s", "x", "z", "ch", "sh")):
        return word + "es"
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + "s"
