"""Prints all that a cluster needs to run an operator, or writes it as a Helm chart or a kustomize base.
It needs no cluster itself.
"""

import argparse
import contextlib
import re
import sys
from pathlib import Path

from standfast.cli import options as flags
from standfast.kinds.base.kind import is_dns_label, is_dns_subdomain
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import check_namespace
from standfast.support.errors import UsageError

_NO_IMAGE = "Name the operator's image, as in --image example.com/widgets:1.0, or pass --crds-only."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="TARGET", help="as for `run`, and as the image's working directory has it"
    )
    parser.add_argument("--image", help="has standfast and TARGET in it")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--crds-only", action="store_true", help="print the CRDs alone")
    form.add_argument("--helm", metavar="FOLDER", help="write a Helm chart there")
    form.add_argument("--kustomize", metavar="FOLDER", help="write a kustomize base there")
    parser.add_argument(
        "--values", action="append", default=[], metavar="FILE", help="the chart's values; may repeat"
    )
    parser.add_argument("-n", "--namespace", metavar="NAME", help="run in it and serve it alone, with Roles")
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="with -n: run there, but serve all"
    )
    parser.add_argument(
        "--fence", action="store_true", help="have the server refuse a former leader's writes"
    )
    parser.add_argument(
        "--openshift", action="store_true", help="name no user, so that OpenShift assigns one"
    )
    parser.add_argument("--replicas", type=int, metavar="COUNT", help="default: 2")
    parser.add_argument("--share", action="store_true", help="every replica serves a part of the objects")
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
    from standfast.deploy.manifests import crd_manifests, manifests_for, placement_for
    from standfast.deploy.packages.chart import chart_for
    from standfast.deploy.packages.folder import write_folder
    from standfast.deploy.packages.kustomize import base_for
    from standfast.deploy.values import known, overlaid, settings_for, with_files
    from standfast.deploy.workload import Workload
    from standfast.operator.settings import parse_selector
    from standfast.support.yaml_output import dump_documents

    _check_flags(options)
    settings = settings_for(options.election)
    values = with_files(settings, overlaid(settings.default, _values_of_flags(options)), options.values)
    if not options.crds_only and not values["image"]["repository"]:
        raise UsageError(_NO_IMAGE)
    with contextlib.redirect_stdout(sys.stderr):  # a `print` of the user's must not end up in the YAML
        declared = load_target(options.target)
    selector = parse_selector(options.selector, options.split_children)
    split = [f"--selector={selector}"] if selector else []
    split += ["--split-children"] if options.split_children else []
    if options.webhook_secret and not declared.has_webhooks:
        raise UsageError(f"{declared.name} has no webhooks. Leave out --webhook-secret.")
    grace, value = flags.duration(options, "grace"), known(settings, values)
    workload = Workload(options.target, grace, options.webhook_secret or "", split, bool(options.kustomize))
    placement = placement_for(options.namespace or "default", options.election, workload, value)
    objects = crd_manifests(declared, placement)
    for warning in left_out(objects, own_classes(declared)):
        print(f"standfast: warning: {warning}", file=sys.stderr)
    if options.helm:
        write_folder(Path(options.helm), chart_for(declared, options.election, workload, settings, values))
        return 0
    if not options.crds_only:
        objects = [
            each for part in manifests_for(declared, placement, workload, value).values() for each in part
        ]
    if options.kustomize:
        write_folder(Path(options.kustomize), base_for(objects))
    else:
        sys.stdout.buffer.write(dump_documents(objects).encode())
    return 0


def _values_of_flags(options: argparse.Namespace) -> Json:
    if not options.crds_only and not re.fullmatch(r"[!-~]*", options.image or ""):
        raise UsageError(_NO_IMAGE)
    name, _, digest = (options.image or "").partition("@")
    tagged = re.fullmatch(r"(.+):([^/:]+)", name)
    return {
        "image": {
            "repository": tagged[1] if tagged else name,
            "tag": tagged[2] if tagged else "",
            "digest": digest,
        },
        "replicas": _checked_replicas(options),
        "share": options.share,
        "allNamespaces": options.namespace is None or options.all_namespaces,
        "lockName": options.lock_name or "",
        "fence": {"enabled": options.fence},
        "openshift": options.openshift,
    }


def _checked_replicas(options: argparse.Namespace) -> int:
    is_alone = options.election == "none"
    replicas: int = (1 if is_alone else 2) if options.replicas is None else options.replicas
    if replicas < 1 or (is_alone and replicas > 1):
        raise UsageError("--replicas must be 1 or more, and exactly 1 with --election none.")
    return replicas


def _check_flags(options: argparse.Namespace) -> None:
    if options.namespace is not None:
        check_namespace(options.namespace)
    if "" in (options.helm, options.kustomize):
        raise UsageError("Name the folder to write, as in --helm chart.")
    if options.lock_name is not None and not is_dns_label(options.lock_name):
        raise UsageError("--lock-name also names the Deployment. Use lower-case letters, digits and '-'.")
    if options.fence and options.election != "lease":
        raise UsageError("--fence reads the Lease. Leave out either it or --election.")
    if options.share and options.election != "lease":
        raise UsageError("--share needs the Lease election. Leave out either it or --election.")
    if options.share and options.fence:
        raise UsageError("--fence lets only the lock's holder write. Leave out either it or --share.")
    if options.webhook_secret is not None and not is_dns_subdomain(options.webhook_secret):
        raise UsageError(f"{options.webhook_secret!r} cannot name a Secret.")
