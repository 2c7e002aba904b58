"""A kind that stores progress, and steps that this folder's tests share."""

from standfast import Model, Progress, Resource
from standfast.kinds import ObjectMeta
from tests.harness import in_process
from tests.harness.widgets import GROUP
from tests.reconcile import steps


class StoreSpec(Model):
    version: str = "1"
    seconds: float | None = None
    script: str = ""


class StoreStatus(Progress):
    version: str = ""
    note: str = ""


class Store(Resource, group=GROUP, version="v1"):
    spec: StoreSpec
    status: StoreStatus


def store(name="one", labels=None, finalizers=(), **spec):
    metadata = ObjectMeta(name=name, labels=labels or {}, finalizers=list(finalizers))
    return Store(metadata=metadata, spec=StoreSpec(**spec))


async def settled(client, name="one", reason="Reconciled"):
    return await in_process.settled(client, name, reason, Store)


async def edit(client, name="one", reason="Reconciled", **spec):
    await client.patch(Store, name, {"spec": spec})
    return await settled(client, name, reason)


async def once(client, test, name="one"):
    return await steps.once(client, Store, name, test)


def condition(obj, type_):
    return next((each for each in obj.status.conditions if each.type == type_), None)


def sample(replica, metric, **labels):
    return replica.registry.get_sample_value(metric, {"controller": "store", **labels})
