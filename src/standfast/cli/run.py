"""Runs one replica of an operator."""

import argparse
import contextlib
from pathlib import Path

from standfast.cli import options as flags
from standfast.client.config.loading import load_config
from standfast.operator.operator import RunOptions
from standfast.support.errors import UsageError
from standfast.support.logs import configure_logging
from standfast.support.process import SIGNALS

_DURATIONS = ("lease_duration", "renew_deadline", "retry_period", "grace")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="a Python file or module with one Operator, or a template folder"
    )
    parser.add_argument("--dev", action="store_true", help="start a local control plane and install the CRDs")
    parser.add_argument(
        "-n", "--namespace", action="append", default=[], metavar="NAME", help="may repeat (default: all)"
    )
    parser.add_argument(
        "--listen",
        metavar="HOST:PORT",
        help="probes and metrics (default: :8080 in a Pod, else a loopback port)",
    )
    parser.add_argument(
        "--why-listen",
        metavar="HOST:PORT",
        help="for `standfast why`, or none (default: a free port of 127.0.0.1)",
    )
    group = parser.add_argument_group("webhooks")
    group.add_argument(
        "--webhook-listen", metavar="HOST:PORT", help="default: :9443 in a Pod, else a loopback port"
    )
    group.add_argument(
        "--webhook-certs", metavar="FOLDER", type=Path, help="tls.crt and tls.key (default: its own)"
    )
    group.add_argument(
        "--webhook-name", metavar="NAME", help="of their configurations (default: the operator's)"
    )
    parser.add_argument("--share", action="store_true", help="every replica serves a part of the objects")
    flags.add_split_flags(parser)
    flags.add_cluster_flags(parser)
    flags.add_election_flags(parser)
    flags.add_log_flags(parser)


def run(options: argparse.Namespace) -> int:
    SIGNALS.interrupt()  # until the replica takes over

    from standfast.cli.target import load_target
    from standfast.client.environment import Environment
    from standfast.operator.probes import url_of
    from standfast.operator.serving import serve
    from standfast.operator.settings import open_settings

    configure_logging(options.log_level, options.log_format)
    if options.dev and (options.kubeconfig or options.context):
        raise UsageError(
            "--dev starts a cluster of its own. Leave out either it or --kubeconfig and --context."
        )
    if options.dev and options.webhook_certs:
        raise UsageError("--dev makes a certificate that its cluster trusts. Leave out --webhook-certs.")
    declared = load_target(options.target)
    given = {
        name: value for name in RunOptions.__annotations__ if (value := getattr(options, name)) is not None
    }
    given |= {name: flags.duration(options, name.replace("_", "-")) for name in _DURATIONS}
    if options.dev:  # even in a Pod
        given = {"listen": "127.0.0.1:0", "webhook_listen": "127.0.0.1:0"} | given
    with contextlib.ExitStack() as stack:
        settings, kubeconfig = stack.enter_context(open_settings(declared, **given)), options.kubeconfig
        if options.dev:
            from standfast.cli.dev import development_cluster

            webhook_url = url_of(settings.webhooks.listener, "https") if settings.webhooks else ""
            kubeconfig = stack.enter_context(
                development_cluster(options.target, declared, settings, webhook_url)
            )
        return serve(declared, settings, Environment(load_config(kubeconfig, options.context)))
