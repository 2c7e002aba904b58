"""Flags that several commands share."""

import argparse
import os
from pathlib import Path

from standfast.leadership.lock import Timing
from standfast.leadership.settings import LockSettings, new_identity
from standfast.support.clock import parse_duration
from standfast.support.errors import UsageError


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cluster")
    group.add_argument("--kubeconfig", metavar="FILE", help="default: KUBECONFIG, in-cluster, ~/.kube/config")
    group.add_argument("--context", metavar="NAME", help="default: the kubeconfig's current context")


def add_election_flags(parser: argparse.ArgumentParser, *namespace_aliases: str) -> None:
    group = parser.add_argument_group("election")
    group.add_argument(
        "--election", choices=["lease", "for-life", "none"], default="lease", help="default: lease"
    )
    group.add_argument("--identity", metavar="NAME", help="default: POD_NAME, else the host name")
    group.add_argument(
        "--lock-namespace", *namespace_aliases, metavar="NAME", help="default: the Pod's, else the context's"
    )
    for flag, default, meaning in (
        ("--lease-duration", "15s", "how long a standby waits for a silent leader"),
        ("--renew-deadline", "10s", "how long a leader works on without a renewal"),
        ("--retry-period", "2s", "how often the lock is renewed"),
        ("--grace", "25s", "how long running work may take to finish at a stop"),
    ):
        group.add_argument(flag, metavar="TIME", default=default, help=f"{meaning} (default: {default})")


def add_split_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("splitting the objects between Deployments")
    group.add_argument("-l", "--selector", metavar="LABELS", help="serve only primaries with these labels")
    group.add_argument(
        "--split-children", action="store_true", help="label children alike, and cache only those"
    )
    group.add_argument("--lock-name", metavar="NAME", help="default: the operator's name")


def add_log_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("logs")
    group.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    group.add_argument(
        "--log-format", choices=["auto", "text", "json"], default="auto", help="auto: text on a terminal"
    )


def add_image_flag(parser: argparse.ArgumentParser, needs: str) -> None:
    parser.add_argument(
        "--image",
        action="append",
        default=[],
        metavar="IMAGE[=FOLDER]",
        help=f"with {needs}: run its containers in FOLDER (default: here), as your user; may repeat",
    )


def images(options: argparse.Namespace) -> dict[str, Path]:
    folders = {}
    for given in options.image:
        image, _, folder = given.partition("=")
        folders[image] = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (it never raises)
        if not image or not os.path.isdir(folders[image]):  # noqa: PTH112
            raise UsageError(
                f"--image {given}: name an image and a folder that exists, as in widgets:1.0=src."
            )
    return folders


def duration(options: argparse.Namespace, flag: str) -> float:
    try:
        return parse_duration(getattr(options, flag.replace("-", "_")))
    except UsageError as error:
        raise UsageError(f"--{flag}: {error}") from None


def lock_settings(options: argparse.Namespace, name: str) -> LockSettings:
    timing = Timing(
        *(duration(options, flag) for flag in ("lease-duration", "renew-deadline", "retry-period"))
    )
    return LockSettings(
        name, options.lock_namespace, options.election, new_identity(options.identity), timing
    )
