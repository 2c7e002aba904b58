"""The files by which a control plane and its administrator know each other."""

import base64
import secrets
from pathlib import Path

import yaml

from standfast.support.redaction import note_secret

_ADMIN = "admin"
_ADMIN_GROUP = "system:masters"
_CONTEXT = "standfast"
KUBELET_CLIENT = "kube-apiserver-kubelet-client"


class Credentials:
    """Makes new keys, certificates and a token, and writes them into `folder`."""

    def __init__(self, folder: Path) -> None:
        from standfast.support.certificates import Authority, new_signing_key  # needs the `cluster` extra

        self.token = secrets.token_hex(24)
        note_secret(self.token)
        tokens = f"{self.token},{_ADMIN},{_ADMIN},{_ADMIN_GROUP}\n"
        self.token_file = _write_private(folder / "tokens.csv", tokens.encode())
        self.service_account_key = _write_private(folder / "service-accounts.key", new_signing_key())

        authority = Authority()
        self.ca_file = _write_private(folder / "ca.crt", authority.certificate)
        certificate, key = authority.issue_for_loopback_server()
        self.server_certificate = _write_private(folder / "server.crt", certificate)
        self.server_key = _write_private(folder / "server.key", key)
        certificate, key = authority.issue_for_client(_ADMIN, _ADMIN_GROUP)
        self.admin_certificate = _write_private(folder / "admin.crt", certificate)
        self.admin_key = _write_private(folder / "admin.key", key)
        certificate, key = authority.issue_for_loopback_server()
        self.node_certificate = _write_private(folder / "node.crt", certificate)
        self.node_key = _write_private(folder / "node.key", key)
        certificate, key = authority.issue_for_client(KUBELET_CLIENT, "standfast")  # a group with no rights
        self.kubelet_client_certificate = _write_private(folder / "kubelet-client.crt", certificate)
        self.kubelet_client_key = _write_private(folder / "kubelet-client.key", key)

        self.kubeconfig = folder / "kubeconfig"


def write_kubeconfig(
    path: Path, server: str, authority: bytes, token: str, namespace: str = "default"
) -> None:
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(authority).decode()}
    context = {"cluster": _CONTEXT, "user": _ADMIN, "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": _CONTEXT,
        "contexts": [{"name": _CONTEXT, "context": context}],
        "clusters": [{"name": _CONTEXT, "cluster": cluster}],
        "users": [{"name": _ADMIN, "user": {"token": token}}],
    }
    _write_private(path, yaml.safe_dump(config, sort_keys=False).encode())


def _write_private(path: Path, content: bytes) -> Path:
    path.touch(0o600)
    path.write_bytes(content)
    return path
