"""Replays the incidents with real replicas on a local cluster, and checks the outcome."""

import argparse

from standfast.support.errors import UsageError, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("only", nargs="*", metavar="REPLAY", help="run only these (default: all)")


def run(options: argparse.Namespace) -> int:
    require_extra("all", "rich", "cryptography", "jinja2", "jsonschema", "dbus_fast", "grpclib")
    from standfast.demo.show import REPLAYS, show

    if unknown := [name for name in options.only if name not in REPLAYS]:
        raise UsageError(f"There is no replay called {unknown[0]!r}. Choose from: {', '.join(REPLAYS)}.")
    return show([REPLAYS[name] for name in options.only or REPLAYS])
