"""Everything that a cluster needs to run an operator, in the order in which to apply it."""

from standfast.client.address import Key
from standfast.deploy.crd.definition import crds_of, own_classes
from standfast.deploy.crd.guard import guard_for, marked
from standfast.deploy.fence import fence_for
from standfast.deploy.rbac import Placement, rbac_for
from standfast.deploy.webhooks import webhook_configurations
from standfast.deploy.workload import Workload, service_name, workload_for
from standfast.kinds.base.wire import Json
from standfast.operator.declarations import Declarations
from standfast.operator.webhooks.certificates import CONFIGURATIONS, CRD, NAME_LABEL, SECRET, secret_name
from standfast.operator.webhooks.conversion import CONVERT_PATH, versions_of


def crd_manifests(declared: Declarations, placement: Placement) -> list[Json]:
    return crds_of(declared, own_classes(declared), lambda path: _reach(declared, placement, path))


def manifests_for(
    declared: Declarations, placement: Placement, workload: Workload, *, fence: bool
) -> list[Json]:
    name, home = placement.cluster_name(declared.name), placement.namespace
    served = [home] if placement.is_namespaced else []
    objects = [
        *rbac_for(declared, placement),
        *workload_for(declared, placement, workload),
        *webhook_configurations(declared, name, lambda path: _reach(declared, placement, path), served, home),
    ]
    if fence:
        exempt = []
        if declared.has_webhooks and placement.has_own_certificate:
            exempt = [(SECRET, secret_name(name)), *((kind, name) for kind in CONFIGURATIONS.values())]
            exempt += [(CRD, crd) for crd in versions_of(declared.converters)]
        objects += fence_for(Key(home, declared.name), Key(home, declared.name), exempt)
    crds, installation = crd_manifests(declared, placement), Key(home, declared.name)
    objects += guard_for(crds, installation)
    for each in objects:  # not the CRDs, which several operators may share
        each["metadata"]["labels"] = {NAME_LABEL: declared.name}
    return [*(marked(crd, installation) for crd in crds), *objects]


def _reach(declared: Declarations, placement: Placement, path: str) -> Json:
    name = service_name(declared.name, "convert" if path == CONVERT_PATH else "webhook")
    return {"service": {"name": name, "namespace": placement.namespace, "path": path}}
