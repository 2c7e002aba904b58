"""Everything that a cluster needs to run an operator, in the order in which to apply it."""

from typing import Any

from standfast.client.address import Key
from standfast.deploy.crd.definition import crds_of, own_classes
from standfast.deploy.late import either, given, items_of, merged, named, negated, text, when
from standfast.deploy.monitoring import alerts_for, service_monitor_for
from standfast.deploy.policies import fence_for, guard_for, marks_of
from standfast.deploy.rbac import Placement, rbac_for
from standfast.deploy.values import Value
from standfast.deploy.webhooks import webhook_configurations
from standfast.deploy.workload import Workload, deployment_for, network_policy_for, service_name, services_for
from standfast.kinds.base.wire import Json
from standfast.leadership.settings import ElectionKind
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS, CRD, NAME_LABEL, SECRET, SECRET_SUFFIX
from standfast.operator.webhooks.conversion import CONVERT_PATH, versions_of


def placement_for(namespace: Any, election: ElectionKind, workload: Workload, value: Value) -> Placement:
    listed = named("listed", value("namespaces"))
    is_namespaced = named("isNamespaced", either(listed, negated(value("allNamespaces"))))
    return Placement(
        namespace,
        is_namespaced,
        election,
        not workload.webhook_secret,
        listed,
        value("lockName"),
        value("share"),
    )


def crd_manifests(declared: Declarations, placement: Placement) -> list[Json]:
    return crds_of(declared, own_classes(declared), lambda path: _reach(declared, placement, path))


def manifests_for(
    declared: Declarations, placement: Placement, workload: Workload, value: Value
) -> dict[str, list[Any]]:
    """By topic."""
    name, home = placement.name(declared.name), placement.namespace
    installation, crds = Key(home, name), crd_manifests(declared, placement)
    topics = {
        "rbac": rbac_for(declared, placement),
        "services": services_for(declared, placement),
        "deployment": deployment_for(declared, placement, workload, value),
        "webhooks": webhook_configurations(
            declared,
            placement.cluster_name(declared.name),
            lambda path: _reach(declared, placement, path),
            placement.served,
            installation,
        ),
        "fence": when(value("fence.enabled"), _fence(declared, placement)),
        "crd-guard": guard_for(crds, installation),
        "network-policy": when(
            value("networkPolicy.enabled"), [network_policy_for(declared, placement, value)]
        ),
        "monitoring": [
            *when(value("serviceMonitor.enabled"), [service_monitor_for(name, placement, value)]),
            *when(value("alerts.enabled"), [alerts_for(name, placement, value)]),
        ],
    }
    labels, annotations = value("labels"), value("annotations")
    for each in items_of(part for parts in topics.values() for part in parts):
        metadata = each["metadata"]
        own = [metadata["labels"]] if "labels" in metadata else []
        metadata |= {"labels": merged(labels, *own, {NAME_LABEL: name}), **given(annotations=annotations)}
    for crd in crds:  # without the name's label, as several operators may share them
        crd["metadata"] |= {
            **given(labels=labels),
            "annotations": merged(annotations, marks_of(crd, installation)),
        }
    return {"crds": when(value("crds.enabled"), crds), **topics}


def _fence(declared: Declarations, placement: Placement) -> list[Json]:
    name, exempt = placement.cluster_name(declared.name), []
    if declared.has_webhooks and placement.has_own_certificate:
        exempt = [(SECRET, text(name, SECRET_SUFFIX)), *((kind, name) for kind in CONFIGURATIONS.values())]
        exempt += [(CRD, crd) for crd in versions_of(declared.converters)]
    installation = Key(placement.namespace, placement.name(declared.name))
    return fence_for(installation, installation, exempt, also_renamed=True)


def _reach(declared: Declarations, placement: Placement, path: str) -> Json:
    name = service_name(placement.name(declared.name), "convert" if path == CONVERT_PATH else "webhook")
    return {"service": {"name": name, "namespace": placement.namespace, "path": path}}
