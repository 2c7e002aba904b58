"""Prints all that a cluster needs to run an operator. It needs no cluster itself."""

import argparse
import contextlib
import dataclasses
import re
import sys

from standfast.cli import options as flags
from standfast.kinds.base.kind import is_dns_label, is_dns_subdomain
from standfast.leadership.settings import check_namespace
from standfast.support.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="as for `run`, and as the image's working directory has it"
    )
    parser.add_argument("--image", help="has standfast and TARGET in it")
    parser.add_argument("--crds-only", action="store_true", help="print the CRDs alone")
    parser.add_argument("-n", "--namespace", metavar="NAME", help="run in it and serve it alone, with Roles")
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="with -n: run there, but serve all"
    )
    parser.add_argument(
        "--fence", action="store_true", help="have the server refuse a former leader's writes"
    )
    parser.add_argument("--replicas", type=int, metavar="COUNT", help="default: 2")
    parser.add_argument("--grace", metavar="TIME", default="25s", help="as for `run` (default: 25s)")
    parser.add_argument(
        "--election", choices=["lease", "for-life", "none"], default="lease", help="default: lease"
    )
    parser.add_argument(
        "--webhook-secret", metavar="NAME", help="mount this certificate (default: make its own)"
    )
    flags.add_split_flags(parser)


def run(options: argparse.Namespace) -> int:
    from standfast.cli.target import load_target
    from standfast.deploy.crd.definition import left_out, own_classes
    from standfast.deploy.manifests import Workload, crd_manifests, manifests_for
    from standfast.deploy.rbac import Placement
    from standfast.operator.settings import parse_selector
    from standfast.support.yaml_output import dump_documents

    replicas = _checked_replicas(options)
    _check_flags(options)
    with contextlib.redirect_stdout(sys.stderr):  # a `print` of the user's must not end up in the YAML
        declared = load_target(options.target)
    selector = parse_selector(options.selector, options.split_children)
    split = [f"--selector={selector}"] if selector else []
    split += ["--split-children"] if options.split_children else []
    # All but the CRDs are named after the lock, so that several installations can stand together.
    if options.lock_name is not None:
        if not is_dns_label(options.lock_name):
            raise UsageError("--lock-name also names the Deployment. Use lower-case letters, digits and '-'.")
        declared = dataclasses.replace(declared, name=options.lock_name)
        split.append(f"--lock-name={options.lock_name}")
    if options.webhook_secret and not declared.has_webhooks:
        raise UsageError(f"{declared.name} has no webhooks. Leave out --webhook-secret.")
    is_namespaced = options.namespace is not None and not options.all_namespaces
    placement = Placement(
        options.namespace or "default", is_namespaced, options.election, not options.webhook_secret
    )
    if options.crds_only:
        objects = crd_manifests(declared, placement)
    else:
        grace = flags.duration(options, "grace")
        workload = Workload(
            options.target, options.image, replicas, grace, options.webhook_secret or "", split
        )
        objects = manifests_for(declared, placement, workload, fence=options.fence)
    for warning in left_out(crd_manifests(declared, placement), own_classes(declared)):
        print(f"standfast: warning: {warning}", file=sys.stderr)
    sys.stdout.buffer.write(dump_documents(objects).encode())
    return 0


def _checked_replicas(options: argparse.Namespace) -> int:
    is_alone = options.election == "none"
    replicas: int = (1 if is_alone else 2) if options.replicas is None else options.replicas
    if replicas < 1 or (is_alone and replicas > 1):
        raise UsageError("--replicas must be 1 or more, and exactly 1 with --election none.")
    return replicas


def _check_flags(options: argparse.Namespace) -> None:
    if options.namespace is not None:
        check_namespace(options.namespace)
    if not options.crds_only and not re.fullmatch(r"[!-~]+", options.image or ""):
        raise UsageError(
            "Name the operator's image, as in --image example.com/widgets:1.0, or pass --crds-only."
        )
    if options.fence and options.election != "lease":
        raise UsageError("--fence reads the Lease. Leave out either it or --election.")
    if options.webhook_secret is not None and not is_dns_subdomain(options.webhook_secret):
        raise UsageError(f"{options.webhook_secret!r} cannot name a Secret.")
