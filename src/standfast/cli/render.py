"""Prints the manifests that a template folder renders for a config. It needs no cluster."""

import argparse
import asyncio
import sys
from pathlib import Path

from standfast.leadership.settings import check_namespace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="the folder with operator.yaml")
    parser.add_argument(
        "files", metavar="CONFIG.yaml", type=Path, nargs="+", help="configs, and what they take values from"
    )
    parser.add_argument(
        "-n",
        "--namespace",
        default="default",
        metavar="NAME",
        help="for objects that name none (default: default)",
    )


def run(options: argparse.Namespace) -> int:
    from standfast.controllers.templates.offline import render_files
    from standfast.support.yaml_output import dump_documents

    check_namespace(options.namespace)
    manifests = asyncio.run(render_files(options.folder, options.files, options.namespace))
    sys.stdout.buffer.write(dump_documents(manifests).encode())
    return 0
