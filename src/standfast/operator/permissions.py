"""Rights that an operator needs beyond what its declarations show."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from standfast.kinds._resource import kind_of
from standfast.support.errors import UsageError

Permissions = Mapping[Any, Iterable[str]]
"""Verbs, by a kind's class or by a name such as `deployments.apps/scale`."""

VERBS = (
    *("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"),
    *("approve", "attest", "bind", "escalate", "impersonate", "sign", "use"),
)


class Permission(NamedTuple):
    group: str
    resource: str
    verbs: tuple[str, ...]
    is_namespaced: bool | None  # unknown for a name


def understand_permissions(given: Permissions | None) -> list[Permission]:
    if not isinstance(given, Mapping | None):
        raise UsageError(
            'permissions= takes a dict, as in permissions={Secret: ["get"], "pods/log": ["get"]}.'
        )
    return [_understand(what, verbs) for what, verbs in (given or {}).items()]


def _understand(what: object, given: Iterable[str]) -> Permission:
    verbs = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if unknown := [verb for verb in verbs if verb not in VERBS]:
        raise UsageError(f"permissions= has the verb {unknown[0]!r}. Choose from: {', '.join(VERBS)}.")
    if not isinstance(what, str):
        kind = kind_of(what)
        return Permission(kind.group, kind.plural, verbs, None if kind.is_guess else kind.namespaced)
    if not (found := re.fullmatch(r"([a-z0-9-]+)(?:\.([a-z0-9.-]+))?(/[a-z0-9-]+)?", what)):
        raise UsageError(
            f"permissions= cannot use {what!r}. Write it as in pods/log or deployments.apps/scale."
        )
    return Permission(found[2] or "", found[1] + (found[3] or ""), verbs, None)
