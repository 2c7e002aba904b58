"""The operator that is soaked: children that it applies, adopts and prunes, a status and a finalizer."""

import asyncio
import contextlib

from standfast import Context, Model, Operator, Resource, Status
from standfast.client import NotFound
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import ConfigMap, Secret, Service, ServicePort, ServiceSpec


class TallySpec(Model):
    edit: int
    secrets: int
    keep: bool
    """Its children are to outlive it."""


class TallyStatus(Status):
    edit: int = 0


class Tally(Resource, group="soak.example.com", version="v1", plural="tallies"):
    spec: TallySpec
    status: TallyStatus


operator = Operator("tallies")


@operator.reconcile(Tally, owns=[ConfigMap, Service, Secret], prune=True, resync=5)
async def serve(tally: Tally, ctx: Context) -> None:
    name, spec = tally.metadata.name, tally.spec
    if spec.keep:
        await asyncio.sleep(2)  # room for a deletion in mid-pass
    await ctx.apply(ConfigMap(data={"edit": str(spec.edit), f"only-in-{spec.edit}": "yes"}), adopt=True)
    ports = [ServicePort(name="http", port=80)]
    await ctx.apply(Service(spec=ServiceSpec(cluster_ip="None", ports=ports)), adopt=True)
    for number in range(spec.secrets):
        await ctx.create_once(Secret(metadata=ObjectMeta(name=f"{name}.{number}")))
    tally.status.edit = spec.edit


@operator.finalize(Tally)
async def clean_up(tally: Tally, ctx: Context) -> None:
    if not tally.spec.keep:
        with contextlib.suppress(NotFound):
            await ctx.client.delete(ConfigMap, tally.metadata.name)
