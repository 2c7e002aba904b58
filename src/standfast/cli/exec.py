"""Waits for the lock, runs COMMAND while holding it, and then releases it."""

import argparse
import asyncio
import contextlib
import dataclasses
import logging
import os
import shutil
from pathlib import Path

from standfast.cli import options as flags
from standfast.client.config.loading import load_config
from standfast.client.environment import Environment
from standfast.leadership.lock import LockHeld
from standfast.support.errors import UsageError
from standfast.support.logs import configure_logging
from standfast.support.process import SIGNALS

log = logging.getLogger("standfast")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "standfast exec --name LOCK [options] -- COMMAND..."
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="COMMAND", help="with its arguments")
    parser.add_argument("--name", "--lock-name", required=True, metavar="LOCK", help="the lock's name")
    parser.add_argument("--no-wait", action="store_true", help="exit if the lock is held, as for a cron job")
    parser.add_argument(
        "--conflict-exit-code", type=int, metavar="N", help=f"that exit's status (default: {os.EX_TEMPFAIL})"
    )
    parser.add_argument("--listen", metavar="HOST:PORT", help="probes and metrics (default: none)")
    flags.add_cluster_flags(parser)
    flags.add_election_flags(parser, "-n", "--namespace")
    flags.add_log_flags(parser)


def run(options: argparse.Namespace) -> int:
    SIGNALS.interrupt()  # PID 1 would ignore SIGTERM

    from standfast.operator.command import CommandReplica
    from standfast.operator.probes import listen, parse_address

    configure_logging(options.log_level, options.log_format)
    command = _checked(options.program[1:] if options.program[:1] == ["--"] else options.program)
    lock, grace = flags.lock_settings(options, options.name), flags.duration(options, "grace")
    lock, status_if_held = dataclasses.replace(lock, waits=not options.no_wait), _status_if_held(options)
    config = load_config(options.kubeconfig, options.context)
    with listen(*parse_address(options.listen)) if options.listen else contextlib.nullcontext() as listener:

        async def serve() -> int:
            return await CommandReplica(command, lock, grace, Environment(config)).run(listener)

        try:
            return asyncio.run(serve())
        except LockHeld as held:
            log.info("The command is not run. %s", held)
            return status_if_held


def _status_if_held(options: argparse.Namespace) -> int:
    status: int | None = options.conflict_exit_code
    if status is None:
        return os.EX_TEMPFAIL
    if not (options.no_wait and 0 <= status <= 255):
        raise UsageError("--conflict-exit-code goes with --no-wait, and takes a number from 0 to 255.")
    return status


def _checked(command: list[str]) -> list[str]:
    """Now, since a standby might otherwise find out only on the day that it is needed."""
    if not command:
        raise UsageError(
            "There is no command. Give it last, as in: standfast exec --name report -- ./report.sh"
        )
    program = command[0]
    if shutil.which(program):
        return command
    if "/" in program and Path(program).is_file():
        raise UsageError(f"Cannot start {program!r}: it is not executable. Run chmod +x on it.")
    if Path(program).is_file():
        raise UsageError(
            f"Cannot start {program!r}: it is not on PATH. For this folder's, write ./{program}."
        )
    hint = "For a shell line, use: sh -c '...'" if " " in program else "Check its name and PATH."
    raise UsageError(f"Cannot start {program!r}: there is no such program. {hint}")
