"""Shows what this code would do to the cluster: one pass over each object, with every write a dry run."""

from __future__ import annotations

import argparse
import contextlib
import logging
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from standfast.cli import options as flags
from standfast.client.address import Key
from standfast.kinds.base.kind import is_dns_label, is_dns_subdomain
from standfast.support import clock
from standfast.support.errors import UsageError, require_extra

if TYPE_CHECKING:
    from standfast.plan.planner import Plan

_TIME_TO_EXIT = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="as for `standfast run`")
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text")
    parser.add_argument(
        "--exit-code", action="store_true", help="exit 1 if anything would change, or is unknown"
    )
    parser.add_argument("--all", action="store_true", help="list every object and value")
    parser.add_argument(
        "--assume-safe", action="store_true", help="plan an operator that lacks plannable=True"
    )
    parser.add_argument(
        "--timeout", metavar="TIME", default="30s", help="for each pass, and the lifespan (default: 30s)"
    )
    parser.add_argument(
        "--service-account",
        metavar="NAMESPACE/NAME",
        help="whose rights to check (default: by the operator's name)",
    )
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], help="default: no log")
    group = parser.add_argument_group("which objects, as for `standfast run`")
    group.add_argument(
        "-n", "--namespace", action="append", default=[], metavar="NAME", help="may repeat (default: all)"
    )
    group.add_argument("-l", "--selector", metavar="LABELS")
    group.add_argument("--split-children", action="store_true")
    flags.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    from standfast.support.process import SIGNALS, exit_after, exit_now

    if options.output == "text":
        require_extra("plan", "rich")
    # Nothing needs undoing, and a KeyboardInterrupt inside a handler would fail only its pass.
    SIGNALS.handle([signal.SIGINT], lambda _: exit_now("Interrupted.", 130))
    status = 1
    try:
        with contextlib.redirect_stdout(sys.stderr):  # handlers may print
            plan = _plan(options)
        _print(plan, options)
        status = int(options.exit_code and not plan.is_empty)
    finally:
        exit_after(_TIME_TO_EXIT, "Exiting without waiting for stray threads.", status)
    return status


def _print(plan: Plan, options: argparse.Namespace) -> None:
    import msgspec

    if options.output == "json":
        print(msgspec.json.format(msgspec.json.encode(plan)).decode())
    else:
        from rich.console import Console

        from standfast.plan.report import lines_of

        console = Console(highlight=False, soft_wrap=True)
        for line in lines_of(plan, shows_all=options.all):
            console.print(line)
    sys.stdout.flush()


def _plan(options: argparse.Namespace) -> Plan:
    import uvloop

    from standfast.cli.target import load_target
    from standfast.client.config.loading import load_config
    from standfast.client.environment import Environment
    from standfast.client.http.request import Request
    from standfast.operator.settings import parse_namespaces, parse_selector
    from standfast.plan.dry_runs import DryRuns
    from standfast.plan.planner import Planner, PlanSettings
    from standfast.support.clock import require_seconds
    from standfast.support.logs import configure_logging

    configure_logging(options.log_level or "critical", "text")
    logging.disable(logging.NOTSET if options.log_level else logging.CRITICAL)
    settings = PlanSettings(
        parse_namespaces(options.namespace),
        parse_selector(options.selector, options.split_children),
        options.split_children,
        require_seconds("--timeout", flags.duration(options, "timeout")),
        _account(options.service_account),
    )
    Request.stand_in = dry_runs = DryRuns()  # for good, and before any of the user's code runs
    declared = load_target(options.target)
    if not (declared.is_plannable or options.assume_safe):
        raise UsageError(
            f"A plan runs the handlers and the lifespan of {declared.name}, and holds back only what they do "
            "through standfast. If they change other things only in steps, or where ctx.planning is false, "
            f'say so with Operator("{declared.name}", plannable=True), or give --assume-safe.'
        )
    environment = Environment(load_config(options.kubeconfig, options.context))
    with _progress() as on_progress:
        # Not `uvloop.run`, which would wait at its end for a handler that ignores its timeout.
        return uvloop.new_event_loop().run_until_complete(
            Planner(declared, settings, environment, dry_runs, on_progress).run()
        )


def _account(text: str | None) -> Key | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    if not (is_dns_label(namespace) and is_dns_subdomain(name)):
        raise UsageError(f"--service-account takes NAMESPACE/NAME, as in shop/widgets, not {text!r}.")
    return Key(namespace, name)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """One line that is rewritten on a terminal, and elsewhere a line every few seconds."""
    is_terminal = sys.stderr.isatty()
    pause = 0.1 if is_terminal else 5.0
    due = clock.now() + pause

    def show(done: int, total: int) -> None:
        nonlocal due
        if clock.now() >= due:
            due = clock.now() + pause
            print(
                f"Planned {done:,} of {total:,} objects.", end="\r" if is_terminal else "\n", file=sys.stderr
            )

    try:
        yield show
    finally:
        print("\x1b[K" if is_terminal else "", end="", file=sys.stderr, flush=True)
