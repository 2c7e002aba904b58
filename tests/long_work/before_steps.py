"""The operator of Stores as the first release would have it: its status knows no progress."""

from standfast import Model, Operator, Resource, Status
from standfast.kinds.core_v1 import ConfigMap


class StoreSpec(Model):
    version: str = "1"


class StoreStatus(Status):
    version: str = ""


class Store(Resource, group="test.standfast.dev", version="v1"):
    spec: StoreSpec
    status: StoreStatus


operator = Operator("widgets")


@operator.reconcile(Store, owns=[ConfigMap], prune=True)
async def handle(obj, ctx):
    if obj.spec.version == "replaced":
        obj.status = StoreStatus()
    obj.status.version = obj.spec.version
