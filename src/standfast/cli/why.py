"""Shows an object's last passes: what woke each, what it wrote and how it ended. And what comes next."""

from __future__ import annotations

import argparse
import asyncio
import sys
from typing import TYPE_CHECKING

import msgspec

from standfast.cli import options as flags
from standfast.client.api import Api
from standfast.client.config.loading import load_config
from standfast.client.http.transport import Transport
from standfast.leadership.settings import check_lock_name, check_namespace
from standfast.support.errors import StandfastError, UsageError
from standfast.support.logs import one_line

if TYPE_CHECKING:
    from standfast.reconcile.why.answers import Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "object",
        nargs="?",
        default="",
        metavar="KIND/NAME",
        help="without NAME: the busiest and the failing objects",
    )
    parser.add_argument("-n", "--namespace", metavar="NAME", help="the object's (default: the context's)")
    parser.add_argument(
        "--at", metavar="HOST:PORT", help="a replica's --why-listen (default: find the leader)"
    )
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text")
    parser.add_argument(
        "--lock-namespace", metavar="NAME", help="where to look for the leader (default: all)"
    )
    parser.add_argument(
        "--lock-name", metavar="NAME", help="which operator to ask (default: each that serves KIND)"
    )
    flags.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    from standfast.why.report import lines_of

    for namespace in filter(None, (options.namespace, options.lock_namespace)):
        check_namespace(namespace)
    if options.lock_name is not None:
        check_lock_name(options.lock_name)
    answers = asyncio.run(_ask(options))
    for index, answer in enumerate(answers):
        if options.output == "json":  # one document for each leader
            print(msgspec.json.format(msgspec.json.encode(answer)).decode())
        else:
            print("\n" * bool(index) + "\n".join(map(one_line, lines_of(answer))))
    return 0


async def _ask(options: argparse.Namespace) -> list[Answer]:
    from standfast.operator.probes import parse_address
    from standfast.why.asking import ask_at, ask_leaders

    kind, slash, name = options.object.partition("/")
    if slash and not (kind and name):
        raise UsageError(f"{options.object!r} names no object. Write KIND/NAME, as in widget/hello.")
    query = {
        "kind": kind,
        "name": name,
        "namespace": options.namespace or (_usual_namespace(options) if name else ""),
    }
    if options.at:
        host, port = parse_address(options.at, "ask at")
        advice = "Give the address that the replica logs at its start, or leave out --at."
        if (answer := await ask_at(host or "127.0.0.1", port, query, advice)).error:
            raise UsageError(one_line(answer.error))
        return [answer]
    api = Api.over(Transport(load_config(options.kubeconfig, options.context)), timeout=15.0)
    try:
        answers, missed = await ask_leaders(api, query, options.lock_namespace, options.lock_name)
    finally:
        await api.transport.close()
    for error in missed:
        print(f"standfast: One leader is left out. {one_line(str(error))}", file=sys.stderr)
    return answers


def _usual_namespace(options: argparse.Namespace) -> str:
    try:
        return load_config(options.kubeconfig, options.context).default_namespace
    except StandfastError:
        if not options.at:  # which needs no cluster
            raise
        return "default"
