"""Steps that the tests of this folder share."""

import asyncio
import uuid

from standfast.client.errors import NotFound
from standfast.kinds import ObjectMeta
from standfast.kinds.base.resource import OwnerReference, kind_of
from standfast.kinds.core_v1 import ConfigMap
from standfast.kinds.events_v1 import Event
from standfast.testing.replica import eventually
from tests.harness.in_process import settled
from tests.harness.widgets import Widget, widget


class Gate:
    """Stops the first pass that reaches it, until the test opens it."""

    def __init__(self):
        self.reached = asyncio.Event()
        self.open = asyncio.Event()

    async def wait(self):
        if not self.reached.is_set():
            self.reached.set()
            await self.open.wait()


def config_map(name="", owner=None, **data):
    references = [reference_to(owner)] if owner else []
    return ConfigMap(metadata=ObjectMeta(name=name, owner_references=references), data=data)


def reference_to(owner):
    kind, meta = kind_of(type(owner)), owner.metadata
    return OwnerReference(
        api_version=kind.api_version, kind=kind.name, name=meta.name, uid=meta.uid, controller=True
    )


def owners_of(obj):
    return [each.name for each in obj.metadata.owner_references]


def conditions_of(obj):
    return {each.type: each.status for each in obj.status.conditions}


async def edit(client, name="one", reason="Reconciled", **spec):
    """Changes a Widget's spec, and returns it once that is served."""
    await client.patch(Widget, name, {"spec": spec})
    return await settled(client, name, reason)


async def barrier(client, reason="Reconciled", labels=None):
    """Serves a new Widget. By then, any pass that earlier changes to Widgets bring has started."""
    name = f"barrier-{uuid.uuid4().hex[:8]}"
    await client.create(widget(name, labels))
    await settled(client, name, reason)


async def find(client, kind, name="one"):
    try:
        return await client.get(kind, name)
    except NotFound:
        return None


async def once(client, kind, name, test):
    """The object, once it exists and passes the test."""

    async def look():
        obj = await find(client, kind, name)
        return obj if obj and test(obj) else None

    return await eventually(look, f"{kind.__name__} {name}", timeout=10)


async def gone(client, kind, name="one"):
    async def look():
        return await find(client, kind, name) is None

    await eventually(look, f"{kind.__name__} {name} to go", timeout=10)


async def until(condition):
    return await eventually(condition, timeout=10, pause=0.005)


async def events(client):
    return await until(lambda: client.list(Event))
