import asyncio
import contextlib
import dataclasses

import pytest

from standfast.cache.cache import Cache
from standfast.client.api import Api
from standfast.client.config.loading import load_config
from standfast.client.http.transport import Transport
from standfast.client.typed import BorrowedClient
from standfast.support.waiting import running


class Process:
    """A cache, and a client whose writes enter it."""

    def __init__(self, kubeconfig, namespaces, stack):
        api = Api.over(Transport(load_config(kubeconfig)), field_manager="ours")
        stack.push_async_callback(api.transport.close)
        self.cache = Cache(api, namespaces)
        self.client = BorrowedClient(dataclasses.replace(api, after_write=self.cache.record), namespaces[0])
        self._stack = stack

    async def start(self, work=None):
        await self._stack.enter_async_context(running(work or self.cache.run()))

    async def sync(self):
        await self.start()
        await asyncio.wait_for(self.cache.synced(), 20)


@pytest.fixture
async def process(proxy, client, namespace):
    """Makes processes, which by default watch the test's namespace through `proxy`."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda kubeconfig=proxy.kubeconfig, also=(): Process(kubeconfig, [namespace, *also], stack)


@pytest.fixture
def flowing(proxy):
    """While this is clear, watch events are held back."""
    flowing = asyncio.Event()
    flowing.set()

    async def on_event(request, event):
        await flowing.wait()
        return event

    proxy.on_event = on_event
    return flowing
