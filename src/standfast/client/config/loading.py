"""Finds the cluster, and the credentials to use with it."""

import contextlib
import logging
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from standfast.client.config import auth as headers
from standfast.client.config.auth import Authenticator, Credentials, Headers, Source
from standfast.client.config.credential_files import CredentialFiles
from standfast.client.config.exec_plugin import ExecPlugin
from standfast.client.config.kubeconfig import Cluster, NoCluster, User, select_context
from standfast.client.config.proxy import choose_proxy
from standfast.client.config.tls import KeyPair, Pem, TlsContexts
from standfast.support.errors import UsageError
from standfast.support.redaction import note_secret
from standfast.support.text_files import read_text

log = logging.getLogger("standfast.client")

_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class ClusterConfig:
    """How to reach one cluster."""

    server: str
    """`scheme://host:port`, perhaps with a path that prefixes every request. No trailing slash."""
    namespace: str
    """Where locks live: the Pod's own namespace, else the context's, else `default`."""
    tls_server_name: str | None
    proxy_url: str | None = field(repr=False)
    """The http, https or socks5 proxy for this server. It may hold a password."""
    in_cluster: bool
    authenticator: Authenticator = field(repr=False)
    disable_compression: bool = False
    """Whether to ask for answers that are not compressed."""
    default_namespace: str = "default"
    """For calls that name none. As in client-go: the context's, else the Pod's own, else `default`."""


def load_config(
    kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None
) -> ClusterConfig:
    """Uses the first of: `kubeconfig`, `KUBECONFIG`, the Pod's service account, `~/.kube/config`.

    In a Pod, files that lead to no cluster give way to the service account, as in client-go. Naming a
    context rules that out. Runs no plugin and uses no network.
    """
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    token = _service_account() / "token"
    namespace = ""
    try:
        if paths := [_expand(kubeconfig)] if kubeconfig else _listed_files():
            return _from_files(paths, context)
    except NoCluster as error:
        if not (host and port and not context and _may_exist(token)):
            raise
        log.warning("Using this Pod's service account, since the kubeconfig leads to no cluster: %s", error)
        namespace = error.namespace
    if host and port and not context and _may_exist(token):
        return _from_service_account(host, port, namespace)
    default = _expand("~/.kube/config")
    if _may_exist(default):
        return _from_files([default], context)
    if host and port and not context:
        raise UsageError(
            f"This Pod has no service account token at {token}. "
            "Set automountServiceAccountToken: true in its spec, or pass --kubeconfig."
        )
    raise UsageError(
        f"Found no kubeconfig: KUBECONFIG is not set and {default} does not exist. "
        "Pass --kubeconfig, or start a local cluster with `standfast cluster`."
    )


def _listed_files() -> list[Path]:
    listed = [_expand(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    present = [path for path in listed if _may_exist(path)]
    if listed and not present:
        names = ", ".join(map(str, listed))
        raise NoCluster(f"KUBECONFIG names no file that exists: {names}. Correct it or unset it.")
    return present


def _from_files(paths: list[Path], context: str | None) -> ClusterConfig:
    chosen = select_context(paths, context)
    try:
        return _assemble(chosen.cluster, chosen.user, chosen.namespace, in_cluster=False)
    except UsageError as error:
        raise UsageError(f"{chosen.description}: {error}") from None


def _from_service_account(host: str, port: str, namespace: str) -> ClusterConfig:
    folder = _service_account()
    host = f"[{host.strip('[]')}]" if ":" in host else host
    cluster = Cluster(server=f"https://{host}:{port}")
    if _may_exist(folder / "ca.crt"):
        cluster.certificate_authority = str(folder / "ca.crt")
    try:
        return _assemble(cluster, User(token_file=str(folder / "token")), namespace, in_cluster=True)
    except UsageError as error:
        raise UsageError(f"In-cluster configuration: {error}") from None


def _assemble(cluster: Cluster, user: User, namespace: str, *, in_cluster: bool) -> ClusterConfig:
    note_secret(user.token)
    note_secret(user.password)
    server = _server_url(cluster, user)
    if not re.fullmatch(r"(?:[\w:*-]{1,63}(?:\.|\Z))*", cluster.tls_server_name, re.ASCII):
        raise UsageError("tls-server-name is no host name. Write it as in kubernetes.default.")
    impersonation = headers.impersonation(user)
    # Like kubectl, send no credentials in the clear.
    secure = server.startswith("https://")
    source = _source(cluster, user, impersonation) if secure else Credentials(impersonation, tls=None)
    return ClusterConfig(
        server=server,
        namespace=pod_namespace() or namespace or "default",
        tls_server_name=cluster.tls_server_name if secure and cluster.tls_server_name else None,
        proxy_url=choose_proxy(server, cluster.proxy_url.strip()),
        in_cluster=in_cluster,
        authenticator=Authenticator(source),
        disable_compression=cluster.disable_compression,
        default_namespace=namespace or pod_namespace() or "default",
    )


def _server_url(cluster: Cluster, user: User) -> str:
    server = cluster.server.strip()
    if not server:
        raise UsageError("The cluster has no server. Set one, as in https://HOST:6443.")
    if "://" not in server:
        wants_tls = (
            cluster.certificate_authority
            or cluster.certificate_authority_data
            or cluster.insecure_skip_tls_verify
            or user.client_certificate
            or user.client_certificate_data
        )
        server = f"{'https' if wants_tls else 'http'}://{server}"
    if re.match(r"[^/]*//[^/]*@", server):
        raise UsageError("The server's address holds a user name. Move it to `username` and `password`.")
    with contextlib.suppress(ValueError):
        url = URL(server)
        if url.scheme in ("http", "https") and re.fullmatch(r"[\w.:%-]+", url.raw_host or ""):
            return f"{url.scheme}://{url.host_subcomponent}:{url.port}{url.raw_path.rstrip('/')}"
    shown = "" if "@" in server else f" {cluster.server!r}"
    raise UsageError(f"The server{shown} is no address. Write it as in https://HOST:6443.")


def _source(cluster: Cluster, user: User, impersonation: Headers) -> Source | Credentials:
    authority = Pem.from_fields(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    contexts = TlsContexts(authority, insecure=cluster.insecure_skip_tls_verify)
    pair, authorization = _key_pair(user), _authorization(user)
    if not (pair or authorization or user.token_file):
        if user.auth_provider:
            raise _auth_provider_refusal(user.auth_provider.name)
        if user.exec:
            return ExecPlugin(user.exec, cluster, contexts, impersonation)
    if (
        user.token_file
        or cluster.certificate_authority
        or (pair and (pair.certificate.path or pair.key.path))
    ):
        return CredentialFiles(
            contexts,
            pair,
            token_file=user.token_file,
            authorization=authorization,
            impersonation=impersonation,
        )
    return Credentials(authorization + impersonation, contexts.current(pair))


def _key_pair(user: User) -> KeyPair | None:
    certificate = Pem.from_fields("client-certificate", user.client_certificate, user.client_certificate_data)
    if certificate is None:
        return None
    key = Pem.from_fields("client-key", user.client_key, user.client_key_data)
    if key is None:
        raise UsageError("The client certificate has no key. Set client-key or client-key-data.")
    return KeyPair(certificate, key)


def _authorization(user: User) -> Headers:
    if (user.username or user.password) and (user.token or user.token_file):
        raise UsageError("The user has both a token and a username or password. Remove one.")
    if user.token:
        return headers.bearer(user.token, "The user's token")
    return headers.basic(user.username, user.password) if user.username else ()


def _auth_provider_refusal(name: str) -> UsageError:
    successors = {"gcp": "gke-gcloud-auth-plugin", "azure": "kubelogin", "oidc": "kubectl oidc-login"}
    example = f", such as `{successors[name]}`" if name in successors else ""
    return UsageError(f"auth-provider {name!r} is not supported. Replace it with an exec plugin{example}.")


def _service_account() -> Path:
    return Path(os.environ.get("STANDFAST_SERVICE_ACCOUNT_DIR") or _SERVICE_ACCOUNT).absolute()


def pod_namespace() -> str:
    if named := os.environ.get("POD_NAMESPACE", "").strip():
        return named
    file = _service_account() / "namespace"
    return read_text(file).strip() if os.access(file, os.R_OK) else ""


def _expand(path: str | os.PathLike[str]) -> Path:
    # No shell expands the ~ in --kubeconfig=~/file. Path.expanduser raises where there is no home.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _may_exist(path: Path) -> bool:
    """A file that we may not look at counts, so that reading it reports why."""
    try:
        path.stat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True
