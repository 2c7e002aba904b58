"""The kubeconfig format: reading files, merging them, and picking a context."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import field

from standfast.support.errors import UsageError
from standfast.support.yaml_files import read_document

log = logging.getLogger("standfast.client")


class NoCluster(UsageError):
    """The files are sound, but lead to no cluster. client-go calls that an empty configuration."""

    def __init__(self, message: str, namespace: str = "") -> None:
        super().__init__(message)
        self.namespace = namespace


class _Section(msgspec.Struct, rename="kebab"):
    """As in Go, an empty value is the same as an absent one."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # most sections can hold a secret


class Extension(_Section):
    name: str = ""
    extension: Any = None


class Cluster(_Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(_Section):
    name: str
    value: str = ""


class Exec(_Section, rename="camel"):
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    api_version: str = ""
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(_Section):
    name: str = ""


class User(_Section):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Context = field(default_factory=_Context)


class _File(_Section):
    kind: str = "Config"
    current_context: str = ""
    clusters: tuple[_Entry | None, ...] = ()
    users: tuple[_Entry | None, ...] = ()
    contexts: tuple[_Entry | None, ...] = ()


@dataclass(frozen=True)
class Selection:
    """What one context names, with absolute paths."""

    description: str
    cluster: Cluster
    user: User
    namespace: str


def select_context(paths: Sequence[Path], context: str | None) -> Selection:
    """Merges the files: the first to set `current-context`, or to define a name, wins."""
    files = {path: _read(path) for path in paths}
    where = ", ".join(str(path) for path in files)
    contexts = _merge("contexts", ((path, file.contexts) for path, file in files.items()))
    clusters = _merge("clusters", ((path, file.clusters) for path, file in files.items()))
    users = _merge("users", ((path, file.users) for path, file in files.items()))

    name = context or next((file.current_context for file in files.values() if file.current_context), "")
    if name not in contexts:
        fault = UsageError if name else NoCluster
        if not contexts:
            raise fault(f"{where} defines no context. Name another kubeconfig with --kubeconfig.")
        if not name:
            raise fault(
                f"{where} sets no current-context. Choose one with `kubectl config use-context NAME`. "
                f"Defined: {_list(contexts)}."
            )
        raise fault(f"{where} has no context {name!r}. Defined: {_list(contexts)}.")
    chosen, description = contexts[name].context, f"Context {name!r} in {where}"
    if chosen.cluster not in clusters:
        raise NoCluster(
            f"{description} needs a cluster {chosen.cluster!r}. Defined: {_list(clusters)}.", chosen.namespace
        )
    if chosen.user and chosen.user not in users:
        log.warning(
            "%s names the user %r, which is not defined, so it has no credentials.", description, chosen.user
        )
    user = users.get(chosen.user, _Entry()).user
    return Selection(description, clusters[chosen.cluster].cluster, user, chosen.namespace)


def _read(path: Path) -> _File:
    document = read_document(path)
    file = document.convert(_File) if document else _File()
    if file.kind != "Config":
        raise UsageError(f"{path} is no kubeconfig: its kind is {file.kind!r}, not 'Config'.")
    for entry in filter(None, (*file.clusters, *file.users)):
        _anchor_paths(entry.cluster, entry.user, path.parent)
    return file


def _anchor_paths(cluster: Cluster, user: User, folder: Path) -> None:
    def anchored(path: str) -> str:
        # Like kubectl, drop ".." by the spelling alone, wherever symbolic links lead.
        return path and os.path.normpath(folder.absolute() / path)

    cluster.certificate_authority = anchored(cluster.certificate_authority)
    user.client_certificate = anchored(user.client_certificate)
    user.client_key = anchored(user.client_key)
    user.token_file = anchored(user.token_file)
    if user.exec and os.sep in user.exec.command:
        user.exec.command = anchored(user.exec.command)


def _merge(section: str, lists: Iterable[tuple[Path, Sequence[_Entry | None]]]) -> dict[str, _Entry]:
    merged: dict[str, _Entry] = {}
    for path, entries in lists:
        own: dict[str, _Entry] = {}
        for entry in filter(None, entries):
            if own.setdefault(entry.name, entry) is not entry:
                raise UsageError(f"{path} has two {section} named {entry.name!r}. Remove or rename one.")
        merged = own | merged
    return merged


def _list(names: Iterable[str], most: int = 20) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return (", ".join(map(repr, ordered[:most])) or "none") + more
