"""Runs COMMAND as replicas on a local control plane, and checks how it meets faults. Each replica gets
KUBECONFIG, POD_NAME and PORT; {kubeconfig}, {replica} and {port} in COMMAND are the same. Your own
cluster is not used.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from standfast.cli import options as flags
from standfast.support.errors import StandfastError, UsageError
from standfast.support.process import SIGNALS

if TYPE_CHECKING:
    from standfast.testing import Drills, Outcome

_DEFAULTS = {"timeout": "90s", "quiet": "2s", "most_kills": 20, "probes": ""}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply", metavar="FILE", action="append", required=True, help="CRDs and samples; may repeat"
    )
    parser.add_argument(
        "--only", metavar="DRILL", action="append", default=[], help="may repeat (default: all)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the choices that drills make (default: 0)")
    parser.add_argument("--probes", metavar="ADDRESS", help="where /readyz is, as in 127.0.0.1:{port}")
    parser.add_argument("--timeout", metavar="TIME", help="to reach the end state (default: 90s)")
    parser.add_argument("--quiet", metavar="TIME", help="without change, to count as done (default: 2s)")
    parser.add_argument(
        "--most-kills", metavar="COUNT", type=int, help="writes to try SIGKILL after (default: 20)"
    )
    parser.add_argument("--controller-manager", action="store_true", help="also run kube-controller-manager")
    for form, what in (("junit", "JUnit XML"), ("json", "JSON"), ("html", "a timeline as one web page")):
        parser.add_argument(f"--{form}", metavar="FILE", type=Path, help=f"also write {what}")
    parser.add_argument("program", metavar="-- COMMAND", nargs=argparse.REMAINDER)
    parser.set_defaults(**_DEFAULTS)


def run(options: argparse.Namespace) -> int:
    from standfast.testing import Drills
    from standfast.testing.drills import reports
    from standfast.testing.drills.runner import check_names

    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    names = [name.strip() for given in options.only for name in given.split(",")] or list(Drills.names)
    check_names(names)
    asked = [
        (options.junit, reports.as_junit),
        (options.json, reports.as_json),
        (options.html, reports.as_html),
    ]
    writers = [(path, write) for path, write in asked if path]
    if len({path.resolve() for path, _ in writers}) < len(writers):
        raise UsageError("Two reports would go to the same file. Give each a file of its own.")
    for path, _ in writers:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise UsageError(f"Cannot write {path}. Name a file in a folder that exists.")
    drills = Drills(
        program,
        apply=options.apply,
        probes=options.probes,
        seed=options.seed,
        timeout=flags.duration(options, "timeout"),
        quiet=flags.duration(options, "quiet"),
        most_kills=options.most_kills,
        controller_manager=options.controller_manager,
    )
    try:
        outcomes = asyncio.run(_run_all(drills, names))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise StandfastError("Stopped before the drills were done.") from None  # which is no pass

    def repeat(drill: str) -> str:
        return shlex.join(["standfast", "check", *_flags_of(options), "--only", drill, "--", *program])

    for path, write in writers:
        path.write_bytes(write(outcomes, repeat))
    print(reports.as_text(outcomes, repeat))
    return int(any(each.verdict == "failed" for each in outcomes))


async def _run_all(drills: Drills, names: list[str]) -> list[Outcome]:
    outcomes = []
    if task := asyncio.current_task():
        SIGNALS.handle([signal.SIGTERM], lambda _: task.get_loop().call_soon_threadsafe(task.cancel))
    print("Starting a local control plane, and running the operator without faults ...", file=sys.stderr)
    async with drills:
        print(drills.baseline, file=sys.stderr)
        for number, name in enumerate(names, 1):
            print(f"[{number}/{len(names)}] {name} ... ", end="", file=sys.stderr, flush=True)
            outcomes.append(outcome := await drills.run(name))
            print(f"{outcome.verdict} ({outcome.seconds:.0f} s)", file=sys.stderr)
    return outcomes


def _flags_of(options: argparse.Namespace) -> list[str]:
    changed = [
        f"--{name.replace('_', '-')}={value}"
        for name in _DEFAULTS
        if (value := getattr(options, name)) != _DEFAULTS[name]
    ]
    manager = ["--controller-manager"] if options.controller_manager else []
    return [*(f"--apply={path}" for path in options.apply), *changed, *manager, f"--seed={options.seed}"]
