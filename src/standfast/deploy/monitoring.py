"""What has the Prometheus operator scrape one installation, and alert on it."""

import re
from pathlib import Path

from standfast.deploy.late import given, text
from standfast.deploy.rbac import Placement
from standfast.deploy.values import Value
from standfast.deploy.workload import manifest
from standfast.kinds.base.wire import Json
from standfast.operator.webhooks.certificates import NAME_LABEL
from standfast.support.yaml_files import read_documents

_API_VERSION = "monitoring.coreos.com/v1"
_METRIC = re.compile(r"\b(standfast_\w+|leader_election_\w+)")


def service_monitor_for(name: str, placement: Placement, value: Value) -> Json:
    endpoint = {"port": "metrics", **given(interval=value("serviceMonitor.interval"))}
    spec = {"selector": {"matchLabels": {NAME_LABEL: name}}, "endpoints": [endpoint]}
    monitor = manifest(_API_VERSION, "ServiceMonitor", name, placement, spec)
    monitor["metadata"]["labels"] = value("serviceMonitor.labels")
    return monitor


def alerts_for(name: str, placement: Placement, value: Value) -> Json:
    """Narrowed to this installation, or each one's rules would also fire for all the others."""
    spec = read_documents(Path(__file__).with_name("alerts.yaml"))[0].data()
    ours = ('{namespace="', placement.namespace, '",name="', name, '"}')
    for rule in (rule for group in spec["groups"] for rule in group["rules"]):
        pieces = enumerate(_METRIC.split(rule["expr"]))
        rule["expr"] = text(*(part for index, piece in pieces for part in (piece, *ours * (index % 2))))
    alerts = manifest(_API_VERSION, "PrometheusRule", name, placement, spec)
    alerts["metadata"]["labels"] = value("alerts.labels")
    return alerts
