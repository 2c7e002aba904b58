"""Prints a Python module with typed classes for the CRDs in a file, or one on a cluster."""

import argparse
import asyncio
import os.path
import sys
from pathlib import Path

from standfast.cli import options as flags
from standfast.client.config.loading import load_config
from standfast.kinds.base.kind import is_dns_subdomain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "crd", metavar="CRD", help="a YAML or JSON file, or a name such as certificates.cert-manager.io"
    )
    parser.add_argument("--version", metavar="VERSION", help="of the kind (default: the storage version)")
    flags.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    from standfast.deploy.generate.reading import from_cluster, from_file
    from standfast.deploy.generate.source import module_for

    if _is_name_of_crd(options.crd):
        config = load_config(options.kubeconfig, options.context)
        definitions = [asyncio.run(from_cluster(config, options.crd, options.version))]
    else:
        definitions = from_file(Path(options.crd), options.version)
    sys.stdout.buffer.write(module_for(definitions).encode())
    return 0


def _is_name_of_crd(text: str) -> bool:
    """A CRD's name is a plural, and then a group with a dot in it."""
    is_like_file = text.endswith((".yaml", ".yml", ".json")) or os.path.lexists(text)
    return is_dns_subdomain(text) and text.count(".") >= 2 and not is_like_file
