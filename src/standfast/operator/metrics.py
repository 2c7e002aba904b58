"""The metrics of a replica as a whole, read when they are scraped."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from standfast.client.transport import Transport
from standfast.leadership.election import Election


class LockMetrics(Collector):
    def __init__(self, lock_name: str, election: Election) -> None:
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
