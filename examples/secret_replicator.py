"""A SharedSecret kind that copies a Secret into each namespace with certain labels, and revokes the copies.

standfast run examples/secret_replicator.py --dev
kubectl create secret generic registry --from-literal token=example
kubectl apply -f examples/secret_replicator.yaml
kubectl label namespace kube-public example.com/registry=yes
"""

from standfast import Context, Model, Operator, Ref, Resource, Status
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Namespace, Secret


class SharedSecretSpec(Model):
    namespace: str
    name: str
    """The Secret to copy. The copies are named after the SharedSecret."""
    namespace_labels: dict[str, str]


class SharedSecretStatus(Status):
    copies: int = 0


class SharedSecret(Resource, group="example.com", version="v1", scope="Cluster"):
    """Whoever may write one can read any Secret, so leave that to the cluster's administrators."""

    spec: SharedSecretSpec
    status: SharedSecretStatus


operator = Operator("secret-replicator", plannable=True)


@operator.reconcile(
    SharedSecret,
    owns=[Secret],
    watches=[
        Ref(Secret, lambda shared: [(shared.spec.namespace, shared.spec.name)]),
        Ref(Namespace, labels=lambda shared: shared.spec.namespace_labels),
    ],
    prune=True,
)
async def replicate(shared: SharedSecret, ctx: Context) -> None:
    spec = shared.spec
    source = ctx.get(Secret, spec.name, namespace=spec.namespace)
    if source is None:  # returning, unlike raising, has every copy pruned
        shared.status.copies = 0
        ctx.condition("Ready", False, reason="NoSource", message=f"Create {spec.namespace}/{spec.name}.")
        return
    # A namespace that refuses its copy shows in Ready. The others are still served, and still pruned.
    copies = await ctx.apply_each(
        Secret(metadata=ObjectMeta(namespace=each.metadata.name), type=source.type, data=source.data)
        for each in ctx.list(Namespace, labels=spec.namespace_labels)
        if each.metadata.name != spec.namespace and not each.metadata.deletion_timestamp
    )
    shared.status.copies = len(copies)
