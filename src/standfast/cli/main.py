"""Parses the command line, and turns errors into messages and exit statuses."""

import argparse
import sys
from collections.abc import Sequence

from standfast.cli import cluster
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import redact


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="standfast", description="Kubernetes operators that survive restarts, upgrades and shutdowns."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    cluster.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    try:
        status: int = options.command(options)
    except StandfastError as error:
        print(f"standfast: {redact(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 0
    return status
