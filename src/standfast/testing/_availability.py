"""Standing in for the kubelets that would make a Deployment available."""

import contextlib

from standfast.client import Client, Conflict, NotFound
from standfast.kinds.apps_v1 import Deployment
from standfast.kinds.core_v1 import Pod

_COUNTS = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")


async def write_status(client: Client, deployment: Deployment) -> Deployment | None:
    """Where no controller manager runs. `None` if the Deployment changed meanwhile."""
    meta = deployment.metadata
    status = {
        **dict.fromkeys(_COUNTS, deployment.spec.replicas),
        "observedGeneration": meta.generation,
        "conditions": [
            {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ],
    }
    patch = {"metadata": {"resourceVersion": meta.resource_version}, "status": status}
    try:
        return await client.patch(
            Deployment, meta.name, patch, namespace=meta.namespace, subresource="status"
        )
    except Conflict:
        return None


async def ready_pods(client: Client, deployment: Deployment) -> Deployment | None:
    """Where a controller manager keeps the Deployment's status. `None` until it has rolled out."""
    meta, spec, status = deployment.metadata, deployment.spec, deployment.status
    counts = (status.replicas, status.updated_replicas, status.available_replicas)
    if status.observed_generation == meta.generation and all((each or 0) == spec.replicas for each in counts):
        return deployment
    labels = spec.template.metadata.labels if spec.template and spec.template.metadata else None
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    for pod in await client.list(Pod, namespace=meta.namespace, labels=labels, fields="status.phase=Pending"):
        with contextlib.suppress(NotFound):
            await client.patch(Pod, pod.metadata.name, ready, namespace=meta.namespace, subresource="status")
    return None
