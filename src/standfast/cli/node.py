"""Runs Pods as processes of this host, with probes and a graceful shutdown. It pulls no images and
isolates nothing: a Pod can do whatever this user can.
"""

import argparse
import contextlib
import hashlib
import ipaddress
import os
import socket
from pathlib import Path

from standfast.cli import options as flags
from standfast.client.config.loading import load_config
from standfast.kinds.base.kind import is_dns_subdomain
from standfast.support.errors import UsageError, require_extra
from standfast.support.logs import configure_logging, one_line
from standfast.support.process import SIGNALS

_API_SERVER = "kube-apiserver-kubelet-client"  # as kubeadm names it


def add_arguments(parser: argparse.ArgumentParser) -> None:
    use = parser.add_mutually_exclusive_group(required=True)
    use.add_argument(
        "--pods", metavar="FOLDER", type=Path, help="run the Pod manifests there, with no cluster"
    )
    use.add_argument("--name", metavar="NODE", help="register as this Node, and run the Pods bound to it")
    parser.add_argument("--check", action="store_true", help="with --pods: say which would run, and run none")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", default="127.0.0.1:0", help="/pods, probes and metrics"
    )
    parser.add_argument(
        "--state", metavar="FOLDER", type=Path, help="for logs (default: under XDG_STATE_HOME)"
    )
    parser.add_argument(
        "--node-ip", metavar="IP", default="127.0.0.1", help="the Pods' address (default: 127.0.0.1)"
    )
    parser.add_argument("--pod-addresses", action="store_true", help="give each Pod its own loopback address")
    parser.add_argument(
        "--no-taint", action="store_true", help="with --name: take any Pod, not only tolerating ones"
    )
    flags.add_image_flag(parser, "--name")
    parser.add_argument("--egress-socket", type=Path, help=argparse.SUPPRESS)  # for the local control plane
    group = parser.add_argument_group("shutdown")
    group.add_argument("--shutdown-grace", metavar="TIME", help="for all Pods together (default: 30s)")
    group.add_argument(
        "--critical-grace", metavar="TIME", help="the part kept for critical Pods (default: a third)"
    )
    group.add_argument("--priority-grace", metavar="TABLE", help="instead of those two, as in 0=20s,1000=5s")
    group.add_argument("--no-logind", action="store_true", help="shut down on SIGTERM alone")
    group = parser.add_argument_group(
        "logs, exec and port forwards (with --name; off without the three files)"
    )
    group.add_argument(
        "--tls-cert-file", metavar="FILE", type=Path, help="this node's certificate, for --node-ip"
    )
    group.add_argument("--tls-private-key-file", metavar="FILE", type=Path, help="its key")
    group.add_argument(
        "--client-ca-file",
        metavar="FILE",
        type=Path,
        help="the authority of the API server's client certificate",
    )
    group.add_argument(
        "--client-name", metavar="NAME", help=f"that one's common name (default: {_API_SERVER})"
    )
    group.add_argument("--kubelet-port", metavar="PORT", type=int, help="on --node-ip (default: a free one)")
    flags.add_cluster_flags(parser)
    flags.add_log_flags(parser)


def run(options: argparse.Namespace) -> int:
    SIGNALS.interrupt()  # until the agent takes over

    import uvloop

    from standfast.node.agent import NodeSettings
    from standfast.node.cluster.source import ClusterSource
    from standfast.node.folder.source import FolderSource
    from standfast.node.folder.watcher import PodFolder
    from standfast.node.kubelet.server import KubeletSettings, mutual_tls
    from standfast.node.pods.admission import Identity
    from standfast.node.serving import serve
    from standfast.node.shutdown.plan import ShutdownPlan
    from standfast.node.shutdown.trigger import Shutdown
    from standfast.node.state import StateFolder
    from standfast.operator.probes import listen, parse_address

    _check_flags(options)
    _check_kubelet_flags(options)
    images = flags.images(options)
    if options.priority_grace is None:
        total = 30.0 if options.shutdown_grace is None else flags.duration(options, "shutdown-grace")
        critical = total / 3 if options.critical_grace is None else flags.duration(options, "critical-grace")
        plan = ShutdownPlan.of_two(total, critical)
    else:
        plan = ShutdownPlan.parse(options.priority_grace)
    source: FolderSource | ClusterSource
    if options.pods:
        folder = PodFolder(options.pods, Identity.of_this_process())
        if options.check:
            return _print_verdicts(folder.verdicts(), options.pods)
        source, whose = FolderSource(folder), str(options.pods.resolve())
    else:
        config = load_config(options.kubeconfig, options.context)
        source = ClusterSource(config, is_tainted=not options.no_taint, egress_socket=options.egress_socket)
        whose = f"{config.server} {options.name}"
    require_extra("node", "dbus_fast", "grpclib")
    configure_logging(options.log_level, options.log_format)
    shutdown = Shutdown(plan, uses_logind=not options.no_logind)
    state = StateFolder(options.state or _default_state(whose))
    with contextlib.ExitStack() as stack:
        listener, kubelet, port = stack.enter_context(listen(*parse_address(options.listen))), None, 0
        if options.client_ca_file:
            tls = mutual_tls(options.tls_cert_file, options.tls_private_key_file, options.client_ca_file)
            secure = stack.enter_context(
                listen(options.node_ip, options.kubelet_port or 0, flag="--kubelet-port")
            )
            kubelet = KubeletSettings(secure, tls, options.client_name or _API_SERVER)
            port = secure.getsockname()[1]
        name = options.name or socket.gethostname().lower()
        node = NodeSettings(name, options.node_ip, options.pod_addresses, port, images)
        uvloop.run(serve(source, node, shutdown, stack.enter_context(state), listener, kubelet))
    return 0


def _check_flags(options: argparse.Namespace) -> None:
    if options.name is not None and not is_dns_subdomain(options.name):
        raise UsageError(f"{options.name!r} cannot name a Node. Use lower-case letters, digits, '-' and '.'.")
    if options.check and not options.pods:
        raise UsageError("--check looks at a folder. Give it --pods FOLDER.")
    if options.image and options.pods:
        raise UsageError("--image is for a cluster's Pods. In a folder's, set workingDir.")
    if options.priority_grace is not None and (options.shutdown_grace or options.critical_grace):
        raise UsageError("--priority-grace replaces --shutdown-grace and --critical-grace. Leave those out.")
    try:
        ipaddress.ip_address(options.node_ip)
    except ValueError:
        raise UsageError(f"--node-ip needs an IP address, not {options.node_ip!r}.") from None


def _check_kubelet_flags(options: argparse.Namespace) -> None:
    files = {
        "--tls-cert-file": options.tls_cert_file,
        "--tls-private-key-file": options.tls_private_key_file,
        "--client-ca-file": options.client_ca_file,
    }
    if all(each is None for each in (*files.values(), options.client_name, options.kubelet_port)):
        return
    if options.pods:
        raise UsageError("Logs, exec and port forwards are served to an API server. Use --name, not --pods.")
    if missing := [flag for flag, path in files.items() if path is None]:
        raise UsageError(f"To serve logs, exec and port forwards, also give {' and '.join(missing)}.")
    if options.client_name == "":
        raise UsageError(
            "--client-name is empty. Give the common name of the API server's client certificate."
        )
    if not 0 <= (options.kubelet_port or 0) <= 65535:
        raise UsageError(f"--kubelet-port needs a port from 0 to 65535, not {options.kubelet_port}.")


def _print_verdicts(verdicts: list[tuple[bool, str]], folder: Path) -> int:
    if not verdicts:
        raise UsageError(f"{folder} holds no Pod. Manifests end in .yaml, .yml or .json.")
    for _, line in verdicts:
        print(one_line(line))
    return 0 if all(is_accepted for is_accepted, _ in verdicts) else 2


def _default_state(whose: str) -> Path:
    """The same for the same Pods, so that a restart finds what the last agent left."""
    base = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return base / "standfast" / f"node-{hashlib.sha256(os.fsencode(whose)).hexdigest()[:12]}"
