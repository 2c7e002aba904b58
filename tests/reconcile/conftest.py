import asyncio

import pytest

from standfast import Operator
from standfast.deploy.install import install_crds
from tests.reconcile.samples import GADGET_CRD


@pytest.fixture
def operator():
    return Operator("widgets")


class Lag:
    """Holds back the watch events of one resource."""

    def __init__(self, proxy):
        self._proxy = proxy
        self._released = asyncio.Event()

    def hold(self, plural):
        async def on_event(request, event):
            if request.path.endswith(f"/{plural}"):
                await self._released.wait()
            return event

        self._proxy.on_event = on_event

    def release(self):
        self._released.set()


@pytest.fixture
def lag(proxy):
    return Lag(proxy)


@pytest.fixture
async def gadgets(client):
    await install_crds(client, [GADGET_CRD])
