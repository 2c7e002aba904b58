"""The address and command line of each component. All of them run in the control plane's private folder."""

import contextlib
import itertools
import random
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from standfast.support.errors import UsageError
from standfast.testing.plane.credentials import KUBELET_CLIENT, Credentials

# Below the range from which the system hands out ports, so that no connection takes one meanwhile.
_FIRST, _COUNT = 20000, 12000
_turns = itertools.count(random.SystemRandom().randrange(_COUNT))
LOOPBACK = "127.0.0.1"
NODE = "local"
NODE_GRACE = 30
ETCD_DATA = "etcd"
_TO_SPDY = "TranslateStreamCloseWebsocketRequests"

# etcd has no authentication, so it gets no port, only sockets in the private folder. It wants their names
# shaped as host:port. They are relative because a socket's path is limited to about 100 bytes.
ETCD_SOCKET = "etcd-clients:0"
_ETCD_URL = f"unix://{ETCD_SOCKET}"
_ETCD_PEER_URL = "unix://etcd-peers:0"

# Nothing routes a Service's address here, so the API server asks the node for such connections.
_EGRESS_SOCKET = "egress.socket"
EGRESS_FILE = "egress.json"
EGRESS = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": _EGRESS_SOCKET}}},
        }
    ],
}


def unused_port() -> int:
    """For a program that must be told its port long before it listens."""
    while True:
        with contextlib.suppress(OSError), socket.socket() as listener:
            listener.bind((LOOPBACK, port := _FIRST + next(_turns) % _COUNT))
            return port


def etcd() -> list[str]:
    return [
        f"--data-dir={ETCD_DATA}",
        f"--listen-client-urls={_ETCD_URL}",
        f"--advertise-client-urls={_ETCD_URL}",
        f"--listen-peer-urls={_ETCD_PEER_URL}",
        f"--initial-advertise-peer-urls={_ETCD_PEER_URL}",
        f"--initial-cluster=default={_ETCD_PEER_URL}",
        "--unsafe-no-fsync",
        # A lone member still waits out an election before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
    ]


def apiserver(credentials: Credentials, port: int, *, controller_manager: bool) -> list[str]:
    flags = [
        f"--etcd-servers={_ETCD_URL}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",  # an Endpoints object may not hold a loopback address
        "--service-cluster-ip-range=10.0.0.0/16",
        "--allow-privileged=true",
        "--authorization-mode=RBAC",
        f"--tls-cert-file={credentials.server_certificate}",
        f"--tls-private-key-file={credentials.server_key}",
        f"--client-ca-file={credentials.ca_file}",
        f"--token-auth-file={credentials.token_file}",
        f"--service-account-key-file={credentials.service_account_key}",
        f"--service-account-signing-key-file={credentials.service_account_key}",
        "--service-account-issuer=https://kubernetes.default.svc",
    ]
    if not controller_manager:
        # It refuses Pods until their namespace has a default ServiceAccount, which nothing would create.
        flags.append("--disable-admission-plugins=ServiceAccount")
    return flags


def apiserver_to_node(credentials: Credentials, usage: str) -> list[str]:
    """The node speaks no SPDY. `usage` is the server's `--help`, which lists the gates that can be set."""
    return [
        f"--egress-selector-config-file={EGRESS_FILE}",
        f"--kubelet-certificate-authority={credentials.ca_file}",
        f"--kubelet-client-certificate={credentials.kubelet_client_certificate}",
        f"--kubelet-client-key={credentials.kubelet_client_key}",
        *([f"--feature-gates={_TO_SPDY}=false"] if f"{_TO_SPDY}=true|false" in usage else []),
    ]


def checked_extras(flags: Sequence[str]) -> list[str]:
    if isinstance(flags, str):
        raise UsageError("extra_apiserver_flags is a list of flags, such as ['--v=4'], not one string.")
    for flag in flags:
        name = flag.partition("=")[0].replace("_", "-")
        if name in ("--bind-address", "--secure-port"):
            raise UsageError(f"Leave out {name}: the API server always listens on a free loopback port.")
    return list(flags)


def controller_manager(credentials: Credentials) -> list[str]:
    return [
        f"--kubeconfig={credentials.kubeconfig}",
        "--secure-port=0",
        "--leader-elect=false",
        f"--root-ca-file={credentials.ca_file}",
        f"--service-account-private-key-file={credentials.service_account_key}",
        "--flex-volume-plugin-dir=volume-plugins",  # it creates this folder, by default under /usr/libexec
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]


def scheduler(credentials: Credentials) -> list[str]:
    return [
        f"--kubeconfig={credentials.kubeconfig}",
        "--secure-port=0",
        # With no port, its Lease is the only sign that it is up. A long one is not lost on a busy machine.
        "--leader-elect-lease-duration=10m",
        "--leader-elect-renew-deadline=9m",
        "--leader-elect-retry-period=10s",
    ]


def node(credentials: Credentials, state: Path) -> list[str]:
    return [
        "node",
        f"--name={NODE}",
        f"--kubeconfig={credentials.kubeconfig}",
        f"--state={state}",
        f"--shutdown-grace={NODE_GRACE}",
        f"--tls-cert-file={credentials.node_certificate}",
        f"--tls-private-key-file={credentials.node_key}",
        f"--client-ca-file={credentials.ca_file}",
        f"--client-name={KUBELET_CLIENT}",
        f"--egress-socket={_EGRESS_SOCKET}",
        "--no-taint",
        "--no-logind",
        *(["--pod-addresses"] if sys.platform == "linux" else []),  # macOS has only 127.0.0.1
    ]
