"""`standfast run`: one replica of an operator."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
from pathlib import Path

from standfast.cli import options as flags
from standfast.client.config.loading import load_config
from standfast.leadership.settings import check_namespace
from standfast.support.errors import UsageError
from standfast.support.logs import configure_logging
from standfast.support.process import interrupt_on_signals


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run", help="run an operator", description="Runs one replica of an operator."
    )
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
    flags.add_split_flags(parser)
    flags.add_cluster_flags(parser)
    flags.add_election_flags(parser)
    flags.add_log_flags(parser)
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    interrupt_on_signals()  # until the replica takes over

    from standfast.cli.target import load_target
    from standfast.operator.probes import listen, parse_address, url_of
    from standfast.operator.replica import ReplicaSettings
    from standfast.operator.serving import serve
    from standfast.operator.webhooks.server import WebhookSettings

    configure_logging(options.log_level, options.log_format)
    if options.dev and (options.kubeconfig or options.context):
        raise UsageError(
            "--dev starts a cluster of its own. Leave out either it or --kubeconfig and --context."
        )
    if options.dev and options.webhook_certs:
        raise UsageError("--dev makes a certificate that its cluster trusts. Leave out --webhook-certs.")
    namespaces = list(dict.fromkeys(name.strip() for given in options.namespace for name in given.split(",")))
    for namespace in namespaces:
        check_namespace(namespace)
    declared = load_target(options.target)
    settings = ReplicaSettings(
        flags.lock_settings(options, declared.name if options.lock_name is None else options.lock_name),
        namespaces,
        flags.selector(options),
        flags.duration(options, "grace"),
        splits_children=options.split_children,
    )
    in_pod = is_in_pod() and not options.dev
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(
            listen(*parse_address(options.listen or (":8080" if in_pod else "127.0.0.1:0")))
        )
        webhook_name, webhook_url = options.webhook_name or declared.name, ""
        if declared.has_webhooks:
            address = parse_address(options.webhook_listen or (":9443" if in_pod else "127.0.0.1:0"))
            webhooks = WebhookSettings(
                stack.enter_context(listen(*address, flag="--webhook-listen")),
                webhook_name,
                options.webhook_certs,
            )
            settings = dataclasses.replace(settings, webhooks=webhooks)
            webhook_url = url_of(webhooks.listener, "https")
        kubeconfig = options.kubeconfig
        if options.dev:
            from standfast.cli.dev import development_cluster

            kubeconfig = stack.enter_context(
                development_cluster(options.target, declared, settings, webhook_url)
            )
        return serve(declared, load_config(kubeconfig, options.context), settings, listener)


def is_in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST") or os.environ.get("STANDFAST_POD_IP"))
