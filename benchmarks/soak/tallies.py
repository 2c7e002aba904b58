"""The operator that is soaked: a child, a status and a finalizer."""

import contextlib

from standfast import Context, Model, Operator, Resource, Status
from standfast.client import NotFound
from standfast.kinds.core_v1 import ConfigMap


class TallySpec(Model):
    edit: int


class TallyStatus(Status):
    edit: int = 0


class Tally(Resource, group="soak.example.com", version="v1", plural="tallies"):
    spec: TallySpec
    status: TallyStatus


operator = Operator("tallies")


@operator.reconcile(Tally, owns=[ConfigMap], resync=5)
async def serve(tally: Tally, ctx: Context) -> None:
    await ctx.apply(ConfigMap(data={"edit": str(tally.spec.edit)}))
    tally.status.edit = tally.spec.edit


@operator.finalize(Tally)
async def clean_up(tally: Tally, ctx: Context) -> None:
    with contextlib.suppress(NotFound):
        await ctx.client.delete(ConfigMap, tally.metadata.name)
