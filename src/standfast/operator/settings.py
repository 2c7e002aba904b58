"""How a replica runs: the flags of `standfast run`, which `operator.running()` takes as keywords."""

import contextlib
import dataclasses
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from standfast.client.selectors import EVERYTHING, Labels, Selector
from standfast.kinds.base.wire import Json
from standfast.leadership.lock import Timing
from standfast.leadership.settings import ElectionKind, LockSettings, check_namespace, new_identity
from standfast.operator import probes
from standfast.operator.declarations import Declarations
from standfast.operator.why import is_loopback
from standfast.reconcile.why.answers import names_of
from standfast.support.clock import require_seconds
from standfast.support.errors import UsageError


@dataclass(frozen=True)
class WebhookSettings:
    listener: socket.socket
    name: str  # of the webhook configurations
    certificates: Path | None = None  # none: our own
    on_convert: Callable[[list[Json]], object] | None = None  # for the test fixture


@dataclass(frozen=True)
class ReplicaSettings:
    lock: LockSettings
    namespaces: Sequence[str] = ()  # none: all
    selector: Selector = EVERYTHING
    grace: float = 25.0
    webhooks: WebhookSettings | None = None
    splits_children: bool = False  # they get the selector's labels, and only those that match are cached
    probes: socket.socket | None = None
    why: socket.socket | None = None
    shares: bool = False


@contextlib.contextmanager
def open_settings(
    declared: Declarations,
    *,
    namespace: str | Iterable[str] | None = None,
    selector: Labels | None = None,
    split_children: bool = False,
    share: bool = False,
    election: ElectionKind = "lease",
    lock_name: str | None = None,
    lock_namespace: str | None = None,
    identity: str | None = None,
    lease_duration: float = 15.0,
    renew_deadline: float = 10.0,
    retry_period: float = 2.0,
    grace: float = 25.0,
    listen: str | None = "auto",
    why_listen: str | None = "auto",
    webhook_listen: str = "auto",
    webhook_certs: str | os.PathLike[str] | None = None,
    webhook_name: str | None = None,
) -> Iterator[ReplicaSettings]:
    """Checks them, and listens on their ports for the length of the block."""
    namespaces = parse_namespaces(namespace)
    timing, labels = (
        Timing(lease_duration, renew_deadline, retry_period),
        parse_selector(selector, split_children),
    )
    if share:
        check_sharing(election, timing)
    name = declared.name if lock_name is None else lock_name
    lock = LockSettings(name, lock_namespace, election, new_identity(identity), timing)
    with contextlib.ExitStack() as ports:

        def open_port(address: str, in_pod: str, flag: str) -> socket.socket:
            if address in ("auto", ""):
                is_in_pod = os.environ.get("KUBERNETES_SERVICE_HOST") or os.environ.get("STANDFAST_POD_IP")
                address = in_pod if is_in_pod else "127.0.0.1:0"
            return ports.enter_context(probes.listen(*probes.parse_address(address), flag=flag))

        listener, webhooks = None if listen is None else open_port(listen, ":8080", "--listen"), None
        if declared.has_webhooks:
            port = open_port(webhook_listen, ":9443", "--webhook-listen")
            webhooks = WebhookSettings(
                port, webhook_name or declared.name, Path(webhook_certs) if webhook_certs else None
            )
        grace, why = require_seconds("grace", grace), None
        if why_listen not in (None, "none") and declared.kinds and (listener or why_listen != "auto"):
            why = ports.enter_context(
                _why_listener("127.0.0.1:0" if why_listen == "auto" else str(why_listen))
            )
            kinds = tuple(tuple(names_of(each)) for each in declared.kinds)
            lock = dataclasses.replace(lock, why_port=why.getsockname()[1], kinds=kinds)
        yield ReplicaSettings(lock, namespaces, labels, grace, webhooks, split_children, listener, why, share)


def check_sharing(election: str, timing: Timing) -> None:
    from standfast.leadership.sharing.rules import check_timing

    if election != "lease":
        raise UsageError(
            "--share needs the Lease election, since replicas agree on their parts in Leases that expire. "
            "Leave out one of the two."
        )
    check_timing(timing)


def _why_listener(address: str) -> socket.socket:
    host, port = probes.parse_address(f"127.0.0.1{address}" if address.startswith(":") else address)
    if not is_loopback(host):
        raise UsageError(
            f"--why-listen cannot be {address}: it has no authentication, so it stays on loopback. Give "
            "127.0.0.1:PORT, and reach it by a port forward."
        )
    return probes.listen(host, port, flag="--why-listen")


def parse_namespaces(namespace: str | Iterable[str] | None) -> list[str]:
    given = [namespace] if isinstance(namespace, str) else namespace or ()
    namespaces = list(dict.fromkeys(name.strip() for names in given for name in names.split(",")))
    for name in namespaces:
        check_namespace(name)
    return namespaces


def parse_selector(selector: Labels | None, split_children: bool) -> Selector:
    if not (parsed := Selector.parse(selector)) and split_children:
        raise UsageError("--split-children hands the labels of --selector down. Give a selector.")
    return parsed
