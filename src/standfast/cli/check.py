"""Runs COMMAND as replicas on a local control plane, and checks how it meets faults. Each replica gets
KUBECONFIG, POD_NAME and PORT; {kubeconfig}, {replica} and {port} in COMMAND are the same. Your own
cluster is not used.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from standfast.cli import options as flags
from standfast.support.errors import StandfastError, UsageError, require_extra
from standfast.support.logs import one_line
from standfast.support.process import SIGNALS
from standfast.support.waiting import running

if TYPE_CHECKING:
    from standfast.testing import Drills, Outcome

_DEFAULTS = {"timeout": "90s", "quiet": "2s", "most_kills": 20, "probes": "", "from": None, "assert": ""}
_MOST_JOBS = 4
_SLOWEST_FIRST = ("works", "dropped-event", "silent-watch", "edit", "upgrade", "sigkill", "delete")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--apply", metavar="FILE", action="append", required=True, help="CRDs and samples; may repeat"
    )
    parser.add_argument(
        "--only", metavar="DRILL", action="append", default=[], help="may repeat (default: all)"
    )
    parser.add_argument("--skip", metavar="DRILL", action="append", default=[], help="may repeat")
    parser.add_argument(
        "--expect-failure",
        metavar="DRILL",
        action="append",
        default=[],
        help="its failure does not count; may repeat",
    )
    parser.add_argument(
        "--edit", metavar="FILE", action="append", default=[], help="the samples after an edit; may repeat"
    )
    parser.add_argument("--from", metavar="'COMMAND'", help="the old version, for the upgrade drill")
    parser.add_argument(
        "--from-apply",
        metavar="FILE",
        action="append",
        default=[],
        help="its CRDs and samples, if they differ",
    )
    parser.add_argument(
        "--assert", metavar="'COMMAND'", help="a shell command that must pass in each end state"
    )
    parser.add_argument("--rbac", action="store_true", help="run as the ServiceAccount in the --apply files")
    parser.add_argument("--node", action="store_true", help="also run Pods, as processes of this machine")
    parser.add_argument(
        "--jobs", metavar="COUNT", type=int, help="drills side by side (default: a core each, up to 4)"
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
    require_extra("cluster", "rich")
    from standfast.testing import Drills
    from standfast.testing.drills import reports
    from standfast.testing.drills.runner import NoEndState, check_names

    program = options.program[1:] if options.program[:1] == ["--"] else options.program
    only, skipped, expected = (
        [name.strip() for given in flag for name in given.split(",")]
        for flag in (options.only, options.skip, options.expect_failure)
    )
    check_names([*only, *skipped, *expected])
    if not (names := [name for name in dict.fromkeys(only or Drills.names) if name not in skipped]):
        raise UsageError("--skip leaves no drill to run.")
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
        edit=options.edit,
        from_command=_words(getattr(options, "from")),
        from_apply=options.from_apply,
        assertion=getattr(options, "assert"),
        rbac=options.rbac,
        node=options.node,
        jobs=min(os.cpu_count() or 1, _MOST_JOBS, len(names)) if options.jobs is None else options.jobs,
    )

    def repeat(drill: str) -> str:
        return shlex.join(["standfast", "check", *_flags_of(options), "--only", drill, "--", *program])

    has_run = True
    try:
        outcomes = asyncio.run(_run_all(drills, names, strict=bool(only)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise StandfastError("Stopped before the drills were done.") from None  # which is no pass
    except NoEndState as error:
        print(f"standfast: {error}", file=sys.stderr)
        outcomes, expected, has_run = [error.outcome], [], False
    for path, write in writers:
        path.write_bytes(write(outcomes, repeat, expected))
    print(reports.as_text(outcomes, repeat, expected))
    return int(not has_run or any(map(reports.Report(outcomes, repeat, expected).is_red, outcomes)))


async def _run_all(drills: Drills, names: list[str], *, strict: bool) -> list[Outcome]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    if task := asyncio.current_task():
        SIGNALS.handle([signal.SIGTERM], lambda _: task.get_loop().call_soon_threadsafe(task.cancel))
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    outcomes, under_way = dict[str, "Outcome"](), list[str]()
    waiting = iter(sorted(names, key=lambda name: (*_SLOWEST_FIRST, name).index(name)))

    async def work_through() -> None:
        for name in waiting:
            under_way.append(name)
            progress.update(bar, description=", ".join(under_way))
            outcome = outcomes[name] = await drills.run(name, strict=strict)
            under_way.remove(name)
            progress.advance(bar)
            plainly = (
                f". {one_line(outcome.detail)}" if name == "works" and outcome.verdict != "passed" else ""
            )
            count = f"[{len(outcomes)}/{len(names)}]"
            console.print(f"{count} {name} ... {outcome.verdict} ({outcome.seconds:.0f} s){plainly}")

    console.print("Starting a local control plane, and running the operator without faults ...")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("without faults", total=len(names))
        async with drills, contextlib.AsyncExitStack() as stack:
            console.print(drills.baseline)
            lanes = [await stack.enter_async_context(running(work_through())) for _ in range(drills.jobs)]
            await asyncio.wait(lanes, return_when=asyncio.FIRST_EXCEPTION)
    return [outcomes[name] for name in names]


def _words(command: str | None) -> list[str] | None:
    try:
        return None if command is None else shlex.split(command)
    except ValueError as error:
        raise UsageError(f"--from cannot be read as a command: {error}. Check its quotes.") from None


def _flags_of(options: argparse.Namespace) -> list[str]:
    def flag(name: str) -> str:
        return f"--{name.replace('_', '-')}"

    return [
        *(
            f"{flag(name)}={path}"
            for name in ("apply", "edit", "from_apply")
            for path in getattr(options, name)
        ),
        *(
            f"{flag(name)}={value}"
            for name in _DEFAULTS
            if (value := getattr(options, name)) != _DEFAULTS[name]
        ),
        *(flag(name) for name in ("controller_manager", "rbac", "node") if getattr(options, name)),
        f"--seed={options.seed}",
    ]
