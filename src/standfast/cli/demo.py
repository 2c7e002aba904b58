"""`standfast demo`."""

from __future__ import annotations

import argparse

from standfast.support.errors import UsageError


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "demo",
        help="replay the incidents on a local cluster",
        description="Replays the incidents with real replicas on a local cluster, and checks the outcome.",
    )
    parser.add_argument("only", nargs="*", metavar="REPLAY", help="run only these (default: all)")
    parser.set_defaults(command=run)


def run(options: argparse.Namespace) -> int:
    from standfast.support.errors import require_extra

    require_extra("all", "rich", "cryptography", "jinja2", "jsonschema", "dbus_fast", "grpclib")
    from standfast.demo.show import REPLAYS, show

    if unknown := [name for name in options.only if name not in REPLAYS]:
        raise UsageError(f"There is no replay called {unknown[0]!r}. Choose from: {', '.join(REPLAYS)}.")
    return show([REPLAYS[name] for name in options.only or REPLAYS])
