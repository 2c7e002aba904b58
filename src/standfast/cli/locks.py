"""Lists Leases and leader-for-life locks. It changes nothing, unless told to repair."""

import argparse
import asyncio
import contextlib
import json
import sys
from collections.abc import Sequence
from datetime import datetime

from standfast.cli import options as flags
from standfast.client.address import Key
from standfast.client.api import Api
from standfast.client.config.loading import load_config
from standfast.client.errors import Forbidden
from standfast.client.http.transport import Transport
from standfast.kinds.base.kind import Kind, is_dns_subdomain
from standfast.leadership.for_life.store import read
from standfast.leadership.settings import check_lock_name, check_namespace
from standfast.leadership.survey import LockReport, repair, survey_for_life, survey_leases
from standfast.support import clock
from standfast.support.clock import format_duration
from standfast.support.errors import UsageError
from standfast.support.logs import one_line

_NAMESPACE = Kind("", "v1", "Namespace", "namespaces", "Cluster")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="show only this lock")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-n", "--namespace", metavar="NAME", help="default: the Pod's, else the context's")
    where.add_argument("-A", "--all-namespaces", action="store_true")
    parser.add_argument("-o", "--output", choices=["table", "json"], default="table")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--repair", metavar="NAME", help="clear this lock, if it is proved stale")
    instead.add_argument(
        "--fence", metavar="NAME", help="print a policy that admits only this Lease's holder"
    )
    parser.add_argument(
        "--service-account", metavar="[NAMESPACE/]NAME", help="with --fence: whose writes to fence"
    )
    flags.add_cluster_flags(parser)


def run(options: argparse.Namespace) -> int:
    if options.namespace is not None:
        check_namespace(options.namespace)
    if options.name is not None:
        check_lock_name(options.name)
        if options.repair is not None or options.fence is not None:
            raise UsageError(f"--repair and --fence name their own lock. Leave out {options.name}.")
    if options.repair is not None:
        check_lock_name(options.repair)
        if options.all_namespaces:
            raise UsageError("--repair clears one lock. Name its namespace with --namespace, not -A.")
    if options.output == "json" and (options.repair is not None or options.fence is not None):
        raise UsageError("-o json is for the list of locks. Leave it out with --repair and --fence.")
    if options.fence is not None or options.service_account is not None:
        return _print_fence(options)
    return asyncio.run(_run(options))


def _print_fence(options: argparse.Namespace) -> int:
    from standfast.deploy.policies import fence_for
    from standfast.support.yaml_output import dump_documents

    if options.fence is None or not options.service_account or options.all_namespaces:
        raise UsageError(
            "Name one Lease and its operator's account: --fence NAME --service-account NAME [-n NS]."
        )
    check_lock_name(options.fence)
    lease = Key(
        options.namespace or load_config(options.kubeconfig, options.context).namespace, options.fence
    )
    namespace, _, name = options.service_account.rpartition("/")
    check_namespace(namespace := namespace or lease.namespace)
    if not is_dns_subdomain(name):
        raise UsageError(f"{name!r} cannot name a ServiceAccount. Give NAME or NAMESPACE/NAME.")
    print(dump_documents(fence_for(lease, Key(namespace, name))), end="")
    return 0


async def _run(options: argparse.Namespace) -> int:
    config = load_config(options.kubeconfig, options.context)
    api = Api.over(Transport(config), timeout=15.0)
    namespace = "" if options.all_namespaces else options.namespace or config.namespace
    try:
        if options.repair is None:
            return await _list(api, namespace, options.name, as_json=options.output == "json")
        print(one_line(await repair(api, Key(namespace, options.repair))))
        return 0
    finally:
        await api.transport.close()


async def _list(api: Api, namespace: str, name: str | None, *, as_json: bool) -> int:
    reports: list[LockReport] = []
    status = 0
    for survey in (survey_leases, survey_for_life):
        try:
            reports += await survey(api, namespace, name)
        except Forbidden as error:  # the other kind is still worth showing
            print(f"standfast: {error}", file=sys.stderr)
            status = 1
    if namespace and not reports:
        await _require_namespace(api, namespace)
    where = f"namespace {namespace}" if namespace else "the cluster"
    if name and not reports and not status:
        raise UsageError(f"There is no lock {name} in {where}. `standfast locks -A` lists them.")
    reports.sort(key=lambda report: report.key)
    now = clock.wall_time()
    if as_json:
        print(json.dumps([_as_json(report, now) for report in reports], indent=2))
    elif reports:
        print(_as_table(reports, now, with_namespace=not namespace))
    elif not status:
        print(f"There are no locks in {where}.", file=sys.stderr)
    return status


async def _require_namespace(api: Api, name: str) -> None:
    """A list in a namespace that does not exist is merely empty."""
    with contextlib.suppress(Forbidden):  # whoever may see the locks need not be allowed this
        if await read(api, _NAMESPACE, Key("", name)) is None:
            raise UsageError(f"There is no namespace {name}. `kubectl get namespaces` lists them.")


def _as_json(report: LockReport, now: datetime) -> dict[str, object]:
    return {
        **report.key._asdict(),
        "election": report.election,
        "holder": report.holder,
        "since": clock.format_time(report.since),
        "ageSeconds": max(0, int((now - report.since).total_seconds())),
        "verdict": report.verdict,
        "reason": report.reason,
    }


def _as_table(reports: Sequence[LockReport], now: datetime, *, with_namespace: bool) -> str:
    rows = [["NAMESPACE", "NAME", "ELECTION", "HOLDER", "AGE", "VERDICT", "REASON"]]
    for each in reports:
        age = format_duration((now - each.since).total_seconds())
        cells = [*each.key, each.election, each.holder or "-", age, each.verdict, each.reason]
        rows.append([one_line(cell) for cell in cells])
    rows = rows if with_namespace else [row[1:] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
