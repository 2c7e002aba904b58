"""`/livez`, `/readyz` and `/metrics`, with the metrics of a replica as a whole."""

import errno
import os
import re
import socket
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import prometheus_client
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from standfast.client.http.transport import Transport
from standfast.operator.ports.pages import Page, Pages, serve_pages
from standfast.support.errors import UsageError
from standfast.support.redaction import redact

if TYPE_CHECKING:
    from standfast.leadership.election import Election
    from standfast.leadership.sharing.membership import Membership


class LockMetrics(Collector):
    def __init__(self, lock_name: str, election: "Election | Membership") -> None:
        self._lock_name = lock_name
        self._election = election

    def collect(self) -> Iterator[Metric]:
        for name, meaning, is_so in (
            ("leader_election_master_status", "1 while leading.", self._election.is_leading),
            (
                "standfast_lock_reachable",
                "1 while the lock can be read and written.",
                not self._election.problem,
            ),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=["name"])
            gauge.add_metric([self._lock_name], float(is_so))
            yield gauge


class RequestMetrics(Collector):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "rest_client_requests", "Requests to the API server.", labels=["code", "method", "host"]
        )
        host = urlsplit(self._transport.config.server).netloc
        for (method, code), count in self._transport.answers.copy().items():
            requests.add_metric([code, method, host], count)
        yield requests


_MOST_CONNECTIONS = 128


def parse_address(text: str, doing: str = "listen on") -> tuple[str, int]:
    """`HOST:PORT`. An empty host means every interface, or the Pod's own address under `standfast node`."""
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([^:\s/]*)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise UsageError(f"Cannot {doing} {text!r}. Write HOST:PORT, as in :8080, 127.0.0.1:0 or [::1]:8080.")
    return found[1] or found[2] or os.environ.get("STANDFAST_POD_IP", ""), int(found[3])


def listen(host: str, port: int, *, flag: str = "--listen") -> socket.socket:
    both_families = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both_families or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=both_families)
    except OSError as error:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror or str(error)
        raise UsageError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another address with {flag}; "
            "port 0 picks a free one."
        ) from None


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


async def serve_probes(
    listener: socket.socket,
    problems: Callable[[], list[str]],
    registry: CollectorRegistry,
    more: Pages | None = None,
) -> None:
    """Until cancelled. Liveness never fails: a stuck replica ends itself, and a draining one must live."""

    def readyz(_: SplitResult) -> Page:
        found = problems()
        text = redact("\n".join(found or ["ok"])) + "\n"
        return Page(text.encode(), status=HTTPStatus.SERVICE_UNAVAILABLE if found else HTTPStatus.OK)

    def metrics(_: SplitResult) -> Page:
        # The default registry has the process's own metrics, and any that the user defined.
        body = b"".join(map(prometheus_client.generate_latest, (registry, prometheus_client.REGISTRY)))
        return Page(body, "text/plain; version=0.0.4; charset=utf-8")

    pages: Pages = {"/livez": lambda _: Page(b"ok\n"), "/readyz": readyz, "/metrics": metrics, **(more or {})}
    # The kubelet gives a probe one second, so a flood must not be waited for.
    await serve_pages(listener, pages, most=_MOST_CONNECTIONS, patience=0.05)
