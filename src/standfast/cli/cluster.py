"""Runs a real etcd and kube-apiserver on loopback until stopped, and prints the path of a kubeconfig for
them. The data is thrown away at the end. Your own kubeconfig is left alone.
"""

import argparse
import shlex
import signal
import sys
import time
from typing import NoReturn

from standfast.cli import options as flags
from standfast.support.errors import UsageError
from standfast.support.process import SIGNALS

_CHECK_PERIOD = 0.25
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--controller-manager",
        action="store_true",
        help="also run kube-controller-manager: garbage collection, namespace deletion, built-in workloads",
    )
    parser.add_argument(
        "--scheduler", action="store_true", help="also run kube-scheduler, which binds Pods to Node objects"
    )
    parser.add_argument(
        "--node",
        action="store_true",
        help="also run both of those and `standfast node`, so that Pods really run",
    )
    flags.add_image_flag(parser, "--node")
    parser.add_argument(
        "--kubernetes-version",
        metavar="VERSION",
        help="such as 1.33 or 1.33.4; overrides STANDFAST_KUBERNETES_VERSION",
    )


def run(options: argparse.Namespace) -> int:
    SIGNALS.handle(_STOP_SIGNALS, _interrupt)
    from standfast.testing import ControlPlane

    with ControlPlane(
        controller_manager=options.controller_manager,
        scheduler=options.scheduler,
        node=options.node,
        images=flags.images(options),
        version=options.kubernetes_version,
    ) as plane:
        print(plane.kubeconfig, flush=True)
        print(f"The control plane is up at {plane.server}. Ctrl-C stops it. To use it:", file=sys.stderr)
        print(f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}", file=sys.stderr)
        try:
            kubectl = shlex.quote(str(plane.binary("kubectl")))
        except UsageError:  # the user's own binaries need not include it
            kubectl = "kubectl"
        print(f"  {kubectl} get namespaces", file=sys.stderr)
        while True:
            plane.check()
            time.sleep(_CHECK_PERIOD)


def _interrupt(*_: object) -> NoReturn:
    """Unwinds an installation or a start as well as a running plane. `main` turns it into exit status 0."""
    SIGNALS.handle(_STOP_SIGNALS, lambda _: None)  # stopping has its own deadline, and must not be cut short
    raise KeyboardInterrupt
