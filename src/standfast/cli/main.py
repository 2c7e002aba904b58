"""Parses the command line, and turns errors into messages and exit statuses."""

import argparse
import os
import sys
from collections.abc import Sequence

from standfast.cli import check, cluster, demo, generate, locks, manifests, new, node, plan, render, run, why
from standfast.cli import exec as exec_
from standfast.support.errors import StandfastError, UsageError
from standfast.support.redaction import redact

# Each module has `add_arguments` and `run`, and its docstring is the command's description.
_COMMANDS = {
    demo: "replay the incidents on a local cluster",
    new: "start an operator project",
    run: "run an operator",
    why: "show what woke an object's last passes, and what they wrote",
    plan: "show what an operator's code would do to the cluster",
    exec_: "run any program only while leading",
    locks: "show who holds each lock, and which are stuck",
    render: "print what a template folder renders",
    generate: "print typed classes for someone else's CRD",
    manifests: "print an operator's CRDs, RBAC and Deployment",
    node: "run Pods as host processes",
    cluster: "keep a local control plane up",
    check: "run fault drills on any operator",
}


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print("standfast", version("standfast"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="standfast", description="Kubernetes operators that survive restarts, upgrades and shutdowns."
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module, summary in _COMMANDS.items():
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    try:
        status: int = options.command(options)
    except StandfastError as error:
        print(f"standfast: {redact(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 0
    return status
